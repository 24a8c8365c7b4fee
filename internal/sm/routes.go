package sm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ibex-fabric/ibex/internal/sm/routing"
	"github.com/ibex-fabric/ibex/internal/sm/subnet"
	"github.com/ibex-fabric/ibex/internal/walk"
)

// A router stands between the sweep and package routing. It keeps its last
// result, since many sweeps change nothing that routes depend on.
type router struct {
	graph  routing.Graph
	tables routing.Tables
}

// route fills in the subnet's tables.
func (r *router) route(net *subnet.Subnet) {
	var switches []*walk.Node
	for _, n := range net.Nodes {
		if n.IsSwitch() {
			switches = append(switches, n)
		}
	}
	if len(switches) == 0 {
		return
	}
	// In this order, the same fabric gives the same graph however it was walked.
	slices.SortFunc(switches, func(a, b *walk.Node) int { return cmp.Compare(a.Info.NodeGUID, b.Info.NodeGUID) })
	graph := graphOf(net, switches)
	if !slices.EqualFunc(graph.Switches, r.graph.Switches, sameSwitch) {
		r.graph, r.tables = graph, routing.Route(&graph)
	}
	for i, n := range switches {
		net.Tables[n.Index] = r.tables[i]
	}
}

func sameSwitch(a, b routing.Switch) bool { return a.GUID == b.GUID && slices.Equal(a.Ports, b.Ports) }

func graphOf(net *subnet.Subnet, switches []*walk.Node) routing.Graph {
	vertex := make([]int32, len(net.Nodes))
	for i, n := range switches {
		vertex[n.Index] = int32(i)
	}
	graph := routing.Graph{Switches: make([]routing.Switch, len(switches))}
	for i, n := range switches {
		ports := make([]routing.Port, len(n.Ports))
		ports[0] = routing.Port{Kind: routing.Service, LID: net.LID(&n.Ports[0])}
		for j := range n.Ports {
			far, rate := n.Ports[j].Peer, n.Ports[j].Link.Rate()
			switch {
			case far == nil:
			case far.Node.IsSwitch():
				ports[j] = routing.Port{Kind: routing.Trunk, Peer: vertex[far.Node.Index], PeerPort: far.Number, Rate: rate}
			case strings.Contains(far.Node.Description, "Aggregation Node"):
				ports[j] = routing.Port{Kind: routing.Service, LID: net.LID(far), Rate: rate}
			default:
				ports[j] = routing.Port{Kind: routing.Host, LID: net.LID(far), Rate: rate}
			}
		}
		graph.Switches[i] = routing.Switch{GUID: n.Info.NodeGUID, Ports: ports}
	}
	return graph
}
