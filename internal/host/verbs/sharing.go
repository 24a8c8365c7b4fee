package verbs

import "time"

// Two turns share a message of several chunks: while one stores what it has fetched, the other fetches the next.

const (
	// maxSpin is how long a turn waits for the other without sleeping. It is the time for two chunks.
	maxSpin = 150 * time.Microsecond
	// maxSpins ends that where the clock stands still, as a test's does.
	maxSpins = 1 << 14
)

// shareLocked offers the next fetch to a second turn too, if t has a chunk to store. If that is slow to come, t does both.
func (e *engine) shareLocked(t *Turn) {
	if !e.isWaitingLocked() || !t.hasWork.Load() {
		return
	}
	next, isFetch := (*e.jobs.Front()).task.(*fetch)
	if !isFetch || next.messageLength <= maxChunk || !t.spare.isFree() {
		return
	}
	other := &e.partner
	if t != e.worker {
		e.partner = t
		other = &e.worker
	}
	if !(*other).claim(e) {
		*other = startWorker(e, t.spare)
	}
	t.shares.Store(true)
	(*other).shares.Store(true)
	if t.leavesEarly && next.offset+next.length == next.messageLength {
		t.flight = nil
	}
}

// enlist has the turn of a post in a [streak] take the place of the one before. Its poster is let go
// while a worker does the last chunk, so that the next post is there in time.
func (e *engine) enlist(t *Turn) {
	t.leavesEarly = true
	e.change(func() {
		e.partner = t
		t.shares.Store(e.running != nil)
	})
}

// spinWhile waits a moment for the other turn to offer the next chunk. To sleep and be woken would take as long as to copy one.
func (t *Turn) spinWhile(expected func() bool) {
	if t.hasWork.Load() || !t.shares.Load() || !t.spare.isFree() {
		return
	}
	began := time.Now()
	for spins := 0; spins < maxSpins && time.Since(began) < maxSpin; spins++ {
		if t.hasWork.Load() || !expected() {
			return
		}
	}
	t.shares.Store(false)
	t.spare.wasted(maxSpin)
}
