package sm

import (
	"github.com/ibex-fabric/ibex/internal/smp"
	"github.com/ibex-fabric/ibex/internal/walk"
	"github.com/ibex-fabric/ibex/mad"
)

// lightSweep reports whether the fabric differs from what the last heavy sweep
// left, with one SMP for its own port, each switch and each other manager.
// It stops at the first change, and when another sweep is asked for, which covers it.
func (m *Manager) lightSweep(probeSilent bool) (changed bool, err error) {
	if err := m.window.Reset(); err != nil {
		return false, err
	}
	ctx, stop := m.agenda.watch(m.ctx)
	defer stop()
	get := func(attr mad.AttrID, differs func(p *walk.Port, data []byte, err error) bool) *smp.Op {
		return &smp.Op{Method: mad.MethodGet, Attr: attr, Done: func(r smp.Request, data []byte, err error) {
			if differs(r.Subject.(*walk.Port), data, err) {
				changed = true
				stop()
			}
		}}
	}
	f := m.seen
	f.Ask(m.window, f.Local, get(mad.AttrPortInfo, m.portDiffers), uint32(f.Local.Number))
	// Nearer switches come first, so a cut is seen before the requests behind it
	// have to time out.
	getSwitch := get(mad.AttrSwitchInfo, switchDiffers)
	for _, n := range f.Nodes {
		if n.IsSwitch() {
			f.Ask(m.window, &n.Ports[0], getSwitch, 0)
		}
	}
	for _, peer := range m.peers {
		f.Ask(m.window, peer.Port, get(mad.AttrSMInfo, func(_ *walk.Port, data []byte, err error) bool {
			if err != nil {
				return true
			}
			now := decodeSMInfo(data)
			return now.State != peer.Info.State || now.Priority != peer.Info.Priority
		}), 0)
	}
	err = m.window.Run(ctx)
	if err == nil && !changed && probeSilent {
		answers := func(_ *walk.Port, _ []byte, err error) bool { return err == nil }
		for _, p := range m.mute {
			f.Ask(m.window, p, get(mad.AttrSMInfo, answers), 0)
		}
		probe := get(mad.AttrNodeInfo, answers)
		for _, p := range f.Silent {
			m.window.Queue(p.Node.Target, smp.Request{Op: probe, Subject: p, Via: p.Number})
		}
		err = m.window.Run(ctx)
	}
	if isInterruption(err) {
		err = m.ctx.Err()
	}
	return changed, err
}

func (m *Manager) portDiffers(p *walk.Port, data []byte, err error) bool {
	if err != nil {
		return true
	}
	var now mad.PortInfo
	now.Decode(data)
	was := m.seen.Info(p)
	// A base port 0 may follow the switch's other ports, unasked.
	hasState := p.Number != 0 || p.Node.Switch.EnhancedPort0
	return hasState && now.State != was.State || now.LID != was.LID || now.SMLID != was.SMLID
}

func switchDiffers(p *walk.Port, data []byte, err error) bool {
	if err != nil {
		return true
	}
	var now mad.SwitchInfo
	now.Decode(data)
	return now.PortStateChange || now.LinearTop != p.Node.Switch.LinearTop
}
