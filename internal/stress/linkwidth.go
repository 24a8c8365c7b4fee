package stress

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host"
)

// linkWidth takes a link down, up at 1x, down, and up at 4x. Each change comes
// either once the interface has given its verdict, or somewhere in its bring-up.
func (r *rig) linkWidth() error {
	present := r.subject.Devices()
	device := present[r.random.IntN(len(present))].Name
	return r.underLoad(deaf, only(device, suspended), func(l *load) error {
		l.strike()
		// The last is left alone: traffic must return by itself.
		widths := []ib.Width{ib.Width1x, ib.Width4x, ib.Width4x}[:2+r.random.IntN(2)]
		for i, width := range widths {
			if err := r.retrain(device, width); err != nil {
				return err
			}
			if i < len(widths)-1 && r.coin() {
				r.awaitBringUp(device)
			} else if err := r.checkCarrier(device, width); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *rig) retrain(device string, width ib.Width) error {
	port := fmt.Sprintf("%s/%s:1", r.subject.Name(), device)
	r.log.step("%s: link down, and up at %v SDR", port, width)
	return errors.Join(
		r.cluster.SetLink(port, false),
		r.cluster.DamageLink(port, func(d *fabric.Damage) { d.Width, d.Speed = width, ib.SDR }),
		r.pause(),
		r.cluster.SetLink(port, true),
	)
}

// awaitBringUp returns a few turns after the port is Active, which is when the
// interface is talking to the SA.
func (r *rig) awaitBringUp(device string) {
	ctx, cancel := r.patient()
	defer cancel()
	isActive := func(d host.Device) bool { return d.Name == device && d.Ports[0].Info.State == ib.PortActive }
	for !slices.ContainsFunc(r.subject.Devices(), isActive) && ctx.Err() == nil {
		runtime.Gosched()
	}
	dawdle(r.random.IntN(6))
}

func (r *rig) checkCarrier(device string, width ib.Width) error {
	if err := errors.Join(r.settle(), r.checkRules()); err != nil {
		return err
	}
	s, err := interfaceOf(r.subject.Host, device)
	const tooSlow = "port runs at 2.5 Gb/s, the broadcast group needs 10 Gb/s"
	switch {
	case err != nil:
		return err
	case width == ib.Width4x && !s.Carrier:
		return fmt.Errorf("%s stays down at 4x: %s", s.Name, s.Why)
	case width == ib.Width1x && (s.Carrier || s.Groups != 0 || s.Why != tooSlow):
		return fmt.Errorf("at 1x, %s should be down for its rate and in no group, but is %+v", s.Name, s)
	}
	return r.pause()
}
