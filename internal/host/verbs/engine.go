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
// goroutine of the [Turn] that has caused them, and otherwise on its own, which lasts while there is work.
// A context with no Memory has a nil engine, on which the methods that wait return at once.
type engine struct {
	memory Memory
	staged atomic.Int64 // bytes

	mu                  sync.Mutex
	changed             sync.Cond
	jobs                fifo.Queue[*job]
	submitted, finished uint64
	running             bool // a job, until its packets have been carried
	runningSince        time.Time
	serving             bool // the engine has a goroutine

	fetches fifo.Queue[*fetch] // the latest that were not sent at once; only the one who is running uses it
}

func newEngine(memory Memory) *engine {
	e := &engine{memory: memory}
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
	if j.inbound && j.qp.service == packet.ServiceUD && e.running && time.Since(e.runningSince) >= maxDatagramStall {
		j.flight = nil // its sender has waited for this memory once already
	}
	j.flight.Hold(j.held)
	e.jobs.Push(j)
	e.submitted++
	e.startLocked(t)
	return nil
}

// startLocked gives waiting jobs to a turn, which may be nil, or else to a new goroutine.
func (e *engine) startLocked(t *Turn) {
	if !e.serving && !e.running && e.jobs.Len() > 0 && !t.claim(e) {
		e.serving = true
		go e.serve()
	}
}

// takeLocked returns nil if there is no job, or one is running.
func (e *engine) takeLocked() *job {
	if e.running {
		return nil
	}
	j, ok := e.jobs.Pop()
	e.running = ok
	e.runningSince = time.Now()
	return j
}

// serve ends also when a turn is running a job. That starts it again if it leaves any.
func (e *engine) serve() {
	growStack(0)
	for {
		e.mu.Lock()
		j := e.takeLocked()
		e.serving = j != nil
		e.changed.Broadcast()
		e.mu.Unlock()
		if j == nil {
			return
		}
		e.run(j, nil)
	}
}

// growStack has a new goroutine's stack grown once, while it is empty. Growing it step by
// step beneath a packet's delivery took 7% of the time for a small message.
//
//go:noinline
func growStack(i int) byte {
	var room [6 << 10]byte
	return room[i]
}

// run leaves the jobs that this one causes to a turn, which may be nil.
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
	if f, ok := j.task.(*fetch); ok && !f.released.Load() {
		e.fetches.Push(f)
	}
	if e.fetches.Len() > maxFetched {
		oldest, _ := e.fetches.Pop()
		oldest.evict()
	}
	e.change(func() {
		e.running = false
		e.startLocked(t)
	})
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
		for e.serving || e.running || e.jobs.Len() > 0 {
			e.changed.Wait()
		}
	})
}
