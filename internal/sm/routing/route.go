package routing

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/ibex-fabric/ibex/mad"
)

// Route computes tables that reach every LID from every switch connected to
// it, with no credit loop on one lane. They depend on GUIDs and port numbers,
// not on the order of g.Switches.
func Route(g *Graph) Tables {
	top := 0
	for _, sw := range g.Switches {
		for _, p := range sw.Ports {
			if p.Kind >= Host && p.LID.IsUnicast() {
				top = max(top, int(p.LID)+1<<p.LMC-1)
			}
		}
	}
	t := make(Tables, len(g.Switches))
	load := make([][]int, len(t))
	for s := range t {
		t[s] = bytes.Repeat([]byte{mad.NoRoute}, (top/64+1)*64)
		load[s] = make([]int, len(g.Switches[s].Ports))
	}
	order, rank := orderFromLeaf(g)
	for _, d := range order {
		next := nextPorts(g, order, rank, d)
		for n, p := range g.Switches[d].Ports {
			if p.Kind < Host || !p.LID.IsUnicast() {
				continue
			}
			for lid := int(p.LID); lid < int(p.LID)+1<<p.LMC; lid++ {
				t[d][lid] = uint8(n)
				for s, ports := range next {
					if len(ports) > 0 {
						best := slices.MinFunc(ports, func(a, b uint8) int { return load[s][a] - load[s][b] })
						t[s][lid] = best
						if p.Kind == Host {
							load[s][best]++
						}
					}
				}
			}
		}
	}
	return t
}

// orderFromLeaf orders each part of g by distance from its switch with most hosts.
func orderFromLeaf(g *Graph) (order []int32, rank []int) {
	roots := make([]int32, len(g.Switches))
	hosts := make([]int, len(roots))
	for s, sw := range g.Switches {
		roots[s] = int32(s)
		for _, p := range sw.Ports {
			if p.Kind == Host {
				hosts[s]++
			}
		}
	}
	slices.SortFunc(roots, func(a, b int32) int {
		return cmp.Or(hosts[b]-hosts[a], cmp.Compare(g.Switches[a].GUID, g.Switches[b].GUID))
	})
	rank = make([]int, len(roots))
	visit := func(s int32) {
		if rank[s] == 0 {
			order = append(order, s)
			rank[s] = len(order)
		}
	}
	for _, root := range roots {
		i := len(order)
		for visit(root); i < len(order); i++ {
			for _, p := range g.Switches[order[i]].Ports {
				if p.Kind == Trunk {
					visit(p.Peer)
				}
			}
		}
	}
	return order, rank
}

// nextPorts lists each switch's ports on routes to d that go up, then down.
func nextPorts(g *Graph, order []int32, rank []int, d int32) [][]uint8 {
	next := make([][]uint8, len(order))
	dist := make([]int, len(order))
	dist[d] = 1
	settle := func(s int32, up bool) {
		if dist[s] != 0 {
			return
		}
		for n, p := range g.Switches[s].Ports {
			if p.Kind != Trunk || p.Peer == s || dist[p.Peer] == 0 || (rank[p.Peer] < rank[s]) != up {
				continue
			}
			if dist[s] == 0 || dist[p.Peer]+1 < dist[s] {
				dist[s], next[s] = dist[p.Peer]+1, next[s][:0]
			}
			if dist[p.Peer]+1 == dist[s] {
				next[s] = append(next[s], uint8(n))
			}
		}
	}
	for _, s := range slices.Backward(order) {
		settle(s, false)
	}
	for _, s := range order {
		settle(s, true)
	}
	return next
}
