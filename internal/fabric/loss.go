package fabric

import (
	"math/rand/v2"

	"github.com/ibex-fabric/ibex/mad"
)

// A Loss is the share of SMPs that a node's agent loses. The zero Loss is none.
// Packets that only pass through the node, and those for its driver, are not lost.
type Loss struct {
	// Share is from 0 to 1. At 1 the agent is silent: it sends no traps either.
	Share float64
	// Attr, if not zero, is the only attribute that is lost.
	Attr mad.AttrID
	// Replies loses the answer instead of the request, so that a Set takes effect.
	Replies bool
	// Seed decides which are lost. Each port draws its own numbers from it.
	Seed uint64
}

type loss struct {
	Loss
	dice rand.PCG
}

// SetLoss makes the agent lose SMPs that come in by a port. A switch's port 0
// stands for each port that has no loss of its own.
func (n *Node) SetLoss(number uint8, l Loss) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.fabric.changes.Add(1)
	p := &n.ports[number]
	if p.loss = nil; l.Share > 0 {
		p.loss = &loss{l, p.dice(l.Seed)}
	}
}

// ViewLoss returns what SetLoss was last given for a port.
func (n *Node) ViewLoss(number uint8) Loss {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l := n.ports[number].loss; l != nil {
		return l.Loss
	}
	return Loss{}
}

func (p *port) lossHere() *loss {
	if p.loss != nil {
		return p.loss
	}
	return p.endPort().loss
}

// loses decides the fate of a request that came in by p, or of its reply.
func (p *port) loses(d mad.Datagram, reply bool) bool {
	l := p.lossHere()
	return l != nil && l.Replies == reply && (l.Attr == 0 || l.Attr == d.AttrID()) && happens(&l.dice, l.Share)
}

// isMute reports whether nothing at all comes from the agent through p.
func (p *port) isMute() bool {
	l := p.lossHere()
	return l != nil && l.Share >= 1 && l.Attr == 0
}

// isUnresponsive reports whether no manager can learn what it needs of the node
// that it meets at p, or p is no port at all. It takes the node's lock.
func (p *port) isUnresponsive() bool {
	if p == nil {
		return true
	}
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	l := p.lossHere()
	return p.isMute() || l != nil && l.Share >= 1 &&
		(l.Attr == mad.AttrNodeInfo || l.Attr == mad.AttrPortInfo || l.Attr == mad.AttrSwitchInfo && p.node.sw != nil)
}
