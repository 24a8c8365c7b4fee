package rc

import (
	"time"

	"github.com/ibex-fabric/ibex/internal/fabric"
)

const (
	noRNRLimit = 7
	// minEarlyTries is how many fit in one timeout when their intervals have stopped growing.
	minEarlyTries = 8
)

func (o *Outbound) timeout() time.Duration { return 4096 << o.Timeout }

// rnrDelay decodes an RNR timer. From 20 µs the delays double at every second
// code, with the odd codes halfway between, and 0 stands for the one after 31.
func rnrDelay(code uint8) time.Duration {
	switch code {
	case 0:
		code = 32
	case 1:
		return 10 * time.Microsecond
	}
	return time.Duration(2+code&1) * 5 * time.Microsecond << (code / 2)
}

// startTimeout begins the wait for a response anew.
func (q *QP) startTimeout(now time.Time) {
	if o := &q.out; o.Timeout != 0 {
		o.due = now.Add(o.timeout())
		q.planEarly(now)
	}
}

func (q *QP) planEarly(now time.Time) {
	o := &q.out
	if o.earlyDue = o.due; o.Early != 0 {
		o.pause = max(o.Early, min(o.pause, o.timeout()/minEarlyTries))
		if early := now.Add(o.pause); early.Before(o.due) {
			o.earlyDue = early
		}
	}
	q.arm(o.earlyDue, now)
}

// rest waits as an RNR NAK says, if the count of such retries allows it.
func (q *QP) rest(now time.Time, code uint8) {
	o := &q.out
	switch {
	case o.resting:
		return
	case o.RNRRetries == noRNRLimit:
	case o.rnrRetries == o.RNRRetries:
		q.failAt(o.acked, ErrNotReady)
		return
	default:
		o.rnrRetries++
	}
	q.rewind()
	o.resting, o.timeouts, o.gaps, o.due = true, 0, 0, now.Add(rnrDelay(code))
	o.earlyDue = o.due
	q.arm(o.earlyDue, now)
}

// arm only ever moves the timer to an earlier time, so that most packets never touch it.
func (q *QP) arm(at, now time.Time) {
	if !q.armed.IsZero() && !at.Before(q.armed) {
		return
	}
	if q.armed = at; q.timer == nil {
		q.timer = time.AfterFunc(at.Sub(now), q.onTimer)
	} else {
		q.timer.Reset(at.Sub(now))
	}
}

// onTimer carries what it sends inside the gate, so that Close joins its goroutine.
func (q *QP) onTimer() {
	if !q.gate.Enter() {
		return
	}
	defer q.gate.Leave()
	w := fabric.NewWork()
	defer w.Run()
	q.react(w, func() {
		q.armed = time.Time{}
		if !q.out.due.IsZero() {
			q.expire(w.Now())
		}
		q.pump(w)
	})
}

func (q *QP) expire(now time.Time) {
	switch o := &q.out; {
	case now.Before(o.earlyDue):
		q.arm(o.earlyDue, now)
	case o.resting:
		o.resting, o.due = false, time.Time{}
	case o.carrier.Travelling():
		// Nothing has been lost: a busy machine is keeping the packets' goroutine waiting.
		o.pause *= 2
		q.startTimeout(now)
	case now.Before(o.due):
		o.pause *= 2
		q.rewind()
		q.planEarly(now)
	default:
		q.counters.Timeouts++
		q.retry(now, &o.timeouts)
	}
}
