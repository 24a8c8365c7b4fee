package verbs

import (
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
)

// awaitRoom holds an RC requester until all that is staged now has been stored.
func (r *receiver) awaitRoom(w *fabric.Work) {
	if r.qp.rc != nil {
		r.qp.afterJobsLocked(w, true, func() { r.executed(0, wc.RemOpErr) })
	}
}

// noteStored is the end of a job that stores part of a message. Its error is told at the message's end.
func (r *receiver) noteStored(err error) {
	if r.storeErr == nil {
		r.storeErr = err
	}
}

// A messageEnd is what follows the store of a message's last bytes. The zero value is for any other bytes.
type messageEnd struct {
	isLast, isSend bool
	usesReceive    bool
	completion     wc.Completion
}

// endWith has the message end when the store of its last bytes is done. That cannot be
// before the caller lets go of the lock.
func (r *receiver) endWith(s *store, h *packet.Header, usesReceive bool) {
	s.end.isLast = true
	s.end.isSend = h.Op.IsSend()
	s.end.usesReceive = usesReceive
	if usesReceive {
		r.fillCompletion(&s.end.completion, h)
	}
}

// A requestStore stores a part of a SEND or an RDMA WRITE.
type requestStore struct{ *store }

func (s requestStore) done(_ *fabric.Work, err error) {
	q, r, end := s.qp, &s.qp.receiver, &s.end
	r.noteStored(err)
	if !end.isLast {
		return
	}
	local, remote := wc.LocAccessErr, wc.RemAccessErr
	if end.isSend {
		local, remote = wc.LocProtErr, wc.RemOpErr
	}
	var cause error
	switch {
	case r.storeErr == nil:
	case r.storeFailed || q.released:
		cause = q.flushCauseLocked()
	default:
		cause = &wc.Error{Status: local, Reason: r.storeErr}
		r.reported = end.usesReceive
	}
	if end.usesReceive {
		q.completeLocked(q.init.RecvCQ, &end.completion, cause)
	}
	r.executed(0, remote)
}

// executed tells the transport that a pending message has ended. If its memory failed, so does the queue pair.
func (r *receiver) executed(original uint64, remote wc.Status) {
	q := r.qp
	switch {
	case r.storeFailed || q.transport == nil:
	case r.storeErr == nil && q.rc != nil:
		q.rc.Executed(original, nil)
	case r.storeErr == nil:
	case q.rc != nil:
		q.rc.Executed(0, &wc.Error{Status: remote, Reason: r.storeErr})
	default:
		(*lockedQP)(q).Fail(&wc.Error{Status: remote, Reason: r.storeErr})
	}
	r.storeFailed = r.storeErr != nil
}
