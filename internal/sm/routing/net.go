package routing

import "github.com/ibex-fabric/ibex/ib"

// none stands for a missing switch or link.
const none = -1

// A net is a Graph laid out for the engines. Its switches are numbered in the
// order of their GUIDs, and a link is one direction of a cable between two
// different switches.
type net struct {
	graph *Graph
	index []int32 // of each switch in graph.Switches
	width int     // of the tables

	first []int32   // the links that leave s are first[s] up to first[s+1]
	to    []int32   // by link
	back  []int32   // by link: the other direction
	port  []uint8   // by link
	slow  []float64 // by link: the rate of the fastest link over its own
	mixed bool      // links differ in rate

	links [][]int32 // by switch and port, or none

	homes []home     // by LID
	ends  [][]ib.LID // by switch: the LIDs that it delivers
	hosts []int32    // by switch: how many
}

// A home is where a LID is delivered.
type home struct {
	sw     int32 // or none
	port   uint8
	host   bool
	offset uint8 // from the port's base LID
}

// balanced reports whether routes to this LID count as load.
func (h home) balanced() bool { return h.host && h.offset == 0 }

func newNet(g *Graph) *net {
	n := &net{graph: g, index: g.byGUID(), width: g.width()}
	n.addLinks()
	n.addEnds()
	return n
}

func (n *net) size() int { return len(n.index) }

func (n *net) sw(s int32) *Switch { return &n.graph.Switches[n.index[s]] }

func (n *net) from(link int32) int32 { return n.to[n.back[link]] }

func (n *net) neighbours(s int32) []int32 { return n.to[n.first[s]:n.first[s+1]] }

// link returns the link that leaves s by a port, or none.
func (n *net) link(s int32, port uint8) int32 {
	if links := n.links[s]; int(port) < len(links) {
		return links[port]
	}
	return none
}

// large reports whether the net is worth more than one goroutine.
func (n *net) large() bool { return n.size()*n.width >= parallelEntries }

func (n *net) addLinks() {
	number := ranks(n.index)
	ports := 0
	for _, sw := range n.graph.Switches {
		ports += len(sw.Ports)
	}
	byPort := filled[int32](ports, none)
	n.first = make([]int32, 1, n.size()+1)
	n.links = make([][]int32, n.size())
	n.to, n.port = make([]int32, 0, ports), make([]uint8, 0, ports)
	for s, i := range n.index {
		ports := n.graph.Switches[i].Ports
		n.links[s], byPort = byPort[:len(ports)], byPort[len(ports):]
		for p := range ports {
			if n.graph.isCable(i, p) && ports[p].Peer != i {
				n.links[s][p] = int32(len(n.to))
				n.to, n.port = append(n.to, number[ports[p].Peer]), append(n.port, uint8(p))
			}
		}
		n.first = append(n.first, int32(len(n.to)))
	}
	n.back, n.slow = make([]int32, len(n.to)), make([]float64, len(n.to))
	var fastest ib.Rate
	for s := range int32(n.size()) {
		for l := n.first[s]; l < n.first[s+1]; l++ {
			p := &n.sw(s).Ports[n.port[l]]
			n.back[l], n.slow[l] = n.links[n.to[l]][p.PeerPort], float64(p.Rate)
			fastest = max(fastest, p.Rate)
		}
	}
	for l, rate := range n.slow {
		n.slow[l] = 1 // also for a rate that is not known
		if rate != 0 && rate != float64(fastest) {
			n.slow[l], n.mixed = float64(fastest)/rate, true
		}
	}
}

// addEnds gives each LID its home. Of two ports that claim one, the first has it.
func (n *net) addEnds() {
	n.homes = filled(n.width, home{sw: none})
	n.ends, n.hosts = make([][]ib.LID, n.size()), make([]int32, n.size())
	all := make([]ib.LID, 0, n.width)
	for s := range int32(n.size()) {
		start := len(all)
		for i := range n.sw(s).Ports {
			p := &n.sw(s).Ports[i]
			from, to := p.lids()
			for lid := from; lid < to; lid++ {
				if n.homes[lid].sw != none {
					continue
				}
				n.homes[lid] = home{sw: s, port: uint8(i), host: p.Kind == Host, offset: uint8(lid - from)}
				all = append(all, ib.LID(lid))
				if n.homes[lid].balanced() {
					n.hosts[s]++
				}
			}
		}
		n.ends[s] = all[start:]
	}
}

// export puts tables in the order of the graph's switches.
func (n *net) export(t Tables) Tables {
	out := make(Tables, len(t))
	for s, i := range n.index {
		out[i] = t[s]
	}
	return out
}

// reach appends to queue, nearest first, the sources and the switches connected
// to them, and sets their distances. It passes over those that have one.
func (n *net) reach(queue, dist []int32, sources ...int32) []int32 {
	next := len(queue)
	for _, s := range sources {
		if dist[s] == none {
			dist[s], queue = 0, append(queue, s)
		}
	}
	for ; next < len(queue); next++ {
		s := queue[next]
		for _, t := range n.neighbours(s) {
			if dist[t] == none {
				dist[t], queue = dist[s]+1, append(queue, t)
			}
		}
	}
	return queue
}

// leaves lists the switches that have hosts.
func (n *net) leaves() []int32 {
	leaves := make([]int32, 0, n.size())
	for s, hosts := range n.hosts {
		if hosts > 0 {
			leaves = append(leaves, int32(s))
		}
	}
	return leaves
}

// distances returns how far each switch is from the nearest source, or none.
func (n *net) distances(sources []int32) []int32 {
	dist := filled[int32](n.size(), none)
	n.reach(make([]int32, 0, n.size()), dist, sources...)
	return dist
}

// ranks inverts an order: it returns the place of each switch.
func ranks(order []int32) []int32 {
	rank := make([]int32, len(order))
	for i, s := range order {
		rank[s] = int32(i)
	}
	return rank
}

func filled[T any](n int, v T) []T {
	s := make([]T, n)
	fill(s, v)
	return s
}

func fill[T any](s []T, v T) {
	for i := range s {
		s[i] = v
	}
}
