package verbs

import (
	"fmt"
	"slices"

	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
	"github.com/ibex-fabric/ibex/mad"
)

// A receiver carries out what arrives for a queue pair. It implements [transport.Receiver].
// The queue pair's lock is held throughout.
type receiver struct {
	qp *QP

	// The packet that has arrived. On the stack its header would escape.
	header packet.Header
	sender *sender // nil unless it is UD
	lent   *chunk  // that its payload is in, if it is a bundle

	// receive has been taken from its queue. If a message is abandoned, it serves the next.
	receive    RecvWR
	hasReceive bool

	// The message that has begun and not ended.
	target buffer
	done   int
	staged staged

	// The peer's read that is being answered.
	source       buffer
	sourceSerial uint64
	fetched      fetched
	carrying     bool               // as for [pacing]
	onCarried    func(*fabric.Work) // kept, as making it allocates

	jobs        int
	storeErr    error // of the first job that failed: later ones are not done
	storeFailed bool  // a message has ended with that error
	reported    bool  // a receive has completed with the error that fails the queue pair
	toldLastWQE bool
}

// take makes sure of a receive, and reports false if none is posted.
func (r *receiver) take() bool {
	if r.hasReceive {
		return true
	}
	r.receive = RecvWR{SGEs: r.receive.SGEs[:0]}
	if srq := r.qp.init.SRQ; srq != nil {
		r.hasReceive = srq.take(&r.receive)
	} else {
		r.hasReceive = r.qp.init.ReceiveQueue.Next(&r.receive)
	}
	return r.hasReceive
}

// abandon forgets the message that has begun.
func (r *receiver) abandon() {
	r.staged.release()
	r.target.reset()
	r.done = 0
}

// Receive implements [transport.Receiver].
func (r *receiver) Receive(w *fabric.Work, h *packet.Header, payload []byte) (pending bool, err error) {
	if r.qp.context.engine.isFull() {
		r.awaitRoom(w)
		return false, transport.ErrStagingFull
	}
	if h.Op.IsFirst() {
		r.abandon()
	}
	if (h.Op.IsSend() || h.Op.HasImmediate()) && !r.take() {
		r.qp.counters.OutOfBuffer++
		r.qp.countLocked(transport.OutOfBuffer)
		return false, transport.ErrNoReceive
	}
	if h.Op.IsSend() {
		payload, err = r.checkSend(w, h, payload)
	} else {
		err = r.checkWrite(w, h, len(payload))
	}
	if err != nil {
		return false, err
	}
	return r.store(w, h, payload)
}

// checkSend returns what is to be stored, which for a datagram may begin with its GRH.
func (r *receiver) checkSend(w *fabric.Work, h *packet.Header, payload []byte) ([]byte, error) {
	q := r.qp
	if h.Op.IsFirst() {
		pd := q.pd
		if q.init.SRQ != nil {
			pd = q.init.SRQ.pd
		}
		if err := r.target.setLocal(q, pd, r.receive.Bytes, r.receive.SGEs, LocalWrite); err != nil {
			return nil, r.failReceive(w, wc.LocProtErr, wc.RemOpErr, err)
		}
		if check := q.context.check; check != nil {
			check.checkOverlap(r, pd)
		}
	}
	switch {
	case q.service != packet.ServiceUD || r.receive.Bytes != nil:
	case r.sender.grh != nil:
		payload = slices.Concat(r.sender.grh, payload)
	default:
		r.done = packet.GRHSize
	}
	if len(payload) > r.target.length-r.done {
		q.counters.TooLong++
		reason := &LengthError{r.done + len(payload), r.target.length, h.Op.IsLast(), q.service == packet.ServiceUD && r.receive.Bytes == nil}
		if q.rc == nil && q.init.SRQ == nil {
			return nil, reason // the message is dropped, and the receive serves the next
		}
		return nil, r.failReceive(w, wc.LocLenErr, wc.RemInvReqErr, reason)
	}
	if h.Op.Invalidates() {
		if err := q.invalidate(h.Immediate); err != nil {
			return nil, r.failReceive(w, wc.LocAccessErr, wc.RemAccessErr, fmt.Errorf("%w: %w", transport.ErrNoNAK, err))
		}
	}
	return payload, nil
}

func (r *receiver) checkWrite(w *fabric.Work, h *packet.Header, length int) error {
	if h.Op.IsFirst() {
		err := r.openRemote(&r.target, h, h.Length, RemoteWrite)
		if wc.StatusOf(err) == wc.RemAccessErr && h.Op.HasImmediate() && r.qp.rc != nil {
			return r.failReceive(w, wc.LocAccessErr, wc.RemAccessErr, wc.ReasonOf(err))
		}
		if err != nil {
			return err
		}
	}
	if left := r.target.length - r.done - length; left < 0 || h.Op.IsLast() != (left == 0) {
		return wc.RemInvReqErr.Errorf("the packets of a write do not add up to its %d bytes", r.target.length)
	}
	return nil
}

// store copies or stages a payload that has been checked, and ends the message with its last.
func (r *receiver) store(w *fabric.Work, h *packet.Header, payload []byte) (pending bool, err error) {
	q, last := r.qp, h.Op.IsLast()
	next, err := q.storeLocked(&r.staged, &r.target, r.done, payload, last)
	r.done += len(payload)
	if next != nil {
		next.task = requestStore{next}
		next.inbound = true
		err = q.submitLocked(w, &next.job)
	}
	switch {
	case err != nil && h.Op.IsSend():
		return false, r.failReceive(w, wc.LocProtErr, wc.RemOpErr, err)
	case err != nil:
		return false, wc.RemAccessErr.Errorf("%w", err)
	case !last:
		return false, nil
	}
	switch usesReceive := h.Op.IsSend() || h.Op.HasImmediate(); {
	case next != nil:
		r.endWith(next, h, usesReceive)
	case q.inline != nil:
		r.completeInline(h)
	case usesReceive:
		var c wc.Completion
		r.fillCompletion(&c, h)
		q.completeLocked(q.init.RecvCQ, &c, nil)
	}
	r.abandon()
	return next != nil, nil
}

// fillCompletion uses the receive up. h is the message's last packet, or nil after an error.
func (r *receiver) fillCompletion(c *wc.Completion, h *packet.Header) {
	*c = wc.Completion{}
	c.ID = r.receive.ID
	c.QP = r.qp.number
	c.Port = r.qp.attr.Port
	c.Opcode = wc.Recv
	c.Bytes = r.receive.Bytes
	r.receive.Bytes = nil
	r.hasReceive = false
	if h == nil {
		return
	}
	c.ByteLen = uint32(r.done)
	c.Solicited = h.Solicited
	c.Immediate = h.Immediate
	if h.Op.IsWrite() {
		c.Opcode = wc.RecvRDMAWithImm
	}
	if h.Op.HasImmediate() {
		c.Flags |= wc.WithImm
	}
	if h.Op.Invalidates() {
		c.Flags |= wc.WithInv
	}
	if q := r.qp; q.service != packet.ServiceUD {
		c.From = mad.Address{LID: q.attr.AH.LID, SL: q.attr.AH.SL, QP: q.attr.DestQPN, PKeyIndex: q.attr.PKeyIndex}
		return
	}
	c.From = r.sender.Address
	if r.sender.Global {
		c.Flags |= wc.GRH
	}
}

// failReceive completes the receive with an error, in its turn, and returns the error for the
// peer. RC fails once it has told the peer. UC and UD go on after a message that was too long
// for a receive of their SRQ.
func (r *receiver) failReceive(w *fabric.Work, local, remote wc.Status, reason error) error {
	q := r.qp
	cause := &wc.Error{Status: local, Reason: reason}
	var c wc.Completion
	r.fillCompletion(&c, nil)
	r.abandon()
	complete := func() { q.completeLocked(q.init.RecvCQ, &c, cause) }
	if r.jobs == 0 {
		complete()
	} else {
		q.afterJobsLocked(w, true, complete)
	}
	if q.rc != nil {
		r.reported = true
	} else if local != wc.LocLenErr {
		q.failLocked(cause)
	}
	return &wc.Error{Status: remote, Reason: reason}
}

// A LengthError says that a message was longer than the receive that it took.
type LengthError struct {
	AtLeast, Room int
	// Whole says that the message has ended, so that it has no more than AtLeast.
	Whole bool
	// GRH says that both counts include the room for one.
	GRH bool
}

func (e *LengthError) Error() string {
	more, grh := " or more", ""
	if e.Whole {
		more = ""
	}
	if e.GRH {
		grh = fmt.Sprintf(", of which the first %d are for the GRH", packet.GRHSize)
	}
	return fmt.Sprintf("the receive is too short by %d bytes%s: it has %d%s", e.AtLeast-e.Room, more, e.Room, grh)
}
