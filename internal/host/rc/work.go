package rc

import (
	"errors"
	"fmt"

	"github.com/ibex-fabric/ibex/internal/fabric"
)

// The errors of calls.
var (
	ErrInvalid = errors.New("invalid argument")
	ErrState   = errors.New("the queue pair is in the wrong state")
	ErrFull    = errors.New("no room")
	ErrClosed  = errors.New("the queue pair has been destroyed")
)

// The errors of completions. Each leaves the queue pair in the [Error] state.
var (
	ErrFlushed         = errors.New("the work request was flushed")
	ErrLocalLength     = errors.New("a message is longer than the buffer that was posted for it")
	ErrLocalProtection = errors.New("a local buffer's key, range or rights are wrong")
	ErrBadResponse     = errors.New("a response does not fit its request")
	ErrInvalidRequest  = errors.New("the responder found a request invalid")
	ErrRemoteAccess    = errors.New("the responder refused a key, range or right")
	ErrRemoteOperation = errors.New("the responder could not carry out a request")
	ErrRetries         = errors.New("the peer does not answer, and the retries are used up")
	ErrNotReady        = errors.New("the peer has no receive posted, and the retries are used up")
)

// MaxMessage is the length of the longest message.
const MaxMessage = 1 << 31

// An Op is what a work request does.
type Op uint8

// The operations. The last two are only in completions.
const (
	Send Op = iota
	Write
	Read
	Received
	// Written is a receive that an RDMA WRITE with immediate data has used up. Its buffer is untouched.
	Written
)

// A Request is work for the send queue. Its buffer is the queue pair's until it completes.
type Request struct {
	ID     uint64
	Op     Op
	Buffer Buffer
	// Remote is where a Write or a Read begins. The buffer gives the length.
	Remote       Span
	HasImmediate bool
	Immediate    uint32
	Solicited    bool
	// Fence holds the request back until earlier reads have completed.
	Fence bool
	// Unsignaled leaves no completion, unless the request fails.
	Unsignaled bool
}

// A Receive is a buffer that waits for a message.
type Receive struct {
	ID     uint64
	Buffer Buffer
}

// A Completion is the outcome of a Request or a Receive. Each queue completes in order.
type Completion struct {
	ID  uint64
	Op  Op
	Err error
	// Length is that of the message. Bytes is the whole buffer, if it had no key.
	Length       int
	Bytes        []byte
	HasImmediate bool
	Immediate    uint32
	Solicited    bool
}

// Post adds a request to the send queue. Its packets travel when w runs. In the
// Error state it is flushed at once.
func (q *QP) Post(w *fabric.Work, r Request) error {
	switch length := int64(r.Buffer.span.Length); {
	case r.Op > Read, r.Op == Read && r.HasImmediate:
		return fmt.Errorf("%w: only a send, a write or a read can be posted, and a read has no immediate data", ErrInvalid)
	case length < 0 || length > MaxMessage:
		return fmt.Errorf("%w: a message has 0 to %d bytes, not %d", ErrInvalid, int64(MaxMessage), length)
	}
	return q.call(states(ReadyToSend, Drained, Error), func() error {
		switch {
		case q.out.queue.Len()+q.unpolled[sendQueue] >= q.cfg.SendDepth:
			return fmt.Errorf("%w: the send queue has %d requests", ErrFull, q.cfg.SendDepth)
		case q.state == Error:
			q.complete(r.completion(ErrFlushed))
		case r.Op == Read && q.out.Reads == 0:
			return fmt.Errorf("%w: the connection allows no reads", ErrInvalid)
		default:
			q.enqueue(r)
			q.pump(w)
		}
		return nil
	})
}

func (r *Request) completion(err error) Completion {
	return Completion{ID: r.ID, Op: r.Op, Err: err, Length: r.Buffer.span.Length, Bytes: r.Buffer.bytes}
}

// PostReceive adds a buffer to the receive queue. In the Error state it is flushed at once.
func (q *QP) PostReceive(r Receive) error {
	return q.call(^states(Reset), func() error {
		if q.in.posted.Len()+q.unpolled[receiveQueue]+q.in.taken() >= q.cfg.ReceiveDepth {
			return fmt.Errorf("%w: the receive queue has %d buffers", ErrFull, q.cfg.ReceiveDepth)
		}
		if q.state == Error {
			q.complete(r.completion(ErrFlushed))
		} else {
			q.in.posted.Push(r)
		}
		return nil
	})
}

func (r *Receive) completion(err error) Completion {
	return Completion{ID: r.ID, Op: Received, Err: err, Bytes: r.Buffer.bytes}
}

// Work counts against its queue's depth until it has been polled, so completions never overflow.
const (
	sendQueue = iota
	receiveQueue
)

func (c *Completion) queue() int {
	if c.Op >= Received {
		return receiveQueue
	}
	return sendQueue
}

func (q *QP) complete(c Completion) {
	q.completions.Push(c)
	q.unpolled[c.queue()]++
	q.news = true
}

// Poll takes the oldest completion, if there is one.
func (q *QP) Poll() (Completion, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c, ok := q.completions.Pop()
	if ok {
		q.unpolled[c.queue()]--
	}
	return c, ok
}
