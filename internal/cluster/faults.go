package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/logs"
	"github.com/ibex-fabric/ibex/topology"
)

// ErrWrongKind is the error of doing to a switch what is done to a host, or the reverse.
var ErrWrongKind = errors.New("wrong kind of node")

// SetLink takes the cable out of NODE:PORT, or puts it back.
func (c *Cluster) SetLink(port string, up bool) error {
	ref, err := c.Names().Port(port)
	if err != nil {
		return err
	}
	return c.SetCable(ref, up)
}

// DamageLink lets change edit what is wrong with the cable in NODE:PORT, as
// [fabric.Node.SetDamage] does.
func (c *Cluster) DamageLink(port string, change func(*fabric.Damage)) error {
	at, err := c.Names().Port(port)
	if err != nil {
		return err
	}
	return c.damage(at, change)
}

func (c *Cluster) damage(at topology.PortRef, change func(*fabric.Damage)) error {
	return c.alter("cable changed", at, func(n *fabric.Node) error { return n.SetDamage(at.Port, change) })
}

// SetSwitch cuts a switch's power, or gives it back. It comes back with empty tables.
func (c *Cluster) SetSwitch(ctx context.Context, name string, on bool) error {
	plan, adapter, err := c.Names().Adapter(name)
	if err != nil {
		return err
	}
	if adapter.Node.Type != ib.Switch {
		return fmt.Errorf("%w: %s is not a switch", ErrWrongKind, c.Names().Name(adapter.Node))
	}
	r := host.Request{Action: host.Unplug, Device: adapter.Device}
	if on {
		r.Action = host.Plug
	}
	if err := c.request(ctx, plan, r); err != nil {
		return err
	}
	logs.Fabric.Of(c.cfg.Log).Info("switch changed", "switch", plan.Name, "on", on)
	return nil
}

// ChangeAdapter disables, enables, unplugs or plugs HOST/DEVICE.
func (c *Cluster) ChangeAdapter(ctx context.Context, action host.Action, name string) error {
	plan, adapter, err := c.adapter(name)
	if err != nil {
		return err
	}
	return c.request(ctx, plan, host.Request{Action: action, Device: adapter.Device})
}

// ChangeHost changes a host's power, taking its adapters down one by one or in parallel.
func (c *Cluster) ChangeHost(ctx context.Context, action host.Action, name string, parallel bool) error {
	plan, err := c.Names().Host(name)
	if err == nil {
		err = c.refuseSwitch(plan)
	}
	if err != nil {
		return err
	}
	return c.request(ctx, plan, host.Request{Action: action, Parallel: parallel})
}

func (c *Cluster) adapter(name string) (*topology.Host, topology.Adapter, error) {
	plan, adapter, err := c.Names().Adapter(name)
	if err == nil {
		err = c.refuseSwitch(plan)
	}
	return plan, adapter, err
}

func (c *Cluster) refuseSwitch(plan *topology.Host) error {
	if plan.Adapters[0].Node.Type == ib.Switch {
		return fmt.Errorf("%w: %s is a switch, which can only be turned off and on", ErrWrongKind, plan.Name)
	}
	return nil
}

func (c *Cluster) request(ctx context.Context, plan *topology.Host, r host.Request) error {
	h, err := c.hostOf(plan)
	if err != nil {
		return err
	}
	return h.Do(ctx, r)
}
