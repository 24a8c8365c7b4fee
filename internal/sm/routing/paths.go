package routing

import "math"

// paths holds the shortest allowed ways to one destination switch.
type paths struct {
	*net
	down  []bool  // by link
	queue []int32 // the destination, then all that reach it, nearest first
	state []pathState
	slots []int32 // each switch's choices, from first[s] on
}

type pathState struct {
	dist       int32
	start, end int32 // in slots
	downs      int32 // how many of the choices lead down
}

const unreached = math.MaxInt32

// newPaths prepares for routes that obey down, or for any routes if it is nil.
func newPaths(n *net, down []bool) *paths {
	if down == nil {
		down = make([]bool, len(n.to))
	}
	return &paths{
		net: n, down: down, queue: make([]int32, 0, n.size()),
		state: make([]pathState, n.size()), slots: make([]int32, len(n.to)),
	}
}

// find searches outward from dest. A link down is a choice only if its far end
// can go on down.
func (p *paths) find(dest int32) {
	state, slots, down := p.state, p.slots, p.down
	for s, start := range p.first[:len(state)] {
		state[s] = pathState{dist: unreached, start: start, end: start}
	}
	state[dest].dist = 0
	queue := append(p.queue[:0], dest)
	for i := 0; i < len(queue); i++ {
		via := queue[i]
		dist, descends := state[via].dist+1, i == 0 || state[via].downs > 0
		if len(queue) == len(state) && dist > state[queue[len(queue)-1]].dist {
			break // the farthest switches are nobody's way
		}
		senders := p.neighbours(via)
		back := p.back[p.first[via]:][:len(senders)]
		for j, s := range senders {
			st := &state[s]
			if st.dist < dist {
				continue
			}
			l := back[j]
			if down[l] {
				if !descends {
					continue
				}
				st.downs++
			}
			if st.dist != dist {
				st.dist, queue = dist, append(queue, s)
			}
			slots[st.end] = l
			st.end++
		}
	}
	p.queue = queue
}

// links returns the choices of s.
func (p *paths) links(s int32) []int32 { return p.slots[p.state[s].start:p.state[s].end] }

// choices returns the links of s, and those of them that lead up and down. A
// switch that a route comes down into must choose among the last.
func (p *paths) choices(s int32) (all, ups, downs []int32) {
	all = p.links(s)
	n := len(all) - int(p.state[s].downs)
	if n != 0 && n != len(all) {
		at := 0
		for i, l := range all {
			if !p.down[l] {
				all[at], all[i] = l, all[at]
				at++
			}
		}
	}
	return all, all[:n], all[n:]
}

// byRate repeats links in proportion to their rates, in buf if they differ, so
// that taking turns among the result is fair.
func (n *net) byRate(links []int32, buf *[]int32) []int32 {
	if !n.mixed || len(links) < 2 {
		return links
	}
	fastest, slowest := math.Inf(1), 0.0
	for _, l := range links {
		fastest, slowest = min(fastest, n.slow[l]), max(slowest, n.slow[l])
	}
	if fastest == slowest {
		return links
	}
	const rounds = 8
	out := (*buf)[:0]
	for round := range rounds {
		for _, l := range links {
			if share := int(rounds*fastest/n.slow[l] + 0.5); round*share%rounds < share {
				out = append(out, l)
			}
		}
	}
	*buf = out
	return out
}
