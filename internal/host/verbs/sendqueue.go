package verbs

import (
	"errors"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/fifo"
	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
	"github.com/ibex-fabric/ibex/internal/why"
)

// A sendQueue is the requests that have not completed. It implements [transport.SendQueue],
// which sees those after the acknowledged ones. The queue pair's lock is held throughout.
//
//	acknowledged <= begun <= requests.Len()
type sendQueue struct {
	qp           *QP
	requests     fifo.Queue[*request]
	acknowledged int // they complete when their jobs are done
	begun        int
	unsignaled   int      // have completed, and still keep their slots
	culprit      *request // has failed the queue
	draining     bool
	serial       uint64
	spare        *request // saves the pool a call each way, for one request at a time

	jobs    int
	fetched fetched
	staged  staged
	streak  streak
	pacing
}

func (s *sendQueue) slots() int { return s.requests.Len() + s.unsignaled }

// hasSignaled reports whether any request will have a completion, even if it succeeds.
func (s *sendQueue) hasSignaled() bool {
	for i := range s.requests.Len() {
		if !(*s.requests.At(i)).Unsignaled {
			return true
		}
	}
	return false
}

func (s *sendQueue) add(r *request) {
	s.serial++
	r.serial = s.serial
	s.requests.Push(r)
}

// at returns a request by the transport's index.
func (s *sendQueue) at(i int) *request { return *s.requests.At(s.acknowledged + i) }

func (s *sendQueue) isRunning() bool { return s.qp.attr.State == RTS || s.qp.attr.State == SQD }

func (s *sendQueue) advance(w *fabric.Work) {
	previous := w.CountIn(s.flight())
	if s.streak.posts == minStreak || s.qp.pullsLater.Load() {
		s.refill()
	}
	s.settle(w)
	if s.isRunning() && s.requests.Len() > s.acknowledged && s.send(w) {
		s.settle(w)
	}
	w.CountIn(previous)
	if s.draining && s.begun == 0 && s.isRunning() {
		s.draining = false
		if s.qp.attr.EnSQDAsyncNotify {
			s.qp.emitLocked(SQDrained, nil)
		}
	}
}

// settle completes what it can, and deals with the requests at the front that need no transport.
func (s *sendQueue) settle(w *fabric.Work) {
	for s.retire(); s.isRunning() && s.acknowledged == 0 && s.requests.Len() > 0; s.retire() {
		r := s.at(0)
		switch {
		case s.begun == 0 && s.qp.attr.State == SQD:
			return
		case r.err != nil:
			s.fail(r, r.err)
		case r.isLocal():
			s.executeLocal(w, r)
		default:
			return
		}
	}
}

// executeLocal binds or invalidates. Either can give memory back, so it completes after earlier copies.
func (s *sendQueue) executeLocal(w *fabric.Work, r *request) {
	q := s.qp
	if r.wr.Opcode == BindMW {
		r.err = q.bind(&r.wr.Bind)
	} else if err := q.invalidate(r.wr.Immediate); err != nil {
		r.err = wc.MWBindErr.Errorf("%w", err)
	}
	if r.err != nil {
		return
	}
	s.begun++
	s.acknowledged++
	if q.context.engine != nil {
		r.jobs++
		q.afterJobsLocked(w, false, func() { r.jobs-- })
	}
}

// retire completes the acknowledged requests that wait for nothing.
func (s *sendQueue) retire() {
	for s.acknowledged > 0 {
		switch r := *s.requests.Front(); {
		case r.jobs > 0, s.fetched.isPending() && s.fetched.serial == r.serial: // the latter for a retry that is not needed
			return
		case r.err != nil:
			s.fail(r, r.err)
			return
		}
		s.completeOldest(nil)
	}
}

func (s *sendQueue) completeOldest(cause error) {
	q := s.qp
	r, _ := s.requests.Pop()
	s.acknowledged = max(0, s.acknowledged-1)
	s.begun = max(0, s.begun-1)
	s.unsignaled++
	if r == s.culprit {
		s.culprit = nil
	}
	if cause != nil && r.posted != nil {
		q.context.check.end(r.posted) // the memory of work that has failed is the client's again
	}
	if cause != nil || !r.Unsignaled {
		s.signal(r, cause)
	} else if r.posted != nil && q.delaysLocked() {
		q.delayLocked(&delayed{posted: r.posted})
	}
	s.free(r)
}

// signal frees the slots before it pushes, since a client may post as soon as it has polled.
func (s *sendQueue) signal(r *request, cause error) {
	q, slots := s.qp, s.unsignaled
	s.unsignaled = 0
	c := wc.Completion{ID: r.wr.ID, QP: q.number, Port: q.attr.Port, ByteLen: uint32(r.Length)}
	if q.init.Type.has(r.wr.Opcode) {
		c.Opcode = operations[r.wr.Opcode].completes
	}
	if r.wr.Flags&Inline == 0 {
		c.Bytes = r.wr.Bytes
	}
	q.setOutcomeLocked(&c, cause)
	if q.delaysLocked() {
		q.delayLocked(&delayed{cq: q.init.SendCQ, completion: c, slots: slots, posted: r.posted})
		return
	}
	s.release(slots)
	q.pushLocked(q.init.SendCQ, &c)
}

func (s *sendQueue) release(slots int) {
	if queue := s.qp.init.SendQueue; queue != nil && slots > 0 {
		queue.Release(slots)
	}
}

// fail blames a request. Only RC's errors stop the receives too.
func (s *sendQueue) fail(r *request, cause error) {
	q := s.qp
	if !s.isRunning() {
		return
	}
	r.err = cause
	s.culprit = r
	if q.init.Type == RC {
		q.failLocked(cause)
		return
	}
	q.attr.State = SQE
	q.failure.Store(new(cause))
	q.news = true
}

// Request implements [transport.SendQueue].
func (s *sendQueue) Request(w *fabric.Work, i int) *transport.Request {
	position := s.acknowledged + i
	if position >= s.requests.Len() {
		return nil
	}
	r := s.at(i)
	if position < s.begun {
		return &r.Request
	}
	if s.qp.attr.State != RTS || r.err != nil || r.isLocal() || s.isFenced(r) || !s.mayBegin(w) {
		return nil
	}
	// As on hardware, the memory of a read is looked at only when the response comes.
	if !r.isRdAtomic() {
		r.err = r.resolve(s.qp, 0)
	}
	if r.err != nil {
		return nil
	}
	s.begun++
	return &r.Request
}

// isFenced reports whether the next request to begin must wait for a read or an atomic to complete.
func (s *sendQueue) isFenced(r *request) bool {
	for i := 0; r.wr.Flags&Fence != 0 && i < s.begun; i++ {
		if (*s.requests.At(i)).isRdAtomic() {
			return true
		}
	}
	return false
}

// SendPacket implements [transport.SendQueue].
func (s *sendQueue) SendPacket(w *fabric.Work, i int, h *packet.Header, offset, n int) bool {
	q, r := s.qp, s.at(i)
	if r.err != nil {
		return false
	}
	var to destination
	if q.service == packet.ServiceUD {
		q.closeLinkLocked() // each datagram has its own addresses
		to = q.addressDatagramLocked(h, &r.to)
		to.loopBack = h.ToQP == ib.MulticastQPN
	} else {
		to = q.peerLocked(h)
	}
	var refused error
	sent, err := q.loadLocked(w, &s.fetched, r.serial, &r.local, offset, n, func(payload []byte, in *chunk) {
		refused = q.transmitLocked(w, h, to, payload, in)
	})
	switch {
	case err != nil:
		r.err = wc.LocProtErr.Errorf("%w", err)
	case refused != nil && !errors.Is(refused, ErrAsleep): // then it is lost, as on a dead link
		r.err = wc.LocLenErr.Errorf("%w", refused)
	case refused != nil && q.rc == nil && q.context.isProgram():
		q.reportLocked(why.Drop, q.lostPacket(), refused)
	}
	return sent && r.err == nil
}

// StoreResponse implements [transport.SendQueue].
func (s *sendQueue) StoreResponse(w *fabric.Work, offset int, payload []byte) error {
	q, r := s.qp, s.at(0)
	if q.context.engine.isFull() {
		return transport.ErrStagingFull
	}
	if offset == 0 {
		if err := r.resolve(q, LocalWrite); err != nil {
			return err
		}
	}
	next, err := q.storeLocked(&s.staged, &r.local, offset, payload, offset+len(payload) == r.Length)
	if next != nil {
		next.task = responseStore{next}
		next.request = r
		err = q.submitLocked(w, &next.job)
	}
	if err != nil {
		return wc.LocProtErr.Errorf("%w", err)
	}
	if next != nil {
		r.jobs++
	}
	return nil
}

// A responseStore stores a part of what a read or an atomic has brought.
type responseStore struct{ *store }

func (s responseStore) done(_ *fabric.Work, err error) {
	r := s.request
	r.jobs--
	if err != nil && r.err == nil {
		r.err = wc.LocProtErr.Errorf("%w", err)
	}
}

// Acknowledge implements [transport.SendQueue].
func (s *sendQueue) Acknowledge() { s.acknowledged++ }

// FailRequest implements [transport.SendQueue].
func (s *sendQueue) FailRequest(i int, cause error) { s.fail(s.at(i), cause) }
