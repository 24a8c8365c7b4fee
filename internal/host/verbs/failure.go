package verbs

import "github.com/ibex-fabric/ibex/internal/host/verbs/wc"

// failLocked enters the Error state. The work is flushed once no copy is under way for it.
func (q *QP) failLocked(cause error) {
	if q.attr.State == Error {
		return
	}
	q.notePSNsLocked()
	q.attr.State = Error
	q.pullsLater.Store(false) // the flush pulls
	q.failure.Store(new(cause))
	q.transport, q.rc = nil, nil
	q.news = true
}

// flushCauseLocked is the cause of the work that a failure takes with it.
func (q *QP) flushCauseLocked() error {
	if q.Err() == nil {
		return wc.WRFlushErr.Errorf("an earlier message could not be stored")
	}
	return &wc.Error{Status: wc.WRFlushErr, Reason: wc.ReasonOf(q.Err())}
}

// flushLocked completes all work in the Error state, and the send queue's in SQE.
func (q *QP) flushLocked() {
	s, r := &q.sendQueue, &q.receiver
	if s.jobs > 0 || r.jobs > 0 && q.attr.State == Error {
		return // the last of them comes back here
	}
	s.flush()
	if q.attr.State == Error {
		r.flush()
	}
}

func (r *receiver) flush() {
	q := r.qp
	r.abandon()
	r.fetched.release()
	flushed := 0
	for ; flushed <= q.init.Cap.MaxRecvWR && (r.hasReceive || q.init.SRQ == nil && r.take()); flushed++ {
		var c wc.Completion
		r.fillCompletion(&c, nil)
		q.completeLocked(q.init.RecvCQ, &c, q.flushCauseLocked())
	}
	if q.init.SRQ != nil && !r.toldLastWQE {
		r.toldLastWQE = true
		q.emitLocked(QPLastWQEReached, nil)
	}
	if _, isOwn := q.init.ReceiveQueue.(*receiveList); !isOwn && q.init.SRQ == nil && !q.released {
		q.context.flusher.watch(q, flushed > 0)
	}
}

func (s *sendQueue) flush() {
	s.fetched.release()
	s.staged.release()
	s.draining = false
	s.pull()
	s.retire()
	for s.requests.Len() > 0 {
		cause := (*s.requests.Front()).err
		if *s.requests.Front() != s.culprit {
			cause = s.qp.flushCauseLocked()
		}
		s.completeOldest(cause)
	}
}

// resetLocked drops all work without a word, and the connection with it.
func (q *QP) resetLocked() {
	q.epoch++
	q.context.flusher.forget(q)
	q.sendQueue.reset()
	q.receiver.reset()
	q.attr = QPAttr{}
	q.transport, q.rc = nil, nil
	q.failure.Store(nil)
	q.blamed = nil
	q.established = false
	q.overrun = false
}

func (s *sendQueue) reset() {
	s.fetched.release()
	s.staged.release()
	s.qp.pullsLater.Store(false)
	if queue := s.qp.init.SendQueue; queue != nil && !s.qp.released {
		s.pull()
		queue.Release(s.slots())
	}
	*s = sendQueue{qp: s.qp, serial: s.serial}
}

func (r *receiver) reset() {
	q := r.qp
	r.abandon()
	r.fetched.release()
	if q.init.SRQ == nil && !q.released {
		for range q.init.Cap.MaxRecvWR {
			r.hasReceive = false
			if !r.take() {
				break
			}
		}
	}
	*r = receiver{qp: q}
}
