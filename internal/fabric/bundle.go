package fabric

import (
	"cmp"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
)

// A Bundle travels as a [train]. Its packets are built only where that stops short of an
// adapter that takes them all at once, so on a sound path its payload is not copied.
type Bundle struct {
	packet.Bundle
	// Loan is the memory that the payload is in.
	Loan Loan

	from *port
}

// A Loan is memory that does not change until it is released.
type Loan interface{ Release() }

// A BundleDriver is a [Driver] that can take a bundle.
type BundleDriver interface {
	// ReceiveBundle is called as Receive is. If it reports false it has done nothing,
	// and each packet is then given to Receive.
	ReceiveBundle(w *Work, a Arrival, b *Bundle) bool
}

// SendBundle is Send for a bundle whose headers are in one of w's buffers. It takes the loan over.
func (a *Attachment) SendBundle(w *Work, number uint8, b Bundle) error {
	if a.ended.Load() {
		b.Loan.Release()
		return ErrNoPower
	}
	b.from = &a.node.ports[number]
	w.bundles.Push(b)
	w.Next((*Work).carryBundle)
	return nil
}

func (w *Work) carryBundle() {
	b := &w.bundle // on the stack it would escape
	*b, _ = w.bundles.Pop()
	w.now = time.Time{}
	w.carrying = b.Headers
	var t train
	var driver BundleDriver
	var arrival Arrival
	if t.formOfBundle(b) {
		driver, arrival = t.arrive(b)
	}
	flight := w.flight
	whole := driver != nil && driver.ReceiveBundle(w, arrival, b)
	flight.setClear(whole)
	if !whole {
		buf := w.Buffer()
		for pkt := range b.Packets(&buf) {
			w.flight = flight
			if driver == nil {
				w.carry(b.from, &t, pkt)
			} else {
				w.carrying = pkt
				w.deliver(cmp.Or(t.entering, b.from), pkt)
			}
		}
		w.recycle(buf)
	}
	w.recycle(b.Headers)
	b.Loan.Release()
	*b = Bundle{}
}

// formOfBundle moves a bundle as far as it goes, and reports false if it cannot be a train.
func (t *train) formOfBundle(b *Bundle) bool {
	if !mayFormTrain(b.from, b.Headers) {
		return false
	}
	t.packets = b.Len()
	t.words = uint64(b.Size()/4 + t.packets) // each has an ICRC
	t.longestPayload = b.MTU
	t.dlid = b.Headers.DLID()
	t.pkey = b.Headers.PKey()
	t.move(b.from)
	return true
}

// arrive takes a bundle into the adapter that it has got to, which may be its sender. It returns nil,
// and has done nothing, unless the port admits it and the driver takes bundles.
func (t *train) arrive(b *Bundle) (BundleDriver, Arrival) {
	in := cmp.Or(t.entering, b.from)
	n := in.node
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.sw != nil || n.attached == nil || n.power == off || in.info.State != ib.PortActive || !in.answersTo(t.dlid) {
		return nil, Arrival{}
	}
	driver, takesBundles := n.attached.driver.(BundleDriver)
	arrival, inPartition := in.arrivalOf(b.Headers)
	if !takesBundles || !inPartition || t.entering != nil && !t.mayEnter(in) {
		return nil, Arrival{}
	}
	if t.entering != nil {
		t.cross(in, inward)
	}
	return driver, arrival
}
