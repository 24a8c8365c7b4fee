package verbs

import (
	"sync/atomic"
	"time"
)

const (
	// slowJob is how long one job may keep a worker from the other engines that it has claimed.
	slowJob = 2 * time.Millisecond
	// preemptedJob is a time that no job takes unless its worker has lost the processor.
	preemptedJob = 500 * time.Microsecond
)

// A worker is a [Turn] on a goroutine of its own, which lasts while there are jobs. It also does those that
// they cause in other contexts, so that a chunk is stored from the cache that it was fetched into.
type worker struct {
	Turn
	watchdog *time.Timer // guarded by the turn's lock
	moved    atomic.Bool // a job has begun since the watchdog last looked
}

// startWorker returns the turn of a new one that has claimed an engine. spare may be nil.
func startWorker(e *engine, spare *spareCPU) *Turn {
	k := new(worker)
	k.init(spare)
	k.claim(e)
	go k.run(e, time.Now())
	return &k.Turn
}

func (k *worker) run(owner *engine, started time.Time) {
	growStack(0)
	k.spare.wasted(time.Since(started))
	k.mu.Lock()
	k.watchdog = time.AfterFunc(slowJob, k.checkProgress)
	k.mu.Unlock()
	defer k.watchdog.Stop()
	defer owner.releasePoster()
	for e := k.awaitEngine(); e != nil; e = k.awaitEngine() {
		j := e.take()
		if j == nil {
			continue
		}
		k.moved.Store(true)
		began := j.began // run frees the job
		e.run(j, &k.Turn)
		if took := time.Since(began); took < preemptedJob {
			k.spare.worked(took)
		} else {
			k.spare.wasted(took)
		}
	}
}

// awaitEngine returns nil, and has stopped the turn, when there is no more to do.
func (k *worker) awaitEngine() *engine {
	k.spinWhile(func() bool { return true })
	k.mu.Lock()
	defer k.mu.Unlock()
	e := k.popLocked()
	k.stopped = k.stopped || e == nil
	return e
}

func (k *worker) checkProgress() {
	if !k.moved.Swap(false) {
		k.Stop()
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.stopped {
		k.watchdog.Reset(slowJob)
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
