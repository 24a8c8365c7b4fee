package hca

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fifo"
	"github.com/ibex-fabric/ibex/mad"
)

// ErrQueueFull is the error of posting to a receive queue that has no room.
var ErrQueueFull = errors.New("the receive queue is full")

// A Receive is a buffer that waits for a message. It is the adapter's from when
// it is posted until it completes or its queue is closed.
type Receive struct {
	ID     uint64
	Buffer []byte
}

// A Completion is a Receive that a message has filled, and cut to its length.
type Completion struct {
	Receive
	From mad.Address
}

// A Handler takes a completion on the goroutine that carried the packet, inside
// the adapter's gate, one at a time. It is for ibex's own layers: it must not
// block or close anything, and sends only on w.
type Handler func(w *fabric.Work, c Completion)

// A CQ is a completion queue. It either keeps completions until they are polled,
// or hands each to a [Handler] at once.
type CQ struct {
	handler Handler
	depth   int
	ready   chan struct{}

	mu      sync.Mutex // held throughout a delivery
	entries fifo.Queue[Completion]
}

// NewCQ returns a queue that keeps up to depth completions. While it is full,
// messages are dropped and counted.
func NewCQ(depth int) *CQ { return &CQ{depth: depth, ready: make(chan struct{}, 1)} }

// NewHandlerCQ returns a queue that keeps nothing.
func NewHandlerCQ(h Handler) *CQ { return &CQ{handler: h} }

// Poll takes the oldest completion, if there is one.
func (cq *CQ) Poll() (Completion, bool) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	c, ok := cq.entries.Pop()
	if cq.entries.Len() > 0 {
		fifo.Signal(cq.ready)
	}
	return c, ok
}

// Ready is signalled when there may be something to poll.
func (cq *CQ) Ready() <-chan struct{} { return cq.ready }

// A ReceiveQueue holds the buffers posted to one queue pair. With none posted,
// or one too small, a message is dropped and counted.
type ReceiveQueue struct {
	cq     *CQ
	depth  int
	closed bool // guarded by the completion queue's lock
	drops  struct{ PKey, QKey, TooLong, NoRoom atomic.Uint64 }

	mu     sync.Mutex
	posted fifo.Queue[Receive]
}

// NewReceiveQueue returns a queue for up to depth buffers, which complete on cq.
func NewReceiveQueue(cq *CQ, depth int) *ReceiveQueue { return &ReceiveQueue{cq: cq, depth: depth} }

// Post adds a buffer.
func (q *ReceiveQueue) Post(r Receive) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.posted.Len() >= q.depth {
		return ErrQueueFull
	}
	q.posted.Push(r)
	return nil
}

// Drops counts the messages that a queue pair dropped, by cause.
type Drops struct {
	PKey, QKey uint64
	// TooLong counts those longer than the buffer, or on sending than the link's MTU.
	TooLong uint64
	// NoRoom counts those that found no buffer, or a full completion queue.
	NoRoom uint64
}

// Drops returns those of the queue pairs that have used this queue.
func (q *ReceiveQueue) Drops() Drops {
	return Drops{q.drops.PKey.Load(), q.drops.QKey.Load(), q.drops.TooLong.Load(), q.drops.NoRoom.Load()}
}

// Close waits for a delivery that is under way. After it, the adapter touches
// none of the buffers.
func (q *ReceiveQueue) Close() {
	q.cq.mu.Lock()
	defer q.cq.mu.Unlock()
	q.closed = true
}

func (q *ReceiveQueue) deliver(w *fabric.Work, payload []byte, from mad.Address) {
	cq := q.cq
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if q.closed {
		return
	}
	r, ok := q.take(len(payload))
	if !ok {
		return
	}
	r.Buffer = r.Buffer[:copy(r.Buffer, payload)]
	if cq.handler != nil {
		cq.handler(w, Completion{r, from})
		return
	}
	cq.entries.Push(Completion{r, from})
	fifo.Signal(cq.ready)
}

func (q *ReceiveQueue) take(size int) (Receive, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch r, ok := q.posted.Peek(); {
	case !ok || q.cq.handler == nil && q.cq.entries.Len() >= q.cq.depth:
		q.drops.NoRoom.Add(1)
	case len(r.Buffer) < size:
		q.drops.TooLong.Add(1)
	default:
		return q.posted.Pop()
	}
	return Receive{}, false
}
