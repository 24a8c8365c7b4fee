package cluster

import (
	"context"

	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/names"
	"github.com/ibex-fabric/ibex/topology"
)

// setSwitch cuts a switch's power, or gives it back. It comes back with empty tables.
func (c *Cluster) setSwitch(ctx context.Context, target names.Selection, on bool) error {
	h, device, err := c.bootedHostOf(target)
	if err != nil {
		return err
	}
	r := host.Request{Action: host.Unplug, Device: device}
	if on {
		r.Action = host.Plug
	}
	// The managers follow the change even if ctx ends first.
	changed, done := h.Submit(r), make(chan error, 1)
	err = c.object.Go(func() {
		err := <-changed
		if err == nil {
			c.fabricLog.Info("switch changed", "switch", h.Name(), "on", on)
			c.managers.noteCut()
		}
		done <- err
	})
	if err != nil {
		return err
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// bootedHostOf returns the host of a target, and the device of its first node.
func (c *Cluster) bootedHostOf(target names.Selection) (h *host.Host, device string, err error) {
	spec, adapter, err := c.hostOf(target)
	if err != nil {
		return nil, "", err
	}
	h, err = c.bootedHost(spec)
	return h, adapter.Device, err
}

func (c *Cluster) changeAdapter(ctx context.Context, target names.Selection, action host.Action) error {
	h, device, err := c.bootedHostOf(target)
	if err != nil {
		return err
	}
	return h.Do(ctx, host.Request{Action: action, Device: device})
}

func (c *Cluster) changePower(ctx context.Context, target names.Selection, f fault.Power) error {
	h, _, err := c.bootedHostOf(target)
	if err != nil {
		return err
	}
	return h.Do(ctx, host.Request{Action: f.Action, Parallel: f.Parallel})
}

// powerOf does not start the node's host. One that has not started counts as on.
func (c *Cluster) powerOf(n *topology.Node) host.Power {
	spec, _ := c.Names().HostOf(n)
	if h := c.ifStarted(spec); h != nil && h.hasBooted() {
		return h.Power()
	}
	return host.On
}

// preparePower turns a host on, if its power would not allow f: only a host that is on can
// fall asleep. It is for putting a state back, whatever the present one.
func (c *Cluster) preparePower(f fault.Fault, target names.Selection) error {
	p, isPower := f.(fault.Power)
	if !isPower {
		return nil
	}
	switch now := c.powerOf(target.Nodes[0]); {
	case now.Allows(p.Action) == nil:
		return nil
	case now == host.Asleep:
		p.Action = host.Wake
	default:
		p.Action = host.Boot
	}
	return c.changePower(context.Background(), target, p)
}
