package verbs

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/fifo"
)

const (
	// Past stagingBudget, each chunk stops its sender until it is stored. Past stagingLimit,
	// which takes hundreds of senders, packets are dropped. RC asks for them again when there is room.
	stagingBudget = 16 << 20
	stagingLimit  = 128 << 20
	// maxFetched is how many chunks a context keeps that have been read and not all sent.
	maxFetched = 32
)

// An engine does the jobs of a context that has a Memory, in order and one at a time: on the
// goroutine of the [Turn] that has caused them, and otherwise on that of a [worker].
// A context with no Memory has a nil engine, on which the methods that wait return at once.
type engine struct {
	memory Memory
	spare  *spareCPU
	staged atomic.Int64 // bytes
	// poster is the pause of one that is ahead of the worker.
	poster atomic.Pointer[Pause]

	mu                  sync.Mutex
	changed             sync.Cond
	jobs                fifo.Queue[*job]
	submitted, finished uint64
	running             *job  // until its packets have been carried
	worker              *Turn // the latest that was started for it
	partner             *Turn // the latest other one to take part in a long message

	fetches fifo.Queue[*fetch] // the latest that were not sent at once; only the one who is running uses it
}

func newEngine(memory Memory) *engine {
	e := &engine{memory: memory, spare: newSpareCPU()}
	e.changed.L = &e.mu
	return e
}

func (e *engine) isFull() bool { return e != nil && e.staged.Load() >= stagingLimit }

// submit checks keys under the lock that barrier takes. So a job is either refused, or waited for.
func (e *engine) submit(j *job, t *Turn) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, s := range j.segments {
		if !s.grant.isLive() {
			return s.revokedError()
		}
	}
	j.held = 1
	if j.staged != nil {
		j.held = len(j.staged.bytes)
		if e.staged.Add(int64(j.held)) > stagingBudget {
			j.held = maxHeld
		}
	}
	if j.inbound && j.qp.service == packet.ServiceUD && e.running != nil && time.Since(e.running.began) >= maxDatagramStall {
		j.flight = nil // its sender has waited for this memory once already
	}
	j.flight.Hold(j.held)
	e.jobs.Push(j)
	e.submitted++
	e.startLocked(t)
	return nil
}

func (e *engine) isWaitingLocked() bool { return e.running == nil && e.jobs.Len() > 0 }

// startLocked gives waiting jobs to a turn, which may be nil, or else to a worker.
func (e *engine) startLocked(t *Turn) {
	if e.isWaitingLocked() && !t.claim(e) && !e.worker.claim(e) {
		e.worker = startWorker(e, t.spareCPU())
	}
}

// take returns nil if there is no job, or one is running.
func (e *engine) take() *job {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.isWaitingLocked() {
		return nil
	}
	e.running, _ = e.jobs.Pop()
	e.running.began = time.Now()
	return e.running
}

// run leaves the jobs that this one causes to the turn.
func (e *engine) run(j *job, t *Turn) {
	err := j.perform(e.memory)
	if j.staged != nil {
		e.staged.Add(-int64(len(j.staged.bytes)))
		j.staged.Release()
	}
	w := t.newWork()
	w.CountIn(j.flight)
	news := j.finish(w, err)
	e.change(func() { e.finished++ })

	if q := j.qp; news && q.object.Enter() == nil {
		q.notify(w, true)
		q.object.Leave()
	}
	w.Run()
	w = t.newWork()
	j.flight.Release(w, j.held)
	w.Run()
	kept := e.keepIfUnsent(j)
	e.change(func() {
		e.running = nil
		e.shareLocked(t)
		e.startLocked(t)
	})
	if !kept {
		j.task.free()
	}
}

// keepIfUnsent reports whether a job that has run is a fetch whose chunk is still to be sent. Only the latest few keep theirs.
func (e *engine) keepIfUnsent(j *job) bool {
	f, isFetch := j.task.(*fetch)
	if !isFetch || f.released.Load() {
		return false
	}
	e.fetches.Push(f)
	if e.fetches.Len() > maxFetched {
		oldest, _ := e.fetches.Pop()
		oldest.evict()
	}
	return true
}

func (e *engine) change(do func()) {
	if e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		do()
		e.changed.Broadcast()
	}
}

// barrier waits for the jobs that have been submitted. The caller must hold no lock, and be in no gate.
func (e *engine) barrier() {
	e.change(func() {
		for target := e.submitted; e.finished < target; {
			e.changed.Wait()
		}
	})
}

// join waits for an engine that gets no more jobs to be done with all of them.
func (e *engine) join() {
	e.change(func() {
		for e.running != nil || e.jobs.Len() > 0 {
			e.changed.Wait()
		}
	})
}
