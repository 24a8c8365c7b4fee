package sm

import (
	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/smp"
	"github.com/ibex-fabric/ibex/internal/walk"
	"github.com/ibex-fabric/ibex/mad"
)

// The settings of ports, as OpenSM's defaults have them. Times are exponents:
// 4.096 µs times 2 to them.
const (
	subnetTimeout       = 18
	headOfQueueLife     = 18
	leafHeadOfQueueLife = 16
	vlStallCount        = 7
	errorThreshold      = 8
)

// configurePorts takes each port to Active in two Sets: the first carries all its
// settings and arms it. A running port gets a Set only if an address is wrong.
func (s *sweep) configurePorts() error {
	// A host asks the SA for paths the moment that its port is active.
	s.publish()
	var work []*walk.Port
	for p := range s.net.Ports {
		if have := s.net.Info(p); s.isManaged(p) && (s.wantedPort(p) != *have || have.State == ib.PortArmed) {
			work = append(work, p)
		}
	}
	if len(work) == 0 {
		return nil
	}
	s.net, s.wrote = s.net.Clone(), true
	err := s.setPorts(work, s.wantedPort)
	if err == nil {
		err = s.setPorts(work, s.activePort)
	}
	s.publish()
	return err
}

// setPorts writes the ports that are not as wanted.
func (s *sweep) setPorts(ports []*walk.Port, wanted func(*walk.Port) mad.PortInfo) error {
	op := &smp.Op{Method: mad.MethodSet, Attr: mad.AttrPortInfo, Done: s.portSet}
	op.Fill = func(r smp.Request, data []byte) {
		p := r.Subject.(*walk.Port)
		encodeChange(s.net.Info(p), wanted(p), data)
	}
	for _, p := range ports {
		if wanted(p) != *s.net.Info(p) {
			s.net.Ask(s.window, p, op, uint32(p.Number))
		}
	}
	return s.flush()
}

// encodeChange leaves alone the fields in which zero means that, since writing
// back what was read could retrain the link or be an illegal change of state.
func encodeChange(have *mad.PortInfo, want mad.PortInfo, data []byte) {
	if want.State == have.State {
		want.State = 0
	}
	want.PhysState, want.WidthEnabled, want.SpeedEnabled, want.SpeedExtEnabled, want.SpeedExt2Enabled = 0, 0, 0, 0, 0
	// What clients registered with another manager, this one does not know.
	want.ClientReregister = want.SMLID != have.SMLID && have.Capabilities&mad.CapClientReregister != 0
	want.Encode(data)
}

func (s *sweep) portSet(r smp.Request, data []byte, err error) {
	p := r.Subject.(*walk.Port)
	if err != nil {
		s.fail("configure", p, err)
		return
	}
	info := s.net.Info(p)
	info.Decode(data)
	info.ClientReregister = false
}

// isManaged leaves out ports with no link, or with nothing answering on it.
func (s *sweep) isManaged(p *walk.Port) bool { return p.Peer != nil || p.Number == 0 }

// mayRun reports whether p has a state to set, and the tables to carry traffic.
func (s *sweep) mayRun(p *walk.Port) bool {
	n := p.Node
	if !n.IsSwitch() {
		return true
	}
	return (p.Number != 0 || n.Switch.EnhancedPort0) && (!s.unfinished || !s.loaded[n.Info.NodeGUID].failed)
}

func (s *sweep) canActivate(p *walk.Port) bool {
	return s.net.Info(p).State == ib.PortArmed && s.mayRun(p) && (p.Peer == nil || s.net.Info(p.Peer).State >= ib.PortArmed)
}

func (s *sweep) activePort(p *walk.Port) mad.PortInfo {
	want := *s.net.Info(p)
	if s.canActivate(p) {
		want.State = ib.PortActive
	}
	return want
}

// wantedPort returns p's PortInfo as it should be, and at least armed. Timeouts
// and thresholds only go along with a Set that is needed anyway: some agents,
// such as ibsim's, ignore them, and would be told again at every sweep.
func (s *sweep) wantedPort(p *walk.Port) mad.PortInfo {
	want := *s.net.Info(p)
	if p.End() == p {
		want.LID, want.LMC = s.net.LID(p), 0
		want.SMLID, want.SMSL = s.net.LID(s.net.Local), 0
		want.GIDPrefix = s.net.Prefix
	}
	if want.State == ib.PortInit && s.mayRun(p) {
		want.State = ib.PortArmed
		want.NeighborMTU, want.OperationalVLs = s.linkSettings(p)
	}
	if want != *s.net.Info(p) {
		setLimits(p, &want)
	}
	return want
}

func setLimits(p *walk.Port, want *mad.PortInfo) {
	if p.End() == p {
		want.SubnetTimeout = subnetTimeout
	}
	if p.Peer == nil {
		return
	}
	want.LinkDownDefault = ib.PhysPolling
	want.LocalPhysErrors, want.OverrunErrors = errorThreshold, errorThreshold
	switch {
	case p.Node.IsSwitch() && p.Peer.Node.IsSwitch():
		want.HOQLife, want.VLStallCount = headOfQueueLife, vlStallCount
	case p.Node.IsSwitch():
		want.HOQLife, want.VLStallCount = leafHeadOfQueueLife, vlStallCount
	case p.Node.Info.Type == ib.Router:
		want.HOQLife = leafHeadOfQueueLife
	}
}

// linkSettings returns the most that both ends of p's link can do. To change
// these on a running link would mean taking it down, so such a link keeps its own.
func (s *sweep) linkSettings(p *walk.Port) (ib.MTU, uint8) {
	near := s.net.Info(p)
	if p.Peer == nil {
		return near.MTUCap, near.OperationalVLs
	}
	far := s.net.Info(p.Peer)
	if far.State > ib.PortInit {
		return min(near.MTUCap, far.NeighborMTU), min(near.VLCap, far.OperationalVLs)
	}
	return min(near.MTUCap, far.MTUCap), min(near.VLCap, far.VLCap)
}
