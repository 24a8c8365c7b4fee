package ibex

import (
	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
)

// A LinkFault is what is wrong with a cable. The zero value is a sound cable.
type LinkFault struct {
	// Width and Speed, unless zero, are the most that the link trains to.
	Width ib.Width
	Speed ib.Speed
	// Loss is the share of packets, from 0 to 1, that vanish in each direction.
	Loss float64
	// Seed decides what is random.
	Seed uint64
}

// SetLink replaces the fault of the cable in NODE:PORT. A new width or speed takes
// the link down and trains it again. The fault holds while the cable is out, and
// while either end has no power.
func (c *Cluster) SetLink(port string, fault LinkFault) error {
	return c.inner.DamageLink(port, func(d *fabric.Damage) { *d = fabric.Damage(fault) })
}
