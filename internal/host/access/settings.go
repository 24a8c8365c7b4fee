package access

import (
	"fmt"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/host/hca"
	"github.com/ibex-fabric/ibex/mad"
)

// SetKeys changes the queue pair's partition and Q_Key.
func (qp *QP) SetKeys(keys hca.Keys) error {
	return qp.change(func() { qp.cfg.Keys = keys }, func(hardware *hca.QP) error {
		hardware.SetKeys(keys)
		return nil
	})
}

// Attach has the queue pair receive the packets of a multicast group.
func (qp *QP) Attach(group ib.GID) error {
	if !group.IsMulticast() || qp.cfg.Number <= ib.QP1 {
		return fmt.Errorf("%w: queue pair %d cannot be attached to %v", mad.ErrInvalid, qp.cfg.Number, group)
	}
	return qp.change(func() {
		if qp.groups == nil {
			qp.groups = map[ib.GID]struct{}{}
		}
		qp.groups[group] = struct{}{}
	}, func(hardware *hca.QP) error { return hardware.Attach(group) })
}

// Detach undoes Attach, as closing the queue pair does.
func (qp *QP) Detach(group ib.GID) {
	_ = qp.change(func() { delete(qp.groups, group) }, func(hardware *hca.QP) error {
		hardware.Detach(group)
		return nil
	})
}

// Attachments returns how many groups the queue pair is attached to.
func (qp *QP) Attachments() int {
	qp.device.mu.Lock()
	defer qp.device.mu.Unlock()
	return len(qp.groups)
}

// change is [Device.change] for a setting of the queue pair's.
func (qp *QP) change(remember func(), apply func(*hca.QP) error) error {
	if err := qp.object.Enter(); err != nil {
		return err
	}
	defer qp.object.Leave()
	return qp.device.change(remember, func(*hca.Adapter) error { return apply(qp.hardware.Load()) })
}

// A PortState is what an adapter tells of one of its ports.
type PortState struct {
	Info  mad.PortInfo
	Link  ib.Link
	GID   ib.GID
	PKeys []ib.PKey
}

// QueryPort asks the adapter, so unlike Port it fails without power.
func (d *Device) QueryPort(number uint8) (PortState, error) {
	var state PortState
	err := ErrAsleep
	if gone := d.change(func() {}, func(*hca.Adapter) error {
		view := d.node.ViewPort(number)
		_, pkeys := d.node.ViewTables(number)
		state, err = PortState{view.Info, view.Link, ib.MakeGID(view.Info.GIDPrefix, view.GUID), pkeys}, nil
		return nil
	}); gone != nil {
		return state, gone
	}
	return state, err
}
