package verbs

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/fifo"
	"github.com/ibex-fabric/ibex/internal/host/verbs/rc"
	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
	"github.com/ibex-fabric/ibex/internal/life"
	"github.com/ibex-fabric/ibex/internal/why"
	"github.com/ibex-fabric/ibex/mad"
)

// A QPType is one of IBV_QPT_*, or of the kernel's two more.
type QPType uint8

// The types of queue pair. SMI and GSI are a port's QP0 and QP1, which only a client in this process can have.
const (
	SMI QPType = iota
	GSI
	RC
	UC
	UD
)

func (t QPType) String() string {
	return [...]string{"SMI", "GSI", "RC", "UC", "UD", "unknown"}[min(t, UD+1)]
}

// QPCap is how much a queue pair's queues hold.
type QPCap struct {
	MaxSendWR, MaxRecvWR   int
	MaxSendSGE, MaxRecvSGE int
	MaxInlineData          int
}

// QPInit describes a queue pair.
type QPInit struct {
	Type QPType
	// Port is that of an SMI or GSI queue pair.
	Port uint8
	// SigAll gives every send request a completion.
	SigAll         bool
	SendCQ, RecvCQ *CQ
	SRQ            *SRQ
	Cap            QPCap
	// These, if set, give the requests in place of PostSend and PostRecv.
	SendQueue    SendQueue
	ReceiveQueue ReceiveQueue
	// Owner comes back in asynchronous events.
	Owner any

	// EarlyRetry is [transport.Params.EarlyRetry].
	EarlyRetry time.Duration
	// CoalesceACKs is [transport.Params.CoalesceACKs].
	CoalesceACKs bool
	// Notify, if set, is told when a packet or a timer has pushed a completion or failed the queue
	// pair. What a call of the client's causes is not announced, so the client may hold a lock of
	// its own in both. It must not block or destroy anything, and sends only on w. It may run on
	// several goroutines at once.
	Notify func(w *fabric.Work)
	// Released, if set, is told why the queue pair has gone. It runs within the teardown,
	// and must not wait for a client.
	Released func(cause error)
}

// Counters say how a queue pair has fared since it was created.
type Counters struct {
	transport.Counters
	SentPackets, SentBytes, ReceivedBytes uint64
	// These count packets that were dropped. TooLong counts messages longer than their
	// receive, and datagrams to send that are longer than the link's MTU.
	BadPKey, BadQKey, TooLong uint64
}

// A QP is a queue pair. It has no goroutine: it works on those that post to it, that carry
// its packets and that copy its context's memory, and on one timer, which lapses when it is idle.
type QP struct {
	resource
	object  life.Object
	pd      *PD
	init    QPInit
	number  ib.QPN
	service packet.Service
	groups  map[ib.GID]bool // guarded by the device's table

	// failure is why it is in the Error or SQE state. It changes under the lock.
	failure atomic.Pointer[error]
	// sendState says whether a work list has packets of the send queue. It lasts through a reset, as they do.
	sendState atomic.Int32
	// pullsLater says that a doorbell need do nothing, and changes under the lock. skipped counts those.
	pullsLater atomic.Bool
	skipped    atomic.Int32
	inline     *inlineHandler // nil unless its datagrams go to OnDatagram

	mu          sync.Mutex
	attr        QPAttr
	params      transport.Params
	transport   transport.Transport // nil before RTR, and in the Error state
	rc          *rc.Transport       // the same, if it is that
	sendQueue   sendQueue
	receiver    receiver
	counters    Counters
	blamed      *why.Entry           // the record that counts its flushes
	delayed     fifo.Queue[*delayed] // by a check
	link        link
	epoch       uint32 // counts resets, which make older jobs void
	transmitted int    // packets that have been sent, or would have been with power
	established bool   // CommEst has been given
	overrun     bool   // a completion was lost
	released    bool   // its object has closed
	news        bool   // for Notify
	timer       *time.Timer
	armed       time.Time // zero when the timer is idle
}

// CreateQP makes a queue pair in the Reset state.
func (p *PD) CreateQP(init QPInit) (*QP, error) {
	c := p.context
	// Being inside the context's gate keeps the device there until the new object has an owner.
	if err := c.object.Enter(); err != nil {
		return nil, err
	}
	defer c.object.Leave()
	if err := c.checkQPInit(&init); err != nil {
		return nil, err
	}
	q := &QP{pd: p, init: init, service: packet.ServiceUD}
	switch init.Type {
	case RC:
		q.service = packet.ServiceRC
	case UC:
		q.service = packet.ServiceUC
	}
	q.sendQueue.qp = q
	q.receiver.qp = q
	if handle := init.RecvCQ.init.OnDatagram; handle != nil && q.service == packet.ServiceUD {
		q.inline = &inlineHandler{handle: handle}
	}
	if init.ReceiveQueue == nil && init.SRQ == nil {
		q.init.ReceiveQueue = new(receiveList)
	}

	uses := []*resource{&p.resource, &init.SendCQ.resource, &init.RecvCQ.resource}
	if init.SRQ != nil {
		uses = append(uses, &init.SRQ.resource)
	}
	if err := c.change(func() error { return c.addLocked(&q.resource, kindQP, uses...) }); err != nil {
		return nil, err
	}
	if err := c.device.table.add(q); err != nil {
		_ = q.destroy(func() {})
		return nil, err
	}
	if c.check != nil {
		c.check.addQP(q)
	}
	name := fmt.Sprintf("%v queue pair %d", init.Type, q.number)
	if err := c.object.Adopt(&q.object, life.Spec{Name: name, Release: q.release}); err != nil {
		return nil, err
	}
	return q, nil
}

func (c *Context) checkQPInit(init *QPInit) error {
	if init.SRQ != nil {
		init.ReceiveQueue = nil
		init.Cap.MaxRecvWR, init.Cap.MaxRecvSGE = 0, 0
	}
	within := func(n, limit int) bool { return n >= 0 && n <= limit }
	switch size := init.Cap; {
	case init.Type > UD, init.Type <= GSI && c.engine != nil:
		return fmt.Errorf("%w: there is no queue pair of type %d", ErrInvalid, init.Type)
	case init.SendCQ == nil || init.RecvCQ == nil:
		return fmt.Errorf("%w: a queue pair needs a completion queue for each of its queues", ErrInvalid)
	case !within(size.MaxSendWR, MaxQPWR) || !within(size.MaxRecvWR, MaxQPWR):
		return fmt.Errorf("%w: a work queue has at most %d requests", ErrInvalid, MaxQPWR)
	case !within(size.MaxSendSGE, MaxSGE) || !within(size.MaxRecvSGE, MaxSGE):
		return fmt.Errorf("%w: a work request has at most %d SGEs", ErrInvalid, MaxSGE)
	case !within(size.MaxInlineData, MaxInlineData):
		return fmt.Errorf("%w: a work request has at most %d bytes of inline data", ErrInvalid, MaxInlineData)
	case init.Type <= GSI:
		return c.device.checkPort(init.Port)
	}
	return nil
}

// Number returns the queue pair's number.
func (q *QP) Number() ib.QPN { return q.number }

// Object lets a layer that is built on the queue pair pass its gate.
func (q *QP) Object() *life.Object { return &q.object }

// Err returns why the queue pair is in the Error or SQE state, or nil.
func (q *QP) Err() error {
	if failure := q.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Counters returns the counts so far.
func (q *QP) Counters() Counters {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.counters
}

// Destroy ends a queue pair that is attached to no multicast group. Its work does not complete. Once
// it returns anything but [ErrBusy], nothing is sent, and none of its buffers or queues is touched.
func (q *QP) Destroy() error {
	err := q.object.Cause()
	if groups := q.Attachments(); err == nil && groups > 0 {
		return fmt.Errorf("%w: the queue pair is attached to %d multicast groups", ErrBusy, groups)
	}
	q.object.Close(errDestroyed)
	q.context.engine.barrier()
	return err
}

// release flushes the work if the adapter was removed, and otherwise drops it.
func (q *QP) release() {
	cause := q.object.Cause()
	q.context.rememberQP(q.number, cause)
	q.context.device.table.remove(q)
	if check := q.context.check; check != nil {
		check.removeQP(q)
	}
	q.mu.Lock()
	q.endCheckedWorkLocked()
	q.released = true
	if errors.Is(cause, mad.ErrRemoved) && q.attr.State != Reset {
		q.failLocked(wc.WRFlushErr.Errorf("%w", cause))
		q.flushLocked()
		q.context.flusher.forget(q)
	} else {
		q.resetLocked()
	}
	if q.timer != nil {
		q.timer.Stop()
	}
	q.mu.Unlock()
	_ = q.destroy(func() {}) // nothing counts as a user of a queue pair
	if q.init.Released != nil {
		q.init.Released(cause)
	}
}

// call does something for the client.
func (q *QP) call(do func() error) error {
	if err := q.object.Enter(); err != nil {
		return err
	}
	defer q.object.Leave()
	q.mu.Lock()
	defer q.mu.Unlock()
	return do()
}

// react does something that the client has not asked for, and tells it of the outcome.
func (q *QP) react(w *fabric.Work, do func()) {
	if q.object.Enter() != nil {
		return
	}
	defer q.object.Leave()
	q.mu.Lock()
	q.news = false
	do()
	q.advanceLocked(w)
	news := q.news
	q.mu.Unlock()
	q.notify(w, news)
}

func (q *QP) notify(w *fabric.Work, news bool) {
	if news && q.init.Notify != nil {
		q.init.Notify(w)
	}
}

// advanceLocked does all that has become possible. Every change ends with it.
func (q *QP) advanceLocked(w *fabric.Work) {
	if q.sendQueue.requests.Len() > 0 || q.sendQueue.draining {
		q.sendQueue.advance(w)
	}
	if q.attr.State == SQE {
		q.flushLocked()
	}
	if q.overrun && q.attr.State != Error {
		q.emitLocked(QPFatal, ErrOverrun)
		q.failLocked(wc.WRFlushErr.Errorf("%w", ErrOverrun))
	}
	if q.attr.State == Error {
		q.flushLocked()
	}
}

// completeLocked pushes a completion that the caller has filled in but for its outcome.
func (q *QP) completeLocked(cq *CQ, c *wc.Completion, cause error) {
	q.setOutcomeLocked(c, cause)
	if q.delaysLocked() {
		q.delayLocked(&delayed{cq: cq, completion: *c})
	} else {
		q.pushLocked(cq, c)
	}
}

func (q *QP) setOutcomeLocked(c *wc.Completion, cause error) {
	c.Status = wc.StatusOf(cause)
	c.Cause = cause
	if cause != nil {
		q.countErrorLocked(c)
		q.reportCompletionLocked(c)
	}
}

func (q *QP) pushLocked(cq *CQ, c *wc.Completion) {
	if !cq.push(c) {
		q.overrun = true
	}
	q.news = true
}

func (q *QP) emitLocked(eventType EventType, cause error) {
	q.undelayLocked()
	if cause != nil && q.context.isProgram() {
		q.blamed = q.reportLocked(why.Async, errorEventNames[eventType], cause)
	}
	q.context.deliver(Event{Type: eventType, Owner: q.init.Owner, Cause: cause})
}
