package access

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host/hca"
	"github.com/ibex-fabric/ibex/internal/host/rc"
	"github.com/ibex-fabric/ibex/internal/life"
	"github.com/ibex-fabric/ibex/mad"
)

// A Domain owns one client's queues and memory keys on a device. Like every handle, once it has
// been closed or its adapter removed, it fails with [mad.ErrClosed] or
// [mad.ErrRemoved] for good.
type Domain struct {
	object life.Object
	device *Device
	memory rc.Memory
}

// OpenDomain opens a domain. holder names the client in reports.
func (d *Device) OpenDomain(holder string) (*Domain, error) {
	dom := &Domain{device: d}
	if err := d.object.Adopt(&dom.object, life.Spec{Name: "domain", Holder: holder}); err != nil {
		return nil, err
	}
	return dom, nil
}

// Object lets a layer that is built on the domain put its own objects in it.
func (dom *Domain) Object() *life.Object { return &dom.object }

// Close closes the domain and all that is in it.
func (dom *Domain) Close() { dom.object.Close(mad.ErrClosed) }

// A CQ is a completion queue. It owns the queue pairs that complete on it.
type CQ struct {
	object life.Object
	device *Device
	queue  *hca.CQ
}

// CreateCQ makes a handle of a new [hca.CQ].
func (dom *Domain) CreateCQ(queue *hca.CQ) (*CQ, error) {
	cq := &CQ{device: dom.device, queue: queue}
	if err := dom.object.Adopt(&cq.object, life.Spec{Name: "completion queue"}); err != nil {
		return nil, err
	}
	return cq, nil
}

// Wait returns the next completion. One that is already there is returned even
// if ctx is done.
func (cq *CQ) Wait(ctx context.Context) (hca.Completion, error) {
	if err := cq.object.Enter(); err != nil {
		return hca.Completion{}, err
	}
	defer cq.object.Leave()
	for {
		if c, ok := cq.queue.Poll(); ok {
			return c, nil
		}
		select {
		case <-cq.queue.Ready():
		case <-cq.object.Closing():
			return hca.Completion{}, cq.object.Cause()
		case <-ctx.Done():
			return hca.Completion{}, ctx.Err()
		}
	}
}

// A QP is an unreliable-datagram queue pair, which keeps its number, keys,
// groups and posted buffers through a sleep. Once it is closed the buffers are the
// client's again.
type QP struct {
	object   life.Object
	device   *Device
	cfg      hca.QPConfig           // its keys change under the device's lock
	groups   map[ib.GID]struct{}    // as do these
	hardware atomic.Pointer[hca.QP] // nil if it was created during this sleep
}

// QPConfig describes a queue pair.
type QPConfig struct {
	Port uint8
	// Special asks for QP0 or QP1 by Number. Any other gets a number of its own.
	Special   bool
	Number    ib.QPN
	PKeyIndex uint16
	QKey      ib.QKey
	// Depth is how many buffers can be posted at once.
	Depth int
}

// CreateQP creates a queue pair whose receives complete on cq.
func (cq *CQ) CreateQP(cfg QPConfig) (*QP, error) {
	// Being inside the queue's gate keeps the device there until the new object has an owner.
	if err := cq.object.Enter(); err != nil {
		return nil, err
	}
	defer cq.object.Leave()
	qp := &QP{device: cq.device, cfg: hca.QPConfig{
		Number: cfg.Number, Port: cfg.Port, Keys: hca.Keys{PKeyIndex: cfg.PKeyIndex, QKey: cfg.QKey},
		Receives: hca.NewReceiveQueue(cq.queue, cfg.Depth),
	}}
	if err := cq.device.addQP(qp, cfg.Special); err != nil {
		return nil, err
	}
	name := fmt.Sprintf("queue pair %d on port %d", qp.cfg.Number, cfg.Port)
	if err := cq.object.Adopt(&qp.object, life.Spec{Name: name, Release: qp.release}); err != nil {
		return nil, err
	}
	return qp, nil
}

func (d *Device) addQP(qp *QP, special bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !special {
		// Numbers are not reused, so a late packet finds nobody rather than a stranger.
		if d.lastQPN+1 == firstRC {
			return fmt.Errorf("%s has used up its queue pair numbers", d.name)
		}
		d.lastQPN++
		qp.cfg.Number = d.lastQPN
	}
	if d.adapter != nil {
		if err := qp.build(d.adapter); err != nil {
			return err
		}
	}
	d.qps[qp] = struct{}{}
	return nil
}

func (qp *QP) build(a *hca.Adapter) error {
	hardware, err := a.CreateQP(qp.cfg)
	qp.hardware.Store(hardware)
	for group := range qp.groups {
		if err == nil {
			err = hardware.Attach(group)
		}
	}
	return err
}

func (qp *QP) release() {
	qp.cfg.Receives.Close()
	d := qp.device
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.qps, qp)
	if hardware := qp.hardware.Load(); hardware != nil {
		for group := range qp.groups {
			hardware.Detach(group)
		}
		hardware.Destroy()
	}
}

// Number returns the queue pair's number.
func (qp *QP) Number() ib.QPN { return qp.cfg.Number }

// Drops counts the messages that the queue pair dropped.
func (qp *QP) Drops() hca.Drops { return qp.cfg.Receives.Drops() }

// Post lends a buffer for a message to come.
func (qp *QP) Post(r hca.Receive) error {
	if err := qp.object.Enter(); err != nil {
		return err
	}
	defer qp.object.Leave()
	return qp.cfg.Receives.Post(r)
}

// Send copies a message into a packet, which travels when w runs.
func (qp *QP) Send(w *fabric.Work, to *mad.Address, payload []byte) error {
	if err := qp.object.Enter(); err != nil {
		return err
	}
	defer qp.object.Leave()
	hardware := qp.hardware.Load()
	if hardware == nil {
		return ErrAsleep
	}
	if err := hardware.Send(w, to, payload); !errors.Is(err, hca.ErrOff) {
		return err
	}
	return ErrAsleep
}

// Close destroys the queue pair.
func (qp *QP) Close() { qp.object.Close(mad.ErrClosed) }
