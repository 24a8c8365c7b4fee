package verbs

import (
	"errors"
	"fmt"
	"sync"

	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fifo"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
)

// A CompletionQueue is where a client has its completions put.
type CompletionQueue interface {
	// Push copies a completion, and reports false if the queue is full. It is
	// called under locks, one call at a time, and must not block.
	Push(c *wc.Completion) bool
	// Len returns how many completions the client has not taken. It is called as Push is.
	Len() int
}

// CQInit describes a completion queue.
type CQInit struct {
	// Depth is how many completions it holds. One more is an overrun.
	Depth int
	// Queue, if set, takes the completions in place of Poll, and says when it is full.
	Queue CompletionQueue
	// OnCompletion is the completion event that ReqNotify asks for. It is called as Push is.
	OnCompletion func()
	// OnDatagram, if set, takes the place of Poll for the datagrams that are received whole, in a
	// context with no Memory. It runs on the goroutine that carried one, with no lock of this package,
	// and returns before the queue pair's next is stored. The receive stays posted: to keep its Bytes,
	// return others in their place. It must not block, keep c or destroy anything, and sends only on w.
	OnDatagram func(w *fabric.Work, c *wc.Completion) (replacement []byte)
	// Owner comes back in asynchronous events.
	Owner any
}

// A CQ is a completion queue, for any mix of queue pairs. After an overrun it takes
// nothing more, and each queue pair that tries fails.
type CQ struct {
	resource

	mu          sync.Mutex
	init        CQInit
	completions fifo.Queue[wc.Completion]
	armed       arming
	wasArmed    bool
	overrun     bool
	closed      bool
	reserved    int // for completions that a check delays
	// pushed counts completions, and the other two are values that it has had.
	pushed, newestSolicited, announced uint64
}

type arming uint8

const (
	notArmed arming = iota
	armedForSolicited
	armedForAll
)

// ErrOverrun is the cause of a CQErr, and of the QPFatal that follows.
var ErrOverrun = errors.New("the completion queue was full")

func checkCQDepth(depth int) error {
	if depth < 1 || depth > MaxCQE {
		return fmt.Errorf("%w: a completion queue has 1 to %d entries, not %d", ErrInvalid, MaxCQE, depth)
	}
	return nil
}

// CreateCQ makes a completion queue.
func (c *Context) CreateCQ(init CQInit) (*CQ, error) {
	if err := checkCQDepth(init.Depth); err != nil {
		return nil, err
	}
	cq := &CQ{init: init}
	if err := c.change(func() error { return c.addLocked(&cq.resource, kindCQ) }); err != nil {
		return nil, err
	}
	return cq, nil
}

// Poll takes the oldest completions, and returns how many. Those that a removal flushed can still be taken.
func (cq *CQ) Poll(into []wc.Completion) int {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	n := min(len(into), cq.completions.Len())
	for i := range n {
		into[i] = *cq.completions.Front()
		cq.completions.Drop()
	}
	return n
}

// ReqNotify arms the queue for one event: at the next completion, or with solicitedOnly
// at the next that is solicited or an error.
//
// When a client's own [CompletionQueue] is armed again, completions that have come since the last
// event and are still there count too. ConnectX does so, and UCX relies on it: it sleeps
// without polling once more. Otherwise those that the queue holds already do not count.
func (cq *CQ) ReqNotify(solicitedOnly bool) error {
	return cq.use(func() error {
		cq.mu.Lock()
		defer cq.mu.Unlock()
		if solicitedOnly {
			cq.armed = max(cq.armed, armedForSolicited)
		} else {
			cq.armed = armedForAll
		}
		newest := cq.newestSolicited
		if cq.armed == armedForAll {
			newest = cq.pushed
		}
		if queue := cq.init.Queue; queue != nil && cq.wasArmed && newest > cq.announced && cq.pushed-newest < uint64(queue.Len()) {
			cq.announceLocked()
		}
		cq.wasArmed = true
		return nil
	})
}

// unpolledLocked returns how many completions the client has not taken.
func (cq *CQ) unpolledLocked() int {
	if cq.init.Queue == nil || cq.closed {
		return cq.completions.Len()
	}
	return cq.init.Queue.Len()
}

func (cq *CQ) isEmpty() bool {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	return cq.unpolledLocked() == 0
}

// Resize changes the depth, to no less than the queue holds. A client that has its own
// [CompletionQueue] moves the completions itself.
func (cq *CQ) Resize(depth int) error {
	return cq.use(func() error {
		if err := checkCQDepth(depth); err != nil {
			return err
		}
		cq.mu.Lock()
		defer cq.mu.Unlock()
		if held := cq.completions.Len(); depth < held {
			return fmt.Errorf("%w: the completion queue holds %d completions, which is more than %d", ErrInvalid, held, depth)
		}
		cq.init.Depth = depth
		return nil
	})
}

// Destroy ends a queue that no queue pair uses.
func (cq *CQ) Destroy() error {
	err := cq.destroy(func() {})
	if !errors.Is(err, ErrBusy) {
		cq.mu.Lock()
		defer cq.mu.Unlock()
		cq.closed = true
	}
	return err
}

// push reports false if the queue has been overrun.
func (cq *CQ) push(c *wc.Completion) bool {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.overrun || cq.closed {
		return false
	}
	if !cq.storeLocked(c) {
		cq.overrun = true
		cq.context.emit(Event{Type: CQErr, Owner: cq.init.Owner, Cause: ErrOverrun})
		return false
	}
	cq.pushed++
	solicited := c.Solicited || c.Status != wc.Success
	if solicited {
		cq.newestSolicited = cq.pushed
	}
	if cq.armed == armedForAll || cq.armed == armedForSolicited && solicited {
		cq.announceLocked()
	}
	return true
}

func (cq *CQ) announceLocked() {
	cq.armed = notArmed
	cq.announced = cq.pushed
	if cq.init.OnCompletion != nil {
		cq.init.OnCompletion()
	}
}

func (cq *CQ) storeLocked(c *wc.Completion) bool {
	if cq.completions.Len() >= cq.init.Depth {
		return false
	}
	kept := cq.completions.Grow()
	*kept = *c
	if cq.init.Queue == nil {
		return true
	}
	// The client's queue gets the copy, or every caller's completion would escape to the heap.
	defer cq.completions.Drop()
	return cq.init.Queue.Push(kept)
}
