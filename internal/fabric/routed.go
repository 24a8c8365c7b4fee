package fabric

import (
	"cmp"
	"fmt"
	"runtime"
	"sync"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/mad"
)

// checkRoutes follows the tables from every switch to every LID in use. No entry
// may lead astray. An entry may be missing, as some of OpenSM's engines leave
// switches without routes to each other, but not to or from the manager.
func (s *survey) checkRoutes(owners []destination) error {
	if len(s.switches) == 0 || s.routesKnown {
		return nil
	}
	const entriesPerWorker = 1 << 18
	workers := min(runtime.GOMAXPROCS(0), 1+len(s.switches)*len(owners)/entriesPerWorker)
	errs := make([]error, workers)
	var others sync.WaitGroup
	for i := 1; i < workers; i++ {
		others.Go(func() { errs[i] = s.checkBlocks(owners, i, workers) })
	}
	errs[0] = s.checkBlocks(owners, 0, workers)
	others.Wait()
	return cmp.Or(errs...)
}

// stretch is how many entries of a table are fetched at once.
const stretch = 8 * linearBlock

// checkBlocks checks one stretch of LIDs in every so many.
func (s *survey) checkBlocks(owners []destination, start, every int) error {
	r := routeWalk{survey: s, block: make([]uint8, len(s.switches)*linearBlock), visited: make([]uint32, len(s.switches))}
	r.rows = make([]uint8, len(s.switches)*stretch)
	master := s.ends[0].smLID
	home := s.switchIndex[s.ends[^owners[master]].port.edgeSwitch()]
	for first := start * stretch; first < len(owners); first += every * stretch {
		r.fetch(first)
		for lid := first; lid < min(first+stretch, len(owners)); lid++ {
			if lid%linearBlock == 0 {
				r.load(lid - first)
			}
			if owners[lid] == 0 {
				continue
			}
			if at := r.checkLID(lid%linearBlock, owners[lid], home, ib.LID(lid) == master); at != nil {
				return fmt.Errorf("%q has no good route to LID %d", at.plan.Description, lid)
			}
		}
	}
	return nil
}

// edgeSwitch returns the switch that an end port is, or is cabled to.
func (p *port) edgeSwitch() *Node {
	if p.node.sw != nil {
		return p.node
	}
	if peer := p.far(); peer != nil {
		return peer.node
	}
	return nil
}

// A routeWalk follows routes a block of LIDs at a time, which keeps it in the
// processor's cache, and visits each switch once for each LID.
type routeWalk struct {
	*survey
	rows    []uint8  // for each switch, a stretch of its table
	block   []uint8  // for each LID of the block, every switch's entry
	visited []uint32 // the last walk that passed each switch
	walks   uint32
}

// fetch copies a stretch of every table. Each switch costs a wait for memory,
// which is hardly longer for several blocks than for one.
func (r *routeWalk) fetch(first int) {
	for i, n := range r.switches {
		row, copied := r.rows[i*stretch:][:stretch], 0
		n.mu.Lock()
		if inUse := n.sw.linear[:min(len(n.sw.linear), int(n.sw.info.LinearTop)+1)]; first < len(inUse) {
			copied = copy(row, inUse[first:])
		}
		n.mu.Unlock()
		for copied < stretch {
			copied += copy(row[copied:], emptyBlock)
		}
	}
}

// load takes one block out of the stretch.
func (r *routeWalk) load(offset int) {
	block, count := r.block, len(r.switches)
	for i := range count {
		for j, out := range r.rows[i*stretch+offset:][:linearBlock] {
			block[j*count+i] = out
		}
	}
}

// checkLID returns a switch at which a route fails, or nil.
func (r *routeWalk) checkLID(offset int, owner destination, home int32, fromAll bool) *Node {
	count := len(r.switches)
	entries, earlier := r.block[offset*count:][:count], r.walks
	for i := range count {
		// The manager's switch goes first, so that its whole route is judged strictly.
		at := int(home) + i
		if at >= count {
			at -= count
		}
		r.walks++
		for r.visited[at] <= earlier {
			r.visited[at] = r.walks
			out, ports := entries[at], r.across[at]
			if out == mad.NoRoute && i > 0 && !fromAll || int(out) < len(ports) && (ports[out] == owner || ports[out] == unknown) {
				break
			}
			if int(out) >= len(ports) || ports[out] < 0 || ports[out] == nowhere || r.visited[ports[out]] == r.walks {
				return r.switches[at]
			}
			at = int(ports[out])
		}
	}
	return nil
}
