package rc

import (
	"cmp"
	"errors"
	"time"

	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
)

const (
	// window is how many packets may wait for acknowledgement.
	window = transport.Burst
	// wideWindow is that while packets are on a slow or long cable, which it takes more to keep busy.
	wideWindow = 1 << 14
	// clearWindow is how many bundles may wait while they are taken whole: one is fetched while another is stored.
	clearWindow = 2
)

// A requester is the half of a queue pair that sends requests. Its sequence
// numbers do not wrap: packets carry their low 24 bits.
//
//	acked <= next <= fresh <= end
type requester struct {
	cursor   int   // the request that next is in
	numbered int   // how many requests have their sequence numbers
	acked    int64 // the oldest that has no response yet
	next     int64 // the one to send
	fresh    int64 // the first that was never sent
	end      int64 // the first that no request has
	asked    int64 // follows the latest that asked for a response
	rdAtomic uint8 // reads and atomics that are under way

	// These are zeroed by progress. Gaps are counted apart from timeouts, or the
	// first word from a peer that is back just in time could end the connection.
	timeouts, gaps, rnrRetries uint8
	impliedNAK                 bool // a gap in the responses has been answered
	overdue                    bool // a whole timeout has passed, counted or not

	rnrWait    bool // after an RNR NAK, until due
	progressAt time.Time
	due        time.Time
	earlyDue   time.Time
	earlyPause time.Duration // before earlyDue
	// firesSoon says that the timer is set for no more than EarlyRetry ahead, and
	// startsThen that the wait for a response is to begin when it fires.
	firesSoon, startsThen bool
}

// Send implements [transport.Transport].
func (t *Transport) Send(w *fabric.Work) {
	o := &t.out
	for budget := transport.Burst; budget > 0 && !o.rnrWait; budget -= t.header.Packets() {
		room := t.roomInWindow()
		if room <= 0 {
			return
		}
		r := t.SendQueue.Request(w, o.cursor)
		if r == nil {
			return
		}
		if o.cursor == o.numbered {
			r.First = o.end
			r.End = o.end + int64(t.packetsIn(r.Length))
			o.end = r.End
			o.numbered++
		}
		if !t.sendNext(w, r, room) {
			return
		}
		o.fresh = max(o.fresh, o.next)
		if o.next == r.End {
			o.cursor++
		}
		if o.due.IsZero() && t.awaitsResponse() {
			t.startTimeoutSoon(w)
		}
	}
}

// roomInWindow keeps the window narrow for a peer that does not answer, or its tries would take too long.
func (t *Transport) roomInWindow() int {
	o, flight := &t.out, t.QP.Flight()
	waiting := int(o.next - o.acked)
	switch {
	case o.overdue:
	case waiting >= window && flight.Parked() > 0:
		return wideWindow - waiting
	case flight.IsClear():
		return clearWindow*t.bundleSize(flight) - waiting
	}
	return window - waiting
}

// sendNext sends the packets of r that are next, at most so many, and reports false if they must wait.
func (t *Transport) sendNext(w *fabric.Work, r *transport.Request, most int) bool {
	o, h := &t.out, &t.header
	sent := int(o.next - r.First)
	offset := sent * t.Params.MTU
	if r.Header.Op.IsRdAtomic() {
		return t.sendRdAtomic(w, r, offset)
	}
	packets := t.bundled(w, sent, min(most, int(r.End-o.next)))
	end := o.next + int64(packets)
	n := r.Segment(h, offset, packets*t.Params.MTU)
	h.More = uint8(packets - 1)
	h.PSN = uint32(o.next) & psnMask
	h.AckRequest = end == r.End && t.needsACK(r) || (end-1)&^(packet.AckEvery-1) >= o.next
	if !t.SendQueue.SendPacket(w, o.cursor, h, offset, n) {
		return false
	}
	o.next = end
	if h.AckRequest {
		o.asked = end
	}
	return true
}

// sendRdAtomic asks for an atomic operation, or for all of a read that has yet to come.
func (t *Transport) sendRdAtomic(w *fabric.Work, r *transport.Request, offset int) bool {
	o, h := &t.out, &t.header
	// Hardware keeps the limit as a power of two, so it takes 0 for 1.
	if o.rdAtomic >= max(t.Params.MaxRdAtomic, 1) || r.End-o.acked > psnReach {
		return false
	}
	*h = r.Header
	h.PSN = uint32(o.next) & psnMask
	h.AckRequest = true
	h.Address += uint64(offset)
	h.Length -= uint32(offset)
	t.QP.Transmit(w, h)
	o.next = r.End
	o.asked = r.End
	o.rdAtomic++
	return true
}

// rewind goes back to the oldest packet that has no response.
func (t *Transport) rewind() {
	o := &t.out
	o.next = o.acked
	o.cursor = 0
	o.rdAtomic = 0
	t.Counters.Resends++
}

// retry rewinds, if a count of retries allows it. A try that only met a slow receiver is not counted.
// lateness, unless nil, is why a timeout has passed. It also explains why the peer has seen duplicates.
func (t *Transport) retry(w *fabric.Work, count *uint8, lateness error) {
	drop, refusal := t.QP.Flight().TakeCauses()
	cause := cmp.Or(drop, lateness)
	if sequence, ok := errors.AsType[*sequenceError](refusal); ok && cause == nil {
		cause = sequence
	}
	if isFree := errors.Is(cause, transport.ErrStagingFull); isFree || *count < t.Params.RetryCount {
		if !isFree {
			*count++
		}
		t.rewind()
		t.startTimeout(w.Now())
		return
	}
	tries := int(*count) + 1
	t.failAt(w, t.out.acked, wc.RetryExcErr.Errorf("after %d tries: %w", tries, cmp.Or(cause, errNoKnownCause)))
}

var errNoKnownCause = errors.New("the cause is not known")

// failAt blames the request that has a sequence number.
func (t *Transport) failAt(w *fabric.Work, psn int64, cause error) {
	i := 0
	for i+1 < t.out.numbered && psn >= t.SendQueue.Request(w, i).End {
		i++
	}
	t.SendQueue.FailRequest(i, cause)
}
