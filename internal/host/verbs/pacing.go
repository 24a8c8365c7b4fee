package verbs

import (
	"time"

	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
)

const (
	// maxCarried is how many of a queue pair's requests begin on one work list. Without
	// a limit, a busy poster could keep another's goroutine carrying for ever.
	maxCarried = 64
	// maxHeld is how many bytes receivers may have staged before their sender stops.
	maxHeld = 1 << 20
	// maxStall is how long a sender waits for a receiver whose memory does not move.
	// After that, what it sends is lost or times out like anything else.
	maxStall = 5 * time.Second
	// maxDatagramStall is that for UD, whose other peers wait too.
	maxDatagramStall = 20 * time.Millisecond
)

// The states of a send queue's packets. While a work list has some, later ones must not overtake them.
const (
	notCarrying int32 = iota
	carrying
	// carryingWithMore has the work list come back for more when it has carried them.
	carryingWithMore
)

// pacing is what decides when a send queue may send, and on which goroutine.
type pacing struct {
	inFlight *fabric.Flight // made when first needed

	onCarried func(*fabric.Work) // kept, as making it allocates
	carrier   fabric.Ticket
	carried   int // the requests that began on it

	stalledSince time.Time
	releases     uint64 // of the flight, at that time
}

func (s *sendQueue) flight() *fabric.Flight {
	if s.inFlight == nil {
		s.inFlight = s.qp.newFlight()
	}
	return s.inFlight
}

// send gives the transport its turn, and reports whether it had one.
func (s *sendQueue) send(w *fabric.Work) bool {
	q := s.qp
	if q.sendState.Load() != notCarrying && q.askForMore() || s.flight().AwaitRoom(s) {
		return false
	}
	if s.isHeld(w, maxHeld) {
		q.wakeAtLocked(s.stalledSince.Add(s.maxStall()), w.Now())
		return false
	}
	w.CountIn(s.flight()) // it may just have been replaced
	q.transmitted = 0
	q.transport.Send(w)
	q.closeLinkLocked()
	if q.transmitted == 0 {
		return true
	}
	if q.transmitted < transport.Burst && s.begun == s.requests.Len() {
		q.sendState.Store(carrying) // only a post, a response, a job or the timer can give it more
	} else {
		q.sendState.Store(carryingWithMore)
	}
	if s.onCarried == nil {
		s.onCarried = q.onCarried
	}
	w.Next(s.onCarried)
	return true
}

// askForMore reports false if the packets have been carried meanwhile.
func (q *QP) askForMore() bool {
	return q.sendState.CompareAndSwap(carrying, carryingWithMore) || q.sendState.Load() == carryingWithMore
}

// onCarried takes no lock after a short message that nothing waits behind.
func (q *QP) onCarried(w *fabric.Work) {
	if !q.sendState.CompareAndSwap(carrying, notCarrying) {
		q.react(w, func() { q.sendState.Store(notCarrying) })
	}
}

// mayBegin reports false if w has had its share. Then, once no ACK is to come, the timer's goroutine takes over.
func (s *sendQueue) mayBegin(w *fabric.Work) bool {
	if s.carrier != w.Ticket() {
		s.carrier, s.carried = w.Ticket(), 0
	}
	if s.carried < maxCarried {
		s.carried++
		return true
	}
	if s.begun == s.acknowledged || s.qp.init.CoalesceACKs {
		s.qp.wakeAtLocked(w.Now(), w.Now())
	}
	return false
}

func (s *sendQueue) maxStall() time.Duration {
	if s.qp.service == packet.ServiceUD {
		return maxDatagramStall
	}
	return maxStall
}

// isHeld reports whether receivers hold at least so many bytes, and have moved within maxStall.
func (s *sendQueue) isHeld(w *fabric.Work, bytes int) bool {
	f := s.flight()
	if !f.Await(bytes, s) {
		return false
	}
	if releases := f.Releases(); s.stalledSince.IsZero() || releases != s.releases {
		s.stalledSince, s.releases = w.Now(), releases
	}
	if w.Now().Sub(s.stalledSince) < s.maxStall() {
		return true
	}
	s.inFlight = nil // and with it, all that is held
	s.stalledSince = time.Time{}
	return false
}

// Resume implements [fabric.Waiter].
func (s *sendQueue) Resume(w *fabric.Work) { s.qp.react(w, func() {}) }
