package routing

import (
	"context"
	"slices"

	"github.com/ibex-fabric/ibex/ib"
)

// A layout is a set of tables that obeys an order, with the load that they cause.
type layout struct {
	*net
	order  []int32
	down   []bool  // by link
	tables Tables  // in the net's order
	load   []int32 // by link: routes between hosts
}

// peak returns the highest load, with that of slow links scaled up.
func (y *layout) peak() float64 {
	peak := 0.0
	for l, load := range y.load {
		peak = max(peak, float64(load)*y.slow[l])
	}
	return peak
}

// spread fills tables in constant time for each entry: every switch deals the
// LIDs of a destination switch out to its shortest links in turn. Unlike "take
// the least loaded port", taking turns never makes up for what a port missed,
// which all switches would do at once, at the cost of the next destination.
//
// In step, all switches deal alike, so that routes to one host converge, which
// is best in a flawless tree. Out of step, they share out what does not divide.
func spread(ctx context.Context, n *net, order []int32, inStep bool) *layout {
	y := &layout{
		net: n, order: order, down: n.descents(order),
		tables: emptyTables(n.size(), n.width), load: make([]int32, len(n.to)),
	}
	// Outward from a leaf, the leaves of each subtree come together.
	dests := order
	if leaves := n.leaves(); len(leaves) > 0 {
		dests = n.outward(leaves[0])
	}
	starts := make([]uint32, n.size())
	if !inStep {
		for i, s := range dests {
			starts[s] = uint32(i)
		}
	}
	// The turns for hosts run on from one destination to the next, so those make
	// one job. Every other destination is a job of its own.
	others := slices.DeleteFunc(slices.Clone(dests), func(s int32) bool { return n.hosts[s] > 0 })
	dealers := make([]*dealer, workers(n.large()))
	share(ctx, len(dealers), 1+len(others), func(worker, job int) {
		if dealers[worker] == nil {
			dealers[worker] = &dealer{layout: y, paths: newPaths(n, y.down), starts: starts}
		}
		if job > 0 {
			dealers[worker].route(others[job-1])
			return
		}
		for _, s := range dests {
			if n.hosts[s] > 0 && ctx.Err() == nil {
				dealers[worker].route(s)
			}
		}
	})
	return y
}

// A dealer routes one destination switch at a time.
type dealer struct {
	*layout
	paths  *paths
	starts []uint32   // by switch: its first turn
	turns  [][]uint32 // by LID offset and switch: its next turn

	batch  []ib.LID
	flows  []int32 // by switch and LID of the batch: senders upstream, and cameDown
	buffer [3][]int32
}

// cameDown marks the flow of a switch that some route enters by a link down.
const cameDown = 1 << 30

// route fills the entries for the LIDs of dest. Those of each LMC offset are
// balanced by themselves, each starting one port further on.
func (d *dealer) route(dest int32) {
	d.paths.find(dest)
	offsets := 0
	for _, lid := range d.ends[dest] {
		h := d.homes[lid]
		d.tables[dest][lid] = h.port
		if h.host {
			offsets = max(offsets, int(h.offset)+1)
		} else {
			d.routeService(lid)
		}
	}
	for offset := range offsets {
		d.batch = d.batch[:0]
		for _, lid := range d.ends[dest] {
			if h := d.homes[lid]; h.host && int(h.offset) == offset {
				d.batch = append(d.batch, lid)
			}
		}
		if offset == len(d.turns) {
			d.turns = append(d.turns, slices.Clone(d.starts))
			for s := range d.starts {
				d.turns[offset][s] += uint32(offset)
			}
		}
		d.routeBatch(offset)
	}
}

// routeService goes down wherever it can, which is always allowed.
func (d *dealer) routeService(lid ib.LID) {
	for _, s := range d.paths.queue[1:] {
		links, _, downs := d.paths.choices(s)
		if len(downs) > 0 {
			links = downs
		}
		d.tables[s][lid] = d.port[links[uint32(lid)%uint32(len(links))]]
	}
}

func (d *dealer) routeBatch(offset int) {
	size := d.size() * len(d.batch)
	d.flows = slices.Grow(d.flows[:0], size)[:size]
	clear(d.flows)
	for _, s := range slices.Backward(d.paths.queue[1:]) {
		d.turns[offset][s] = d.deal(s, d.turns[offset][s], offset == 0)
	}
}

// deal chooses the entries of s for the batch, and returns its next turn.
func (d *dealer) deal(s int32, turn uint32, counts bool) uint32 {
	all, ups, downs := d.paths.choices(s)
	if len(ups) == 0 {
		ups = all
	}
	all, ups, downs = d.byRate(all, &d.buffer[0]), d.byRate(ups, &d.buffer[1]), d.byRate(downs, &d.buffer[2])
	table, size, hosts := d.tables[s], len(d.batch), d.hosts[s]
	flows := d.flows[int(s)*size:][:size]
	for i, lid := range d.batch {
		flow, links, at := flows[i]&^cameDown+hosts, all, turn
		if flow == 0 {
			// An idle entry takes no turn, and by going up it binds no other switch.
			links, at = ups, turn+uint32(i)
		} else {
			turn++
		}
		if flows[i]&cameDown != 0 {
			links = downs
		}
		l := links[at%uint32(len(links))]
		table[lid] = d.port[l]
		next := &d.flows[int(d.to[l])*size+i]
		*next += flow
		if d.down[l] {
			*next |= cameDown
		}
		if counts {
			d.load[l] += flow
		}
	}
	return turn
}
