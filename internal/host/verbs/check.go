package verbs

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/ibex-fabric/ibex/internal/fifo"
	"github.com/ibex-fabric/ibex/internal/why"
)

// A Checker looks for misuse of verbs that hardware forgives on most days. It serves all the
// contexts of one command, as one adapter may receive into what another sends from.
type Checker struct {
	check *why.Check

	mu     sync.Mutex // no lock is taken under it
	posted map[*postedWork]struct{}
}

// NewChecker returns one that adds what it finds to a check.
func NewChecker(check *why.Check) *Checker {
	return &Checker{check: check, posted: map[*postedWork]struct{}{}}
}

// A contextCheck is the part of a [Checker] for one context. It is also the context's [Memory].
type contextCheck struct {
	*Checker
	context    *Context
	copying    sync.Mutex // keeps the calls of the client's memory apart
	delivering sync.WaitGroup

	// The Checker's lock guards the rest.
	qps          map[*QP]struct{}
	random       *rand.Rand
	delayed      fifo.Queue[*delayed]
	isDelivering bool
	notedOverlap bool
}

// SetChecker has a context with a [Memory] checked. It follows SetProcess, and comes before all else.
// The client then rings with [QP.CheckedDoorbell].
func (c *Context) SetChecker(checker *Checker) {
	c.check = &contextCheck{Checker: checker, context: c, qps: map[*QP]struct{}{}, random: rand.New(rand.NewPCG(checker.check.Seed, 0))}
}

func (c *contextCheck) addFinding(r why.Record) {
	c.check.Add(c.context.own(r))
	c.context.report(r)
}

func (q *QP) addFindingLocked(kind why.Kind, what, format string, args ...any) {
	q.context.check.addFinding(q.recordLocked(kind, what, fmt.Errorf(format, args...)))
}

func (q *QP) addFinding(kind why.Kind, what, format string, args ...any) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.addFindingLocked(kind, what, format, args...)
}

func (c *contextCheck) addQP(q *QP) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.qps[q] = struct{}{}
}

func (c *contextCheck) removeQP(q *QP) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.qps, q)
}

func (c *contextCheck) queuePairs() []*QP {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.qps))
}

// SetPinCheck has a checked context ask before it touches the region's memory. moved fails
// if those bytes are no longer in the pages that were registered, which hardware would have pinned.
func (mr *MR) SetPinCheck(moved func(address uint64, length int) error) { mr.moved.Store(&moved) }

// perform is a job's copy in a checked context.
func (c *contextCheck) perform(j *job) error {
	for _, s := range j.segments {
		moved := s.grant.region.moved.Load()
		if moved == nil {
			continue
		}
		if err := (*moved)(s.address, s.length); err != nil {
			j.qp.addFinding(why.Misuse, "unmapped memory used", "%v is still registered, but %v: hardware would use the old pages", s, err)
		}
	}
	return j.task.copy(c)
}

// checkDeregistered looks for posted work that names a region which has just gone.
func (c *contextCheck) checkDeregistered(mr *MR) {
	if mr.access&OnDemand != 0 {
		return
	}
	const what, format = "region deregistered under posted work", "ibv_dereg_mr took the key %#x from the %s with wr_id %#x, which had not completed"
	for _, work := range c.postedIn(mr) {
		work.qp.addFinding(why.Misuse, what, format, mr.key, "send request", work.id)
	}
	seen := map[*SRQ]bool{}
	for _, q := range c.queuePairs() {
		q.mu.Lock()
		// In these states no message can come for a receive.
		if q.attr.State != Reset && q.attr.State != Error && !seen[q.init.SRQ] {
			seen[q.init.SRQ] = q.init.SRQ != nil
			if id, found := q.receiver.findKey(mr.key); found {
				q.addFindingLocked(why.Misuse, what, format, mr.key, "receive", id)
			}
		}
		q.mu.Unlock()
	}
}

// A ReceiveLister is a [ReceiveQueue] that can show its receives, which only a check asks for.
type ReceiveLister interface {
	// Peek is Next for the receive that has i before it, and leaves it posted.
	Peek(i int, wr *RecvWR) bool
}

// waiting yields the receives that have not been taken, oldest first.
func (r *receiver) waiting(yield func(*RecvWR) bool) {
	queue := r.qp.init.ReceiveQueue
	if srq := r.qp.init.SRQ; srq != nil {
		srq.mu.Lock()
		defer srq.mu.Unlock()
		if !srq.closed {
			queue = srq.queue
		}
	}
	lister, ok := queue.(ReceiveLister)
	var wr RecvWR
	for i := 0; ok && lister.Peek(i, &wr) && yield(&wr); i++ {
		wr = RecvWR{SGEs: wr.SGEs[:0]}
	}
}

// findKey returns the id of a posted receive that uses a key.
func (r *receiver) findKey(key uint32) (id uint64, found bool) {
	usesKey := func(sge SGE) bool { return sge.Key == key && sge.Length > 0 }
	if r.hasReceive && slices.ContainsFunc(r.receive.SGEs, usesKey) {
		return r.receive.ID, true
	}
	for wr := range r.waiting {
		if slices.ContainsFunc(wr.SGEs, usesKey) {
			return wr.ID, true
		}
	}
	return 0, false
}

// maxCompared is how many of the receives that follow one are compared with it.
const maxCompared = 256

// checkOverlap compares the receive that a message has taken with those behind it. A context gets one such note.
func (c *contextCheck) checkOverlap(r *receiver, pd *PD) {
	c.mu.Lock()
	noted := c.notedOverlap
	c.mu.Unlock()
	if noted {
		return
	}
	var later []RecvWR
	for wr := range r.waiting {
		later = append(later, RecvWR{ID: wr.ID, SGEs: slices.Clone(wr.SGEs)})
		if len(later) == maxCompared {
			break
		}
	}
	for _, wr := range later {
		for _, other := range r.qp.pinnedSegments(pd, wr.SGEs) {
			if overlap(r.target.segments, other.address, other.length) {
				c.mu.Lock()
				c.notedOverlap = true
				c.mu.Unlock()
				r.qp.addFindingLocked(why.Note, "receives overlap", "those with wr_id %#x and wr_id %#x are posted at once, and both have memory of %v", r.receive.ID, wr.ID, other)
				return
			}
		}
	}
}

// pinnedSegments leaves out on-demand regions, which are exempt, and bad keys, which fail by themselves.
func (q *QP) pinnedSegments(pd *PD, list []SGE) (segments []segment) {
	for _, sge := range list {
		if s, err := q.resolve(pd, sge, 0, false); err == nil && s.length > 0 && s.grant.access&OnDemand == 0 {
			segments = append(segments, s)
		}
	}
	return segments
}

func overlap(segments []segment, address uint64, length int) bool {
	return slices.ContainsFunc(segments, func(s segment) bool {
		return s.address < address+uint64(length) && address < s.address+uint64(s.length)
	})
}

// noteLeftovers comes before the context is closed.
func (c *contextCheck) noteLeftovers() {
	c.context.mu.Lock()
	counts := c.context.counts
	c.context.mu.Unlock()
	var left []string
	for k, n := range slices.Backward(counts[:]) {
		switch {
		case n == 1:
			left = append(left, fmt.Sprint("1 ", kind(k)))
		case n > 1:
			left = append(left, fmt.Sprintf("%d %vs", n, kind(k)))
		}
	}
	if left != nil && c.context.object.Cause() == nil {
		c.addFinding(why.Record{Kind: why.Note, What: "objects left at exit", Cause: strings.Join(left, ", ")})
	}
}
