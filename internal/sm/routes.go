package sm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/sm/routing"
	"github.com/ibex-fabric/ibex/internal/sm/subnet"
	"github.com/ibex-fabric/ibex/internal/walk"
)

// A router stands between the sweep and package routing. It keeps its last
// result, of which the next keeps all that is still good.
type router struct {
	last *routing.Result
	// afresh says that the options are new, so that no earlier route counts.
	afresh bool
}

// reconsider takes note of new options. A dump may have changed under its name.
func (r *router) reconsider(old, now *routing.Options) {
	if !slices.Equal(old.Engines, now.Engines) || !slices.Equal(old.Roots, now.Roots) || old.Dump != nil || now.Dump != nil {
		*r = router{afresh: true}
	}
}

// past returns the routes to start from: the last, or else those in the switches.
func (r *router) past(graph *routing.Graph, held map[ib.GUID]*switchTable) *routing.Result {
	if r.last != nil || r.afresh {
		return r.last
	}
	found := &routing.Result{Graph: graph, Tables: make(routing.Tables, len(graph.Switches))}
	for i, sw := range graph.Switches {
		found.Tables[i] = held[sw.GUID].ports
	}
	if !slices.ContainsFunc(found.Tables, func(ports []uint8) bool { return len(ports) > 0 }) {
		return nil
	}
	return found
}

// route fills in the subnet's tables, which have been checked.
func (r *router) route(ctx context.Context, net *subnet.Subnet, held map[ib.GUID]*switchTable, cfg *Config) error {
	var switches []*walk.Node
	for _, n := range net.Nodes {
		if n.IsSwitch() {
			switches = append(switches, n)
		}
	}
	if len(switches) == 0 {
		return nil
	}
	// In this order, the same fabric gives the same graph however it was walked.
	slices.SortFunc(switches, func(a, b *walk.Node) int { return cmp.Compare(a.Info.NodeGUID, b.Info.NodeGUID) })
	graph := graphOf(net, switches)
	if r.last == nil || !slices.EqualFunc(graph.Switches, r.last.Graph.Switches, sameSwitch) {
		result, err := routing.Repair(ctx, r.past(&graph, held), &graph, cfg.Routing)
		if err != nil {
			return fmt.Errorf("route the subnet: %w", err)
		}
		for _, notice := range result.Notices {
			cfg.Log.Info("routing", "notice", notice)
		}
		for _, warning := range result.Warnings {
			cfg.Log.Warn("UNSAFE ROUTES ARE BEING LOADED", "engine", result.Engine, "fault", warning)
		}
		*r = router{last: result}
	}
	for i, n := range switches {
		net.Tables[n.Index] = r.last.Tables[i]
	}
	return nil
}

func sameSwitch(a, b routing.Switch) bool { return a.GUID == b.GUID && slices.Equal(a.Ports, b.Ports) }

func graphOf(net *subnet.Subnet, switches []*walk.Node) routing.Graph {
	vertex := make([]int32, len(net.Nodes))
	for i, n := range switches {
		vertex[n.Index] = int32(i)
	}
	end := func(kind routing.PortKind, p *walk.Port, rate ib.Rate) routing.Port {
		return routing.Port{Kind: kind, LID: net.LID(p), LMC: net.LMC(p), GUID: p.GUID, Rate: rate}
	}
	graph := routing.Graph{Switches: make([]routing.Switch, len(switches))}
	for i, n := range switches {
		ports := make([]routing.Port, len(n.Ports))
		ports[0] = end(routing.Service, &n.Ports[0], 0)
		for j := range n.Ports {
			far, rate := n.Ports[j].Peer, n.Ports[j].Link.Rate()
			switch {
			case far == nil:
			case far.Node.IsSwitch():
				ports[j] = routing.Port{Kind: routing.Trunk, Peer: vertex[far.Node.Index], PeerPort: far.Number, Rate: rate}
			case strings.Contains(far.Node.Description, "Aggregation Node"):
				ports[j] = end(routing.Service, far, rate)
			default:
				ports[j] = end(routing.Host, far, rate)
			}
		}
		graph.Switches[i] = routing.Switch{GUID: n.Info.NodeGUID, Ports: ports}
	}
	return graph
}
