package routing

import (
	"cmp"
	"context"
	"slices"
)

// A peeler builds an order from its end. The last switch of an order can pass
// nothing on, as all its links lead up; the one before it nothing but what
// involves the last; and so on. So the peeler keeps taking away the switch that
// the rest need least, provided that they stay connected.
//
// On a tree that takes the leaves first, save those that must join the spines
// to each other, and finds a way round missing cables at no cost to hosts.
type peeler struct {
	*turns
	gone   []bool
	pinned []bool    // found to hold the rest together
	cost   []float64 // the weight of the turns at a switch between those that remain
	degree []int32   // links to those that remain
	height []int32   // distance from hosts

	seen, wanted []int32 // stamps of holdsTogether
	stamp        int32
	queue        []int32
}

// peel returns an order that forbids little of t's weight, and whether it
// forbids none. With perLink it judges a switch by its cost for each link.
func peel(ctx context.Context, t *turns, perLink bool) (order []int32, free bool) {
	size := t.size()
	p := &peeler{
		turns: t, gone: make([]bool, size), pinned: make([]bool, size),
		cost: make([]float64, size), degree: make([]int32, size), height: t.distances(t.leaves()),
		seen: make([]int32, size), wanted: make([]int32, size), queue: make([]int32, 0, size),
	}
	for s := range int32(size) {
		p.degree[s] = int32(len(t.neighbours(s)))
		for _, w := range t.weight[t.start[s]:t.start[s+1]] {
			p.cost[s] += whole(w)
		}
	}
	order, free = make([]int32, size), true
	for left := size; left > 0 && ctx.Err() == nil; {
		s := p.cheapest(perLink)
		if p.holdsTogether(s) {
			p.pinned[s] = true
			continue
		}
		left--
		order[left], free = s, free && p.cost[s] == 0
		p.remove(s)
	}
	return order, free
}

// whole rounds a weight up to a multiple of 1/16, so that sums are exact and a
// cost comes back to zero when its last turn is gone.
func whole(w float32) float64 {
	if w == 0 {
		return 0
	}
	return float64(int64(w*16)+1) / 16
}

func (p *peeler) cheapest(perLink bool) int32 {
	best, least := int32(none), 0.0
	for s := range int32(p.size()) {
		if p.gone[s] || p.pinned[s] {
			continue
		}
		cost := p.cost[s]
		if perLink {
			cost /= float64(max(p.degree[s], 1))
		}
		if best == none || cost < least || cost == least && p.before(s, best) {
			best, least = s, cost
		}
	}
	return best
}

// before breaks ties: lower switches go first, and the best cabled stay longest.
func (p *peeler) before(a, b int32) bool {
	if p.height[a] != p.height[b] {
		return p.height[a] < p.height[b]
	}
	return p.degree[a] <= p.degree[b]
}

// holdsTogether reports whether some neighbours of s reach each other only through it.
func (p *peeler) holdsTogether(s int32) bool {
	p.stamp++
	missing, start := 0, s
	for _, t := range p.neighbours(s) {
		if !p.gone[t] && p.wanted[t] != p.stamp {
			p.wanted[t], start = p.stamp, t
			missing++
		}
	}
	p.seen[s], p.seen[start] = p.stamp, p.stamp
	queue := p.queue[:1]
	queue[0] = start
	missing--
	for i := 0; i < len(queue) && missing > 0; i++ {
		for _, t := range p.neighbours(queue[i]) {
			if p.gone[t] || p.seen[t] == p.stamp {
				continue
			}
			p.seen[t], queue = p.stamp, append(queue, t)
			if p.wanted[t] == p.stamp {
				missing--
			}
		}
	}
	return missing > 0
}

func (p *peeler) remove(s int32) {
	for l := p.first[s]; l < p.first[s+1]; l++ {
		t, toS := p.to[l], p.back[l]
		if p.gone[t] {
			continue
		}
		p.pinned[t] = false
		p.degree[t]--
		for m := p.first[t]; m < p.first[t+1]; m++ {
			if other := p.to[m]; other != s && !p.gone[other] {
				p.cost[t] -= whole(p.row(t, toS)[m-p.first[t]]) + whole(p.row(t, m)[toS-p.first[t]])
			}
		}
	}
	p.gone[s] = true
}

// outward orders the switches by distance from root, and those of other parts
// by distance from their first.
func (n *net) outward(root int32) []int32 {
	dist := filled[int32](n.size(), none)
	order := n.reach(make([]int32, 0, n.size()), dist, root)
	for s := range int32(n.size()) {
		order = n.reach(order, dist, s)
	}
	return order
}

// connect returns the order nearest to wish in which every switch but the first
// of its part has a link up: one that has none waits for its first neighbour.
func (n *net) connect(wish []int32) []int32 {
	rank := ranks(wish)
	order := make([]int32, 0, len(wish))
	known := make([]bool, len(wish))
	var ready []int32 // ranks, the lowest last
	for i, root := range wish {
		if !known[root] {
			known[root], ready = true, append(ready, int32(i))
		}
		for len(ready) > 0 {
			s := wish[ready[len(ready)-1]]
			order, ready = append(order, s), ready[:len(ready)-1]
			for _, t := range n.neighbours(s) {
				if !known[t] {
					at, _ := slices.BinarySearchFunc(ready, rank[t], func(a, b int32) int { return cmp.Compare(b, a) })
					known[t], ready = true, slices.Insert(ready, at, rank[t])
				}
			}
		}
	}
	return order
}

// sortedBy returns the switches by ascending key, then by GUID.
func sortedBy[K cmp.Ordered](key []K) []int32 {
	order := make([]int32, len(key))
	for s := range order {
		order[s] = int32(s)
	}
	slices.SortStableFunc(order, func(a, b int32) int { return cmp.Compare(key[a], key[b]) })
	return order
}

// descents tells of each link whether it leads down an order.
func (n *net) descents(order []int32) []bool {
	rank := ranks(order)
	down := make([]bool, len(n.to))
	for l, to := range n.to {
		down[l] = rank[to] > rank[n.from(int32(l))]
	}
	return down
}
