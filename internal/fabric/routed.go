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

// checkBlocks checks one block of LIDs in every so many.
func (s *survey) checkBlocks(owners []destination, block, every int) error {
	r := routeWalk{survey: s, block: make([]uint8, len(s.switches)*linearBlock), visited: make([]uint32, len(s.switches))}
	master := s.ends[0].smLID
	home := s.switchIndex[s.ends[^owners[master]].port.edgeSwitch()]
	for first := block * linearBlock; first < len(owners); first += every * linearBlock {
		r.load(first)
		for lid := first; lid < min(first+linearBlock, len(owners)); lid++ {
			if owners[lid] == 0 {
				continue
			}
			if at := r.checkLID(lid-first, owners[lid], home, ib.LID(lid) == master); at != nil {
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
	block   []uint8  // for each LID of the block, every switch's entry
	visited []uint32 // the last walk that passed each switch
	walks   uint32
}

func (r *routeWalk) load(first int) {
	for i, n := range r.switches {
		entries := [linearBlock]uint8(emptyBlock)
		n.mu.Lock()
		if inUse := n.sw.linear[:min(len(n.sw.linear), int(n.sw.info.LinearTop)+1)]; first < len(inUse) {
			copy(entries[:], inUse[first:])
		}
		n.mu.Unlock()
		for j, out := range &entries {
			r.block[j*len(r.switches)+i] = out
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
