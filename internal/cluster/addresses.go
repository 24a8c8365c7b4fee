package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/ibex-fabric/ibex/internal/host/ipoib"
	"github.com/ibex-fabric/ibex/internal/names"
	"github.com/ibex-fabric/ibex/topology"
)

func (c *Cluster) newDirectory() *ipoib.Directory {
	if c.cfg.NoIPoIB {
		return nil
	}
	return ipoib.NewDirectory(func() (*topology.Topology, *names.Index) { return c.Topology(), c.Names() })
}

// HostAddresses returns those of every host, started or not, as [ipoib.Directory.Names] does.
func (c *Cluster) HostAddresses() (all []ipoib.Name) {
	if directory := c.cfg.Host.IPoIB.Directory; directory != nil {
		for _, plan := range c.Names().Hosts() {
			all = append(all, directory.Names(plan)...)
		}
	}
	return all
}

// Addresses returns those of a host, or of one of its adapters, the best first. It
// starts the host and lets its interfaces settle, so that they can be used at once.
func (c *Cluster) Addresses(ctx context.Context, name string) ([]ipoib.Name, error) {
	directory := c.cfg.Host.IPoIB.Directory
	if directory == nil {
		return nil, ipoib.ErrOff
	}
	plan, err := c.Names().Host(name)
	if err != nil {
		return nil, err
	}
	h, err := c.hostOf(plan)
	if err == nil {
		err = h.Network().Wait(ctx)
	}
	if err != nil {
		return nil, err
	}
	list := directory.Names(plan)
	if _, adapter, err := c.Names().Adapter(name); err == nil {
		list = slices.DeleteFunc(list, func(n ipoib.Name) bool { return n.Device != adapter.Device })
	}
	if len(list) == 0 {
		return nil, fmt.Errorf("%w: %s has no IP interface", ErrWrongKind, plan.Name)
	}
	return list, nil
}
