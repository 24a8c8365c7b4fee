package fabric

import (
	"cmp"
	"fmt"
	"math/rand/v2"

	"github.com/ibex-fabric/ibex/ib"
)

// Damage is what is wrong with a cable. The zero Damage is a sound one. It is
// the cable's, so neither a manager nor a loss of power undoes it.
type Damage struct {
	// Width and Speed, unless zero, are the most that the link trains to.
	Width ib.Width
	Speed ib.Speed
	// Loss is the share of packets that vanish, in each direction.
	Loss float64
	// Seed decides which.
	Seed uint64
}

// damage is one end's part of a cable's Damage: it falls on what comes in there.
type damage struct {
	Damage
	dice rand.PCG
}

// SetDamage lets change edit the damage of a port's cable, under the fabric's
// locks. A new width or speed makes a link that is up train again.
func (n *Node) SetDamage(number uint8, change func(*Damage)) error {
	w := NewWork()
	defer w.Run()
	n.fabric.links.Lock()
	defer n.fabric.links.Unlock()
	p := &n.ports[number]
	if p.peer == nil {
		return ErrNoCable
	}
	defer p.lockEnds()()
	old := p.viewDamage()
	d := old
	change(&d)
	if err := p.checkDamage(&d); err != nil {
		return err
	}
	p.setDamage(d)
	p.peer.setDamage(d)
	p.train(w, d.Width != old.Width || d.Speed != old.Speed)
	return nil
}

// checkDamage also drops a limit that limits nothing.
func (p *port) checkDamage(d *Damage) error {
	if !isShare(d.Loss) {
		return fmt.Errorf("the share of packets to lose is from 0 to 1, not %v", d.Loss)
	}
	best := p.bestWithPeer()
	want := ib.Link{Width: cmp.Or(d.Width, best.Width), Speed: cmp.Or(d.Speed, best.Speed)}
	if p.supportedWithPeer(want) != want {
		return fmt.Errorf("its ends do not both support %v: their best is %v", want, best)
	}
	if d.Width == best.Width {
		d.Width = 0
	}
	if d.Speed == best.Speed {
		d.Speed = 0
	}
	return nil
}

func isShare(x float64) bool { return x >= 0 && x <= 1 }

func (p *port) setDamage(d Damage) {
	if p.damage = nil; d != (Damage{Seed: d.Seed}) {
		p.damage = &damage{Damage: d, dice: p.dice(d.Seed)}
	}
}

func (p *port) viewDamage() Damage {
	if p.damage == nil {
		return Damage{}
	}
	return p.damage.Damage
}

// dice gives each port numbers of its own from one seed.
func (p *port) dice(seed uint64) rand.PCG {
	return *rand.NewPCG(seed, uint64(p.node.index)<<8|uint64(p.number))
}

func happens(dice *rand.PCG, share float64) bool { return float64(dice.Uint64()>>11) < share*(1<<53) }

// survives decides the fate of a packet on a damaged cable.
func (p *port) survives() bool { return !happens(&p.damage.dice, p.damage.Loss) }
