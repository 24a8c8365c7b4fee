package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/names"
	"github.com/ibex-fabric/ibex/topology"
)

// changePort makes one change to the hardware at a port.
func (c *Cluster) changePort(what string, at topology.PortRef, change func(*fabric.Node) error) error {
	if err := c.object.Enter(); err != nil {
		return err
	}
	defer c.object.Leave()
	if err := change(c.fabric.Node(at.Node)); err != nil {
		return fmt.Errorf("%s: %w", c.portName(at), err)
	}
	if c.fabricLog.Enabled(context.Background(), slog.LevelInfo) { // a set may have all ports
		c.fabricLog.Info(what, "port", c.portName(at))
	}
	return nil
}

// SetLink takes the cables out of a set of ports, or puts them back.
func (c *Cluster) SetLink(port string, up bool) error {
	return c.Inject(context.Background(), fault.Cut{Name: port, Out: !up})
}

// SetCable is SetLink for a port that has been looked up.
func (c *Cluster) SetCable(at topology.PortRef, in bool) error {
	return c.change(context.Background(), fault.Cut{Out: !in}, names.SelectPort(at))
}

func (c *Cluster) setCable(at topology.PortRef, in bool) error {
	what := "cable taken out"
	if in {
		what = "cable put back"
	}
	defer c.noteCut(at)
	return c.changePort(what, at, func(n *fabric.Node) error { return n.SetCable(at.Port, in) })
}

// DamageLink lets change edit what is wrong with the cable in NODE:PORT, as
// [fabric.Node.SetDamage] does. The result must be valid as a [fault.Link]. Unlike
// [Cluster.Inject], it leaves the cable's timed faults to end as they would have.
func (c *Cluster) DamageLink(port string, change func(*fabric.Damage)) error {
	at, err := c.Names().Port(port)
	if err != nil {
		return err
	}
	return c.damageCable(at, change)
}

func (c *Cluster) damageCable(at topology.PortRef, change func(*fabric.Damage)) error {
	return c.changePort("cable changed", at, func(n *fabric.Node) error { return n.SetDamage(at.Port, change) })
}

// SetAgent injects a fault at a port or a node that has been looked up.
func (c *Cluster) SetAgent(selected names.Selection, f fault.Agent) error {
	return c.change(context.Background(), f, selected)
}

// setLoss makes the agents fail the requests that come in by some ports, until it is
// called with the zero Loss. Wait does not wait for a silent node.
func (c *Cluster) setLoss(selected names.Selection, loss fabric.Loss) error {
	if err := c.object.Enter(); err != nil {
		return err
	}
	defer c.object.Leave()
	for _, at := range selected.Ports() {
		c.fabric.Node(at.Node).SetLoss(at.Port, loss)
	}
	return nil
}

// noteCut follows the taking out or putting back of a port's cable. Only one
// between two switches changes the islands.
func (c *Cluster) noteCut(at topology.PortRef) {
	if far := c.peerOf(at).Node; far != nil && far.Type == ib.Switch && at.Node.Type == ib.Switch {
		c.managers.noteCut()
	}
}

// ClearPort takes a port's cable out, and resets the port.
func (c *Cluster) ClearPort(at topology.PortRef) error {
	defer c.timers.acquire()()
	c.cancelCutLocked(at)
	defer c.noteCut(at)
	return c.changePort("port cleared", at, func(n *fabric.Node) error {
		n.Clear(at.Port)
		return nil
	})
}

// SetLID changes an end port's LIDs without its manager's knowledge.
func (c *Cluster) SetLID(at topology.PortRef, lid ib.LID, lmc uint8) error {
	return c.changePort("LID changed", at, func(n *fabric.Node) error {
		switch {
		case (at.Node.Type == ib.Switch) != (at.Port == 0):
			return errors.New("only port 0 of a switch has a LID")
		case !lid.IsUnicast() || lmc > 7:
			return fmt.Errorf("want a LID from 1 to %d, and an LMC from 0 to 7", ib.MaxUnicastLID)
		}
		n.SetLID(at.Port, lid, lmc)
		return nil
	})
}

// SetGUID changes the GUID of an adapter's port, or with port 0 that of a node. It
// may be another's, so that a manager can be shown a duplicate. The node keeps its names.
func (c *Cluster) SetGUID(at topology.PortRef, guid ib.GUID) error {
	return c.changePort("GUID changed", at, func(n *fabric.Node) error {
		if at.Port == 0 || at.Node.Type == ib.Switch {
			n.SetGUID(guid)
		} else {
			n.SetPortGUID(at.Port, guid)
		}
		return nil
	})
}
