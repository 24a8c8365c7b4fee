package verbs

import "github.com/ibex-fabric/ibex/internal/fabric/packet"

// Doorbell takes the requests that are in the client's [SendQueue], and sends what needs no copy from a Memory.
// The rest is the turn, which is nil if the poster need not wait. Before RTS it fails, and the requests are dropped.
func (q *QP) Doorbell() (*Turn, error) {
	t := new(Turn)
	t.init(q.context.spareCPU())
	w := t.newWork()
	var inStreak, isLong bool
	err := q.call(func() error {
		s := &q.sendQueue
		if q.attr.State < RTS {
			s.reset()
			return q.notReadyToSendLocked()
		}
		wasEmpty := s.slots() == 0
		bringsNothing := q.pullsLater.Load() || s.slots() == q.init.Cap.MaxSendWR
		s.pull()
		s.countPost(wasEmpty)
		if bringsNothing {
			q.reportIfCloggedLocked()
		}
		if q.service == packet.ServiceUD {
			t.others = s.flight().Held()
		}
		q.advanceLocked(w)
		t.flight = s.flight()
		inStreak, isLong = s.isInStreak(), s.streak.isLong
		return nil
	})
	w.Run()
	switch {
	case inStreak && isLong:
		q.context.engine.enlist(t)
	case inStreak:
		t.Stop()
		t = nil
	}
	return t, err
}

// pull takes what the client's queue has.
func (s *sendQueue) pull() {
	s.pullWhile(func(queue SendQueue) bool { return queue != nil })
}

// pullRung leaves the requests whose doorbell has yet to come, as that may be made to fail.
func (s *sendQueue) pullRung() { s.pullWhile(SendQueue.IsRung) }

// pullWhile stops also when there is no request, or no room. One that is wrong in itself fails in its turn.
func (s *sendQueue) pullWhile(wanted func(SendQueue) bool) {
	q := s.qp
	for wanted(q.init.SendQueue) && s.slots() < q.init.Cap.MaxSendWR {
		r := s.newRequest()
		r.wr.Bytes = r.inline
		if !q.init.SendQueue.Next(&r.wr) {
			s.free(r)
			return
		}
		r.inline = r.wr.Bytes
		r.wr.Flags |= Inline
		r.err = r.prepare(q)
		s.add(r)
	}
}
