package verbs

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ibex-fabric/ibex/internal/fabric"
)

// turnBytes bounds what a doorbell's turn copies.
const turnBytes = 16 << 20

// A Turn is the copies that a doorbell has caused, in the poster's memory and in its peers'. Doing
// them on the doorbell's goroutine saves waking another, for which busy pollers leave no processor.
// Whoever gets one must call Run or Stop. Any memory may block, so whoever calls Run must
// also see that Stop is called if that takes long. A [worker] has a turn too, which no poster waits for.
type Turn struct {
	flight *fabric.Flight // the poster's, or nil if it is not to be waited for
	// others is how much of that is held for other destinations than those of this doorbell.
	others int
	spare  *spareCPU // the poster's
	// leavesEarly says that it does not wait for a last chunk that another turn does.
	leavesEarly bool

	// shares says that it alternates with another turn at the chunks of a long message.
	shares  atomic.Bool
	hasWork atomic.Bool // engines is not empty

	mu      sync.Mutex
	changed sync.Cond
	engines []*engine // have jobs that wait for the turn
	room    [2]*engine
	stopped bool
}

func (t *Turn) init(spare *spareCPU) {
	t.spare = spare
	t.changed.L = &t.mu
	t.engines = t.room[:0]
}

// spareCPU accepts nil.
func (t *Turn) spareCPU() *spareCPU {
	if t == nil {
		return nil
	}
	return t.spare
}

// isRunning accepts nil.
func (t *Turn) isRunning() bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.stopped
}

// newWork returns a work list whose jobs are left to the turn.
func (t *Turn) newWork() *fabric.Work {
	w := fabric.NewWork()
	w.Owner = t
	return w
}

func turnOf(w *fabric.Work) *Turn {
	t, _ := w.Owner.(*Turn)
	return t
}

// claim reports whether the turn will see to an engine's jobs. A nil one will not.
func (t *Turn) claim(e *engine) bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.stopped && !slices.Contains(t.engines, e) {
		t.engines = append(t.engines, e)
		t.hasWork.Store(true)
		t.changed.Signal()
	}
	return !t.stopped
}

// popLocked returns the engine that has waited longest, or nil.
func (t *Turn) popLocked() *engine {
	if len(t.engines) == 0 {
		return nil
	}
	e := t.engines[0]
	t.engines = slices.Delete(t.engines, 0, 1)
	t.hasWork.Store(len(t.engines) > 0)
	return e
}

// Run does the jobs, and then waits for those of the poster's that other goroutines have.
func (t *Turn) Run() {
	defer t.Stop()
	for bytes := 0; bytes < turnBytes; {
		e := t.awaitEngine()
		if e == nil {
			return
		}
		if j := e.take(); j != nil {
			bytes += j.size()
			e.run(j, t)
		}
		if t.flight != nil && t.flight.Held() <= t.others {
			return // what remains is other posters'
		}
	}
}

// awaitEngine returns nil when the turn is over.
func (t *Turn) awaitEngine() *engine {
	t.spinWhile(func() bool { return t.flight != nil && t.flight.Held() > t.others })
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.engines) == 0 && !t.stopped && t.flight.Await(t.others+1, t) {
		t.changed.Wait()
	}
	return t.popLocked()
}

// Resume implements [fabric.Waiter].
func (t *Turn) Resume(*fabric.Work) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changed.Signal()
}

// Stop leaves the jobs that remain to workers. Run returns after the copy that it is in.
func (t *Turn) Stop() {
	t.mu.Lock()
	t.stopped = true
	engines := t.engines
	t.engines = nil
	t.hasWork.Store(false)
	t.changed.Signal()
	t.mu.Unlock()
	for _, e := range engines {
		e.change(func() { e.startLocked(t) })
	}
}
