package routing

import (
	"cmp"
	"context"
	"math"
	"slices"
)

// Route computes tables that reach every LID from every switch connected to
// it, have no credit loop on one lane, and balance the traffic between hosts.
// They depend on GUIDs and port numbers, not on the order of g.Switches.
// [Compute] does the same under a context, and checks the result.
func Route(g *Graph) Tables {
	n := newNet(g)
	return n.export(auto(context.Background(), n).tables)
}

const (
	// Longer routes are taken only if they bring the peak below this part.
	detourGain = 0.95
	// Tables of up to this many entries are small enough to try several orders.
	trialEntries = 1 << 22
)

// auto is the default engine. Its result is nil or unfinished if ctx is done.
func auto(ctx context.Context, n *net) *layout {
	ideal := idealTurns(ctx, n)
	order, free := peel(ctx, ideal, false)
	if ctx.Err() != nil {
		return nil
	}
	floor := n.floor()
	if free && n.flawless() {
		if y := spread(ctx, n, order, true); y.peak() <= floor {
			return y
		}
	}
	budget := n.budget()
	var y *layout
	if free {
		y = spread(ctx, n, order, false)
	} else if y = bestOf(ctx, n, n.orders(ctx, ideal, order), budget/4, floor); y == nil {
		return nil
	}
	if y.peak() > floor {
		r := newRefiner(y)
		r.run(ctx, shortest, budget, floor, 1)
		r.run(ctx, roundabout, budget, floor, detourGain)
	}
	return y
}

// budget returns the steps that a search for balance may take: in proportion to
// the tables, and a fixed allowance, which is more than a small net can use.
func (n *net) budget() int { return 2*n.size()*n.width + 1<<25 }

// orders returns the candidates for a net in which any order forbids some of
// the hosts' shortest paths.
func (n *net) orders(ctx context.Context, ideal *turns, peeled []int32) [][]int32 {
	orders := [][]int32{peeled, n.outward(peeled[0])}
	if n.size()*n.width > trialEntries {
		return orders
	}
	perLink, _ := peel(ctx, ideal, true)
	leaves := n.leaves()
	widest := slices.MaxFunc(leaves, func(a, b int32) int { return cmp.Compare(len(n.neighbours(a)), len(n.neighbours(b))) })
	return append(orders, perLink, n.outward(widest))
}

// bestOf returns the layout of the order that does best in a short search.
func bestOf(ctx context.Context, n *net, orders [][]int32, budget int, floor float64) *layout {
	layouts, peaks := make([]*layout, len(orders)), make([]float64, len(orders))
	share(ctx, workers(n.large()), len(orders), func(_, i int) {
		layouts[i] = spread(ctx, n, orders[i], false)
		r := newRefiner(layouts[i])
		r.run(ctx, shortest, budget, floor, 1)
		r.run(ctx, roundabout, budget, floor, detourGain)
		peaks[i] = r.peak()
	})
	if ctx.Err() != nil {
		return nil
	}
	return layouts[slices.Index(peaks, slices.Min(peaks))]
}

// floor returns a peak that no tables can beat: the hosts of each switch must
// reach all others through its links.
func (n *net) floor() float64 {
	floor := 0.0
	dist := filled[int32](n.size(), none)
	part := make([]int32, 0, n.size())
	for start := range int32(n.size()) {
		part = n.reach(part[:0], dist, start)
		var total int32
		for _, s := range part {
			total += n.hosts[s]
		}
		for _, s := range part {
			room := 0.0
			for _, slow := range n.slow[n.first[s]:n.first[s+1]] {
				room += 1 / slow
			}
			if hosts := float64(n.hosts[s]); room > 0 {
				floor = max(floor, math.Ceil(hosts*float64(total-n.hosts[s])/room))
			}
		}
	}
	return floor
}

// flawless reports whether all switches of a level are alike, and the hosts of
// a leaf divide evenly among its links.
func (n *net) flawless() bool {
	type shape struct{ links, hosts int32 }
	levels := make([]shape, n.size())
	for s, height := range n.distances(n.leaves()) {
		own := shape{n.first[s+1] - n.first[s], n.hosts[s]}
		if height == none || own.links == 0 || own.hosts%own.links != 0 {
			return false
		}
		if levels[height] != own && levels[height] != (shape{}) {
			return false
		}
		levels[height] = own
	}
	return !n.mixed
}
