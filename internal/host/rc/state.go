package rc

import (
	"fmt"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fifo"
)

// A State says what a queue pair does with work and packets.
//
//	Reset --> Init --> ReadyToReceive --> ReadyToSend <--> Drained
//	any --Fail, or an error--> Error          any --Reset--> Reset
type State uint8

// The states. A reliable connection has no state for an error of the send queue alone.
const (
	Reset          State = iota
	Init                 // receives can be posted
	ReadyToReceive       // requests are served
	ReadyToSend
	Drained // messages that have begun are finished, and others wait
	Error   // all work is flushed, and packets are dropped
)

func (s State) String() string { return [...]string{"Reset", "Init", "RTR", "RTS", "SQD", "Error"}[s] }

type stateSet uint8

const anyState = ^stateSet(0)

func states(list ...State) (set stateSet) {
	for _, s := range list {
		set |= 1 << s
	}
	return set
}

// call does something for the owner, if the queue pair is in one of the states.
func (q *QP) call(allowed stateSet, do func() error) error {
	if !q.gate.Enter() {
		return ErrClosed
	}
	defer q.gate.Leave()
	q.mu.Lock()
	defer q.mu.Unlock()
	if allowed&states(q.state) == 0 {
		return fmt.Errorf("%w: %v", ErrState, q.state)
	}
	return do()
}

// State returns the state, and in the Error state what led to it.
func (q *QP) State() (State, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.state, q.failure
}

// Init says which remote operations the peer may ask for.
func (q *QP) Init(rights Rights) error {
	return q.call(states(Reset, Init), func() error {
		q.state, q.rights = Init, rights
		return nil
	})
}

// Inbound is what a queue pair needs to serve requests.
type Inbound struct {
	Peer ib.QPN
	MTU  ib.MTU
	PSN  uint32 // of the first request to come
	// Reads is how many of the peer's may be under way.
	Reads uint8
	// RNRTimer is the code of how long the peer is to wait when no receive is posted.
	RNRTimer uint8
}

// ReadyToReceive connects the queue pair.
func (q *QP) ReadyToReceive(in Inbound) error {
	if in.MTU.Bytes() == 0 || in.PSN > psnMask || in.Peer >= ib.MulticastQPN || in.RNRTimer > 31 {
		return fmt.Errorf("%w: the MTU, sequence number, peer or RNR timer of %+v is out of range", ErrInvalid, in)
	}
	return q.call(states(Init), func() error {
		q.state, q.mtu, q.in.Inbound = ReadyToReceive, in.MTU.Bytes(), in
		return nil
	})
}

// Outbound is what a queue pair needs to make requests.
type Outbound struct {
	PSN uint32 // of the first
	// Reads is how many may be under way.
	Reads uint8
	// Timeout is how long a request waits for its response: 4.096 µs times 2 to
	// it, or with 0 for ever.
	Timeout uint8
	// Retries is how many tries may follow the first, after timeouts and again after
	// gaps, and RNRRetries after RNR NAKs, where 7 is no limit. Progress renews them.
	Retries, RNRRetries uint8
	// Early, if set, adds tries that are not counted: after this long, and then at
	// doubling intervals. A loss then costs little even where the timeout is long.
	Early time.Duration
}

// ReadyToSend lets requests be posted.
func (q *QP) ReadyToSend(out Outbound) error {
	if out.PSN > psnMask || out.Timeout > 31 || out.Retries > 7 || out.RNRRetries > 7 || out.Early < 0 {
		return fmt.Errorf("%w: the sequence number, a time or a count of retries of %+v is out of range", ErrInvalid, out)
	}
	return q.call(states(ReadyToReceive), func() error {
		first := int64(out.PSN)
		q.state, q.out = ReadyToSend, requester{Outbound: out, acked: first, next: first, fresh: first, end: first}
		return nil
	})
}

// Drain lets the messages that have begun finish, and begins no others until Resume.
func (q *QP) Drain() error {
	return q.call(states(ReadyToSend, Drained), func() error {
		q.state = Drained
		return nil
	})
}

// Resume undoes Drain.
func (q *QP) Resume(w *fabric.Work) error {
	return q.call(states(Drained), func() error {
		q.state = ReadyToSend
		q.pump(w)
		return nil
	})
}

// Fail moves the queue pair to the Error state, which flushes all its work.
func (q *QP) Fail() {
	// One that has failed or been destroyed already is as good.
	_ = q.call(^states(Error), func() error {
		q.fail(ErrFlushed)
		return nil
	})
}

func (q *QP) fail(cause error) {
	q.state, q.failure, q.news = Error, cause, true
	for r, ok := q.out.queue.Pop(); ok; r, ok = q.out.queue.Pop() {
		if r.err == nil {
			r.err = ErrFlushed
		}
		q.complete(r.completion(r.err))
	}
	if q.in.hasReceive {
		q.complete(q.in.receive.completion(ErrFlushed))
	}
	for r, ok := q.in.posted.Pop(); ok; r, ok = q.in.posted.Pop() {
		q.complete(r.completion(ErrFlushed))
	}
	q.forget()
}

// Reset drops all work and completions without a word, and the connection with them.
func (q *QP) Reset() error {
	return q.call(anyState, func() error {
		q.reset()
		return nil
	})
}

func (q *QP) reset() {
	q.state, q.failure, q.completions, q.unpolled = Reset, nil, fifo.Queue[Completion]{}, [2]int{}
	q.forget()
}

func (q *QP) forget() {
	q.in, q.out, q.armed = responder{}, requester{}, time.Time{}
	if q.timer != nil {
		q.timer.Stop()
	}
}
