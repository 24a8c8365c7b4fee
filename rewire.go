package ibex

import (
	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/topology"
)

// AddLink lays a cable between two free ports. A NODE:PORT is free if it has no
// cable, or had it taken out: that one is then forgotten. The name of a switch
// alone means its first port with no cable.
func (c *Cluster) AddLink(a, b string) error { return c.inner.AddLink(a, b) }

// MoveLink pulls the cable out of NODE:PORT, and puts that end in a free port.
func (c *Cluster) MoveLink(port, to string) error { return c.inner.MoveLink(port, to) }

// RemoveLink takes the cable in NODE:PORT away for good.
func (c *Cluster) RemoveLink(port string) error { return c.inner.RemoveLink(port) }

// A NewNode describes a switch or a host to add.
type NewNode struct {
	// Name has up to 48 letters, digits, '_', '.' and '-'.
	Name string
	// To has a free port, as for [Cluster.AddLink], for each of a host's adapters, or
	// for each of a switch's first ports.
	To []string
	// Ports is how many a switch has: 36 if zero.
	Ports int
	// Speed is the best that it supports: if zero, the best of the nodes in To.
	Speed ib.Speed
}

// AddSwitch adds a switch, and cables it.
func (c *Cluster) AddSwitch(n NewNode) error { return c.inner.AddSwitch(cluster.NewNode(n)) }

// AddHost adds a host with an adapter for each cable, or one with none, and starts it.
func (c *Cluster) AddHost(n NewNode) error { return c.inner.AddHost(cluster.NewNode(n)) }

// MoveHost puts the far ends of a host's cables, in the order of its adapters and
// their ports, in free ports. Those that are left over stay.
func (c *Cluster) MoveHost(name string, to ...string) error { return c.inner.MoveHost(name, to) }

// MoveSwitch is MoveHost for a switch's cables to other switches.
func (c *Cluster) MoveSwitch(name string, to ...string) error { return c.inner.MoveSwitch(name, to) }

// RemoveHost shuts a host down, and takes it away for good with its cables. Later
// requests to its [Host] fail with [ErrUnknownName].
func (c *Cluster) RemoveHost(name string) error { return c.inner.RemoveHost(name) }

// RemoveSwitch cuts a switch's power, and takes it away for good with its cables.
func (c *Cluster) RemoveSwitch(name string) error { return c.inner.RemoveSwitch(name) }

// Topology returns a copy of the fabric as it is now: its LIDs, the cables that are
// in, and each link that is up at its present width and speed.
func (c *Cluster) Topology() (*topology.Topology, error) { return c.inner.Snapshot() }
