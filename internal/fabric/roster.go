package fabric

import (
	"maps"
	"slices"

	"github.com/ibex-fabric/ibex/topology"
)

// A roster is the nodes that there are. One that is published never changes.
type roster struct {
	nodes  []*Node
	byPlan map[*topology.Node]*Node
	ports  int // how many there are in all
	built  int // how many nodes there have ever been
}

func (r *roster) enlist(f *Fabric, plans []*topology.Node) {
	nodes := make([]Node, len(plans))
	for i, plan := range plans {
		nodes[i].build(f, r.built, plan)
		r.nodes, r.byPlan[plan] = append(r.nodes, &nodes[i]), &nodes[i]
		r.ports, r.built = r.ports+len(plan.Ports), r.built+1
	}
}

func (f *Fabric) changeRoster(change func(*roster)) {
	r := *f.roster.Load()
	r.nodes, r.byPlan = slices.Clone(r.nodes), maps.Clone(r.byPlan)
	change(&r)
	f.roster.Store(&r)
}

// Node returns the running form of one of the topology's nodes. For one that has
// been removed it makes a node with no power and no cables, so that whoever looked
// a name up just before need not care.
func (f *Fabric) Node(plan *topology.Node) *Node {
	if n := f.roster.Load().byPlan[plan]; n != nil {
		return n
	}
	n := new(Node)
	n.build(f, 0, plan)
	n.power, n.removed = off, true
	n.forget()
	return n
}

// Add builds nodes, with power but no cables.
func (f *Fabric) Add(plans ...*topology.Node) {
	f.links.Lock()
	defer f.links.Unlock()
	f.changeRoster(func(r *roster) { r.enlist(f, plans) })
}

// Remove takes a node away, with its cables. Its driver is detached before.
func (n *Node) Remove() {
	w, f := NewWork(), n.fabric
	defer w.Run()
	defer n.PowerOff()
	f.links.Lock()
	defer f.links.Unlock()
	if n.removed {
		return
	}
	n.removed = true
	for i := range n.ports {
		n.ports[i].disconnect(w)
	}
	f.changeRoster(func(r *roster) {
		r.nodes, r.ports = slices.DeleteFunc(r.nodes, func(other *Node) bool { return other == n }), r.ports-len(n.ports)
		delete(r.byPlan, n.plan)
	})
}
