package access

import (
	"fmt"
	"math/rand/v2"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host/hca"
	"github.com/ibex-fabric/ibex/internal/host/rc"
	"github.com/ibex-fabric/ibex/internal/life"
	"github.com/ibex-fabric/ibex/mad"
)

const (
	// Reliable queue pairs have the numbers from firstRC up.
	firstRC ib.QPN = 1 << 23
	// maxRC is how many a device can have at once.
	maxRC = 1 << 18
)

// Register lends memory to the domain's reliable queue pairs. Its key is good
// through a sleep, and opens nothing once the domain is closed.
func (dom *Domain) Register(b []byte, rights rc.Rights) (*rc.Region, error) {
	if err := dom.object.Enter(); err != nil {
		return nil, err
	}
	defer dom.object.Leave()
	return dom.memory.Register(b, rights)
}

// An RC is a reliable queue pair. Through a sleep it keeps its number, its work
// and its place in the sequence, while its retries go on as on a dead link.
type RC struct {
	object   life.Object
	device   *Device
	context  hca.Connection
	released func(error)
}

// RCConfig describes a reliable queue pair.
type RCConfig struct {
	Port   uint8
	Rights rc.Rights
	// Config has all but the Wire and the Memory, which are the domain's.
	rc.Config
	// Released, if set, is told why the queue pair has gone, once nothing touches
	// its buffers. It runs within the teardown, and must not wait for a client.
	Released func(cause error)
}

// CreateRC creates a reliable queue pair in the Init state.
func (dom *Domain) CreateRC(cfg RCConfig) (*RC, error) {
	if err := dom.object.Enter(); err != nil {
		return nil, err
	}
	defer dom.object.Leave()
	qp := &RC{device: dom.device, released: cfg.Released}
	cfg.Wire, cfg.Memory = &qp.context, &dom.memory
	qp.context.Port, qp.context.Transport = cfg.Port, rc.New(cfg.Config)
	if err := qp.context.Transport.Init(cfg.Rights); err != nil {
		return nil, err
	}
	if err := dom.device.addRC(&qp.context); err != nil {
		return nil, err
	}
	name := fmt.Sprintf("reliable queue pair %d on port %d", qp.Number(), cfg.Port)
	if err := dom.object.Adopt(&qp.object, life.Spec{Name: name, Release: qp.release}); err != nil {
		return nil, err
	}
	return qp, nil
}

func (d *Device) addRC(c *hca.Connection) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.connections) >= maxRC {
		return fmt.Errorf("%w: %s has %d reliable queue pairs already", rc.ErrFull, d.name, maxRC)
	}
	if d.connections == nil {
		// Peers may remember the numbers that the adapter gave out before it was last removed.
		d.connections, d.lastRC = map[ib.QPN]*hca.Connection{}, firstRC+rand.N(ib.MulticastQPN-firstRC)
	}
	for c.Number == 0 || d.connections[c.Number] != nil {
		if d.lastRC++; d.lastRC == ib.MulticastQPN {
			d.lastRC = firstRC
		}
		c.Number = d.lastRC
	}
	if d.adapter != nil {
		if err := d.adapter.Load(c); err != nil {
			return err
		}
	}
	d.connections[c.Number] = c
	return nil
}

func (qp *RC) release() {
	qp.context.Transport.Close()
	d := qp.device
	d.mu.Lock()
	delete(d.connections, qp.Number())
	if d.adapter != nil {
		d.adapter.Unload(&qp.context)
	}
	d.mu.Unlock()
	if qp.released != nil {
		qp.released(qp.object.Cause())
	}
}

// Number returns the queue pair's number.
func (qp *RC) Number() ib.QPN { return qp.context.Number }

// Object lets a layer that is built on the queue pair pass its gate.
func (qp *RC) Object() *life.Object { return &qp.object }

func (qp *RC) call(do func(*rc.QP) error) error {
	if err := qp.object.Enter(); err != nil {
		return err
	}
	defer qp.object.Leave()
	return do(qp.context.Transport)
}

// Connect takes the queue pair from Init to the state in which it can send.
func (qp *RC) Connect(peer mad.Address, in rc.Inbound, out rc.Outbound) error {
	return qp.call(func(t *rc.QP) error {
		if !peer.LID.IsUnicast() {
			return fmt.Errorf("%w: LID %v cannot be a connection's peer", rc.ErrInvalid, peer.LID)
		}
		if err := t.ReadyToReceive(in); err != nil {
			return err
		}
		qp.context.SetPeer(peer)
		return t.ReadyToSend(out)
	})
}

// Post is [rc.QP.Post].
func (qp *RC) Post(w *fabric.Work, r rc.Request) error {
	return qp.call(func(t *rc.QP) error { return t.Post(w, r) })
}

// PostReceive is [rc.QP.PostReceive].
func (qp *RC) PostReceive(r rc.Receive) error {
	return qp.call(func(t *rc.QP) error { return t.PostReceive(r) })
}

// Poll is [rc.QP.Poll]. A queue pair that has been released has nothing.
func (qp *RC) Poll() (rc.Completion, bool) { return qp.context.Transport.Poll() }

// Err returns why the queue pair is in the Error state, or nil.
func (qp *RC) Err() error {
	_, err := qp.context.Transport.State()
	return err
}

// Counters is [rc.QP.Counters].
func (qp *RC) Counters() rc.Counters { return qp.context.Transport.Counters() }

// Close destroys the queue pair.
func (qp *RC) Close() { qp.object.Close(mad.ErrClosed) }
