package topology

import "github.com/ibex-fabric/ibex/ib"

// A Subnet is a part of a topology that one subnet manager can reach. Adapters
// and routers pass no management packets between their ports, so one of them
// may be in several subnets. Two that are cabled back to back are a subnet with
// no switch.
type Subnet struct {
	Switches []*Node
	EndPorts []PortRef // the cabled ports of adapters and routers
}

// Subnets returns the subnets of t: first those with switches, then those
// without. Subnets and their members are in the order of t.Nodes.
func (t *Topology) Subnets() []Subnet {
	var subnets []Subnet
	index := map[*Node]int{} // of each switch's subnet
	for _, n := range t.Nodes {
		if n.Type != ib.Switch {
			continue
		}
		if _, seen := index[n]; !seen {
			flood(n, len(subnets), index)
			subnets = append(subnets, Subnet{})
		}
		s := &subnets[index[n]]
		s.Switches = append(s.Switches, n)
	}
	paired := map[PortRef]bool{}
	for _, n := range t.Nodes {
		for i, p := range n.endPorts() {
			here, far := PortRef{n, i}, PortRef{p.Peer, p.PeerPort}
			switch {
			case p.Peer == nil || paired[here]:
			case p.Peer.Type == ib.Switch:
				s := &subnets[index[p.Peer]]
				s.EndPorts = append(s.EndPorts, here)
			case here == far:
				subnets = append(subnets, Subnet{EndPorts: []PortRef{here}})
			default:
				paired[far] = true
				subnets = append(subnets, Subnet{EndPorts: []PortRef{here, far}})
			}
		}
	}
	return subnets
}

// flood marks every switch that can be reached from start.
func flood(start *Node, subnet int, index map[*Node]int) {
	index[start] = subnet
	for queue := []*Node{start}; len(queue) > 0; queue = queue[1:] {
		for _, p := range queue[0].Ports {
			if p.Peer == nil || p.Peer.Type != ib.Switch {
				continue
			}
			if _, seen := index[p.Peer]; !seen {
				index[p.Peer] = subnet
				queue = append(queue, p.Peer)
			}
		}
	}
}
