package uverbs

import (
	"github.com/ibex-fabric/ibex/internal/attach/seccomp"
)

// Two commands come with every message, and so have a path of their own. It is
// shorter, and lets the threads of one context run at once.

// doorbell is a header and struct ib_uverbs_post_send, with no request: those are in the ring.
type doorbell struct {
	header
	_        uint64
	qp       uint32
	requests uint32
	_        [2]uint32
}

// arming is a header and struct ib_uverbs_req_notify_cq.
type arming struct {
	_                 header
	cq, solicitedOnly uint32
}

// Ring knows the two commands for its own by the handle, which no other file has.
func (f *file) Ring(c *seccomp.Call) (result int, handled bool, err error) {
	size := c.Arg(2)
	if size != uint64(sizeOf[doorbell]()) && size != uint64(sizeOf[arming]()) {
		return 0, false, nil
	}
	data := c.Scratch()[:size]
	if c.ReadAt(data, c.Arg(1)) != nil {
		return 0, false, nil
	}
	handled, err = f.ring(c, data)
	return len(data), handled, err
}

func (f *file) ring(c caller, data []byte) (handled bool, err error) {
	h := decode[header](data)
	if 4*int(h.inWords) != len(data) {
		return false, nil
	}
	f.commands.RLock()
	defer f.commands.RUnlock()
	switch {
	case h.command == cmdPostSend && len(data) == sizeOf[doorbell]():
		bell := decode[doorbell](data)
		if q, ok := f.objects[bell.qp].(*queuePair); ok && bell.requests == 0 {
			return true, f.refuse(c, verbNames[cmdPostSend], q.Number(), f.postSend(c, q))
		}
	case h.command == cmdReqNotifyCQ && len(data) == sizeOf[arming]():
		request := decode[arming](data)
		if cq, ok := f.objects[request.cq].(*completionQueue); ok {
			cq.armedAt.Store(c.Interruptions())
			return true, f.refuse(c, verbNames[cmdReqNotifyCQ], 0, f.reqNotify(cq, request.solicitedOnly != 0))
		}
	}
	return false, nil
}

// postSend rings the doorbell. If that has been told to fail, it takes back the requests
// that the provider has put in the ring already, or they would go with the next.
func (f *file) postSend(c caller, q *queuePair) error {
	err := f.countCall(cmdPostSend)
	switch {
	case err != nil:
		q.HoldSendQueue(func() { q.sends.index(ringProducer).Store(q.sends.position) })
		return err
	case f.checker != nil:
		return ringChecked(c, q)
	}
	return q.ring(c)
}

// ring never skips the doorbell of a post that the provider has refused, which may need a record.
func (q *queuePair) ring(c caller) error {
	if q.sends.noteDoorbell() {
		pause, skipped := q.SkipDoorbell()
		if pause != nil {
			c.Then(pause)
		}
		if skipped {
			return nil
		}
	}
	turn, err := q.Doorbell()
	if turn != nil {
		c.Then(turn)
	}
	return err
}

func (f *file) reqNotify(cq *completionQueue, solicitedOnly bool) error {
	if err := f.countCall(cmdReqNotifyCQ); err != nil {
		return err
	}
	return cq.ReqNotify(solicitedOnly)
}
