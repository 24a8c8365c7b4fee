package verbs

import (
	"fmt"

	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
)

// PostSend adds a request to the send queue. Its packets travel when w runs. In SQE
// and Error it is flushed. One that is wrong in itself is refused, and changes nothing.
func (q *QP) PostSend(w *fabric.Work, wr *SendWR) error {
	return q.call(func() error {
		s := &q.sendQueue
		switch {
		case q.init.SendQueue != nil:
			return fmt.Errorf("%w: requests are taken from the client's own queue", ErrInvalid)
		case q.attr.State < RTS:
			return q.notReadyToSendLocked()
		case s.slots() >= q.init.Cap.MaxSendWR:
			return fmt.Errorf("%w: the send queue has no free slot, and %d are kept by unsignaled requests", ErrNoMemory, s.unsignaled)
		}
		r := s.newRequest()
		room := r.wr.SGEs
		r.wr = *wr
		r.wr.SGEs = append(room, wr.SGEs...) //nolint:gocritic // it is the request's own slice, kept across the copy
		if err := r.prepare(q); err != nil {
			s.free(r)
			return fmt.Errorf("%w: %w", ErrInvalid, wc.ReasonOf(err))
		}
		if wr.Flags&Inline != 0 && len(wr.SGEs) == 0 {
			r.inline = append(r.inline, wr.Bytes...)
			r.wr.Bytes = r.inline
		}
		s.add(r)
		q.advanceLocked(w)
		return nil
	})
}

func (q *QP) notReadyToSendLocked() error {
	return fmt.Errorf("%w: a queue pair in %v cannot send", ErrInvalid, q.attr.State)
}

// PostRecv adds a receive. In the Error state it is flushed.
func (q *QP) PostRecv(wr *RecvWR) error {
	return q.call(func() error {
		if q.attr.State == Reset || q.init.SRQ != nil {
			return fmt.Errorf("%w: a queue pair in RESET, or with an SRQ, takes no receives", ErrInvalid)
		}
		room := q.init.Cap.MaxRecvWR
		if q.receiver.hasReceive {
			room--
		}
		err := postTo(q.init.ReceiveQueue, wr, room, q.init.Cap.MaxRecvSGE)
		if q.attr.State == Error {
			q.flushLocked()
		}
		return err
	})
}
