package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/topology"
)

// rebuild makes one change of cables or nodes at a time, so that what it finds
// free is still free when it takes it.
func (c *Cluster) rebuild(change func() error) error {
	if err := c.object.Enter(); err != nil {
		return err
	}
	defer c.object.Leave()
	c.builder <- struct{}{}
	defer func() { <-c.builder }()
	return change()
}

// freePorts finds ports that can take a cable. The bare name of a switch means
// its first port that has none.
func (c *Cluster) freePorts(names ...string) ([]topology.PortRef, error) {
	var ports []topology.PortRef
	for _, name := range names {
		at, err := c.freePort(name, ports)
		if err != nil {
			return nil, err
		}
		ports = append(ports, at)
	}
	return ports, nil
}

func (c *Cluster) freePort(name string, taken []topology.PortRef) (topology.PortRef, error) {
	if n, err := c.Names().Node(name); err == nil && n.Type == ib.Switch {
		for _, at := range PortsOf(n)[1:] {
			if now, _ := c.portNow(at); now.Peer == nil && !slices.Contains(taken, at) {
				return at, nil
			}
		}
		return topology.PortRef{}, fmt.Errorf("%s has no free port", c.Names().Name(n))
	}
	at, err := c.Names().Port(name)
	if err != nil {
		return at, err
	}
	switch _, view := c.portNow(at); {
	case at.Port == 0:
		return at, fmt.Errorf("%s: %w", c.portName(at), errPort0)
	case slices.Contains(taken, at):
		return at, fmt.Errorf("%s is named twice", c.portName(at))
	case view.Peer.Node != nil && !view.Cut:
		return at, fmt.Errorf("%s already has a cable, to %s", c.portName(at), c.portName(view.Peer))
	}
	return at, nil
}

var errPort0 = errors.New("port 0 takes no cable")

// AddLink lays a new cable between two free ports. A port is free if it has no
// cable, or had it taken out: that one is then forgotten.
func (c *Cluster) AddLink(a, b string) error {
	return c.rebuild(func() error {
		ends, err := c.freePorts(a, b)
		if err != nil {
			return err
		}
		return c.connect(ends[0], ends[1])
	})
}

// Connect is AddLink for ports that have been looked up.
func (c *Cluster) Connect(a, b topology.PortRef) error {
	return c.rebuild(func() error { return c.connect(a, b) })
}

func (c *Cluster) connect(a, b topology.PortRef) error {
	return c.alter("cable laid", a, func(n *fabric.Node) error {
		if a.Port == 0 || b.Port == 0 {
			return errPort0
		}
		if err := n.Connect(a.Port, c.fabric.Node(b.Node), b.Port); err != nil {
			return err
		}
		c.managers.noteCable(a.Node, b.Node)
		return nil
	})
}

// RemoveLink takes the cable in NODE:PORT away for good.
func (c *Cluster) RemoveLink(port string) error {
	return c.rebuild(func() error {
		at, err := c.Names().Port(port)
		if err != nil {
			return err
		}
		return c.alter("cable removed", at, func(n *fabric.Node) error { return n.Disconnect(at.Port) })
	})
}

// MoveLink pulls the cable out of NODE:PORT, and puts that end in a free port.
func (c *Cluster) MoveLink(port, to string) error {
	return c.rebuild(func() error {
		from, err := c.Names().Port(port)
		if err != nil {
			return err
		}
		free, err := c.freePort(to, nil)
		if err != nil {
			return err
		}
		return c.move(from, free)
	})
}

func (c *Cluster) move(from, to topology.PortRef) error {
	return c.alter("cable moved", from, func(n *fabric.Node) error {
		far := n.ViewPort(from.Port).Peer
		if far == to {
			return errors.New("the cable's other end is in that port")
		}
		if err := n.Move(from.Port, c.fabric.Node(to.Node), to.Port); err != nil {
			return err
		}
		c.managers.noteCable(far.Node, to.Node)
		return nil
	})
}

// MoveHost puts the far ends of a host's cables, in the order of its adapters and
// their ports, in free ports. Those that are left over stay.
func (c *Cluster) MoveHost(name string, to []string) error { return c.moveNodes(name, false, to) }

// MoveSwitch is MoveHost for a switch's cables to other switches.
func (c *Cluster) MoveSwitch(name string, to []string) error { return c.moveNodes(name, true, to) }

func (c *Cluster) moveNodes(name string, isSwitch bool, to []string) error {
	return c.rebuild(func() error {
		plan, err := c.hostOrSwitch(name, isSwitch)
		if err != nil {
			return err
		}
		var ends []topology.PortRef
		for _, n := range nodesOf(plan) {
			for _, at := range PortsOf(n) {
				if _, view := c.portNow(at); view.Peer.Node != nil && (!isSwitch || view.Peer.Node.Type == ib.Switch && view.Peer.Node != n) {
					ends = append(ends, view.Peer)
				}
			}
		}
		if len(to) == 0 || len(to) > len(ends) {
			return fmt.Errorf("%s has %d cables to move, and %d ports were named", plan.Name, len(ends), len(to))
		}
		return c.moveAll(ends[:len(to)], to)
	})
}

func (c *Cluster) moveAll(ends []topology.PortRef, to []string) error {
	free, err := c.freePorts(to...)
	// A port whose cable is out counts as free, and taking it forgets that cable.
	for i, at := range free {
		if _, view := c.portNow(at); slices.Contains(ends[i+1:], at) || slices.Contains(ends[i:], view.Peer) {
			return fmt.Errorf("%s belongs to a cable that has yet to move", c.portName(at))
		}
	}
	for i := 0; i < len(free) && err == nil; i++ {
		err = c.move(ends[i], free[i])
	}
	return err
}

// Snapshot returns the fabric as it is now, with the cables that are in, and each
// link that is up at its present width and speed.
func (c *Cluster) Snapshot() (t *topology.Topology, err error) {
	err = c.rebuild(func() error {
		t = c.snapshot()
		return nil
	})
	return t, err
}

func (c *Cluster) snapshot() *topology.Topology {
	t, copies := new(topology.Topology), map[*topology.Node]*topology.Node{}
	for _, plan := range c.Topology().Nodes {
		n, running := *plan, c.fabric.Node(plan)
		n.GUID, n.Description, n.Ports = running.ViewInfo(0).NodeGUID, running.Description(), make([]topology.Port, len(plan.Ports))
		t.Nodes, copies[plan] = append(t.Nodes, &n), &n
	}
	for plan, n := range copies {
		for _, at := range PortsOf(plan) {
			p, view := &n.Ports[at.Port], c.fabric.Node(plan).ViewPort(at.Port)
			p.GUID, p.LID, p.LMC = view.GUID, view.Info.LID, view.Info.LMC
			if view.Peer.Node == nil || view.Cut {
				continue
			}
			// Both ends are written at once, so that they agree though the link is changing.
			far := &copies[view.Peer.Node].Ports[view.Peer.Port]
			p.Peer, p.PeerPort, p.Link = copies[view.Peer.Node], view.Peer.Port, cmp.Or(view.Link, view.Best)
			far.Peer, far.PeerPort, far.Link = n, at.Port, p.Link
		}
	}
	return t
}
