package gsi

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/mad"
)

// An agent is guarded by its service's lock.
type agent struct {
	mad.Agent // with methods in place of Methods
	methods   [2]uint64
	port      *Port
	id        mad.AgentID
	qp        ib.QPN
	// stamp is the top half of its requests' transaction ids.
	stamp uint32
}

// stamps are not reused, on any host, so that a late reply never reaches the
// next owner of an agent's slot.
var lastStamp atomic.Uint32

func (a *agent) restamp() { a.stamp = lastStamp.Add(1) }

func newAgent(p *Port, spec mad.Agent) (*agent, error) {
	const lastClass, lastVersion = 0x4f, 0x82
	switch class := spec.Class; {
	case class == 0:
	case class > lastClass && class != mad.ClassSubnetDirected, spec.Version > lastVersion:
		return nil, fmt.Errorf("%w: no class %#x of version %d", mad.ErrInvalid, uint8(class), spec.Version)
	case class.HasOUI() && (spec.OUI == 0 || spec.OUI >= 1<<24):
		return nil, fmt.Errorf("%w: class %#x needs a vendor's OUI", mad.ErrInvalid, uint8(class))
	case spec.RMPP && !class.UsesRMPP():
		return nil, fmt.Errorf("%w: class %#x does not use RMPP", mad.ErrInvalid, uint8(class))
	}
	a := &agent{Agent: spec, port: p, qp: ib.QP1}
	a.Methods = nil
	if spec.Class.IsSubnet() || spec.Class == 0 && spec.QP0 {
		a.qp = ib.QP0
	}
	for _, m := range spec.Methods {
		if m >= 128 {
			return nil, fmt.Errorf("%w: %v is not a request", mad.ErrInvalid, m)
		}
		if spec.Class != 0 {
			a.methods[m/64] |= 1 << (m % 64)
		}
	}
	a.restamp()
	return a, nil
}

func (a *agent) isFor(class mad.Class, version uint8, oui uint32) bool {
	return a.Class == class && a.Version == version && (!class.HasOUI() || a.OUI == oui)
}

func (a *agent) serves(d mad.Datagram) bool {
	m := d.Method() & 0x7f
	return a.methods[m/64]>>(m%64)&1 != 0 && a.isFor(d.Class(), d.ClassVersion(), d.OUI())
}

func (a *agent) overlaps(b *agent) bool {
	return a.isFor(b.Class, b.Version, b.OUI) && a.methods[0]&b.methods[0]|a.methods[1]&b.methods[1] != 0
}

// Register implements [mad.Port].
func (p *Port) Register(spec mad.Agent) (mad.AgentID, error) {
	if err := p.lock(); err != nil {
		return 0, err
	}
	defer p.unlock()
	a, err := newAgent(p, spec)
	if err != nil {
		return 0, err
	}
	s, slot := p.service, slices.Index(p.agents[:], nil)
	switch {
	case slot < 0:
		return 0, mad.ErrTooManyAgents
	case slices.ContainsFunc(s.agents, a.overlaps):
		return 0, fmt.Errorf("class %#x on %s: %w", uint8(spec.Class), s.name, mad.ErrMethodInUse)
	}
	a.id, p.agents[slot] = mad.AgentID(slot), a
	s.agents = append(s.agents, a)
	return a.id, nil
}

// Unregister implements [mad.Port].
func (p *Port) Unregister(id mad.AgentID) error {
	if err := p.lock(); err != nil {
		return err
	}
	defer p.unlock()
	a, err := p.agent(id)
	if err == nil {
		p.service.dismiss(a)
	}
	return err
}

func (p *Port) agent(id mad.AgentID) (*agent, error) {
	if id >= mad.MaxAgents || p.agents[id] == nil {
		return nil, fmt.Errorf("%w: %d", mad.ErrUnknownAgent, id)
	}
	return p.agents[id], nil
}

// dismiss removes an agent with all that is under way or waiting for it, none
// of which may reach the next agent to get its id.
func (s *Service) dismiss(a *agent) {
	p := a.port
	p.agents[a.id] = nil
	s.agents = slices.DeleteFunc(s.agents, func(other *agent) bool { return other == a })
	if p.underWay > 0 {
		for _, t := range slices.Clone(s.deadlines.heap) {
			if t.timing().agent == a {
				t.cancel(s)
			}
		}
	}
	for range p.inbox.Len() {
		if m, _ := p.inbox.Pop(); m.agent == a.id {
			p.discard(&m)
		} else {
			p.inbox.Push(m)
		}
	}
}
