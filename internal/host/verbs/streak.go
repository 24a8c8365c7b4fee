package verbs

const (
	// minStreak is how many posts in a row show that more will follow.
	minStreak = 16
	// minStreakLength is the least that each must move.
	minStreakLength = 1 << 10
	// minBacklog is how many requests must have yet to begin for later ones to be left in the client's queue.
	minBacklog = 8
	// maxSkipped is how many doorbells may be skipped before their poster is made to wait.
	maxSkipped = 48
)

// A streak is the posts that a client has made to an RC queue pair without waiting, for their completions or
// for a message of the peer's. Such a client wants bandwidth, and gets more if it posts on while a worker copies.
type streak struct {
	posts      int
	receivePSN uint32 // as it was at the first
	// isLong says that the latest has several chunks. Then it is better that the poster's processor copies too.
	isLong bool
}

// countPost follows the pull. wasEmpty says that the queue was before it.
func (s *sendQueue) countPost(wasEmpty bool) {
	q := s.qp
	if q.rc == nil || q.context.check != nil || s.requests.Len() == 0 {
		s.streak.posts = 0
		return
	}
	r := *s.requests.At(s.requests.Len() - 1)
	s.streak.isLong = r.Length > maxChunk
	// A long read is fetched by the peer's engine, where its doorbell cannot be enlisted.
	if r.Length < minStreakLength || s.streak.isLong && r.isRdAtomic() || wasEmpty && q.init.SendCQ.isEmpty() {
		s.streak.posts = 0
		return
	}
	if _, psn := q.rc.PSNs(); psn != s.streak.receivePSN {
		s.streak.receivePSN = psn
		s.streak.posts = 0
	}
	s.streak.posts = min(s.streak.posts+1, minStreak)
}

func (s *sendQueue) isInStreak() bool {
	return s.streak.posts == minStreak && s.qp.attr.State == RTS && s.qp.context.spareCPU().isFree()
}

func (s *sendQueue) hasBacklog() bool {
	return s.requests.Len()-s.begun >= minBacklog && !s.streak.isLong && s.isInStreak()
}

// refill keeps a streak's doorbells out of the queue pair while that has enough to do, or its state would
// pass between two processors' caches for each message. When it runs low, it takes their requests.
func (s *sendQueue) refill() {
	q := s.qp
	if q.pullsLater.Load() && !s.hasBacklog() {
		q.pullsLater.Store(false) // first, so that no doorbell is missed
		s.pullRung()
		q.skipped.Store(0)
		q.context.engine.releasePoster()
	}
	if !q.pullsLater.Load() && s.hasBacklog() {
		q.pullsLater.Store(true)
	}
}

// SkipDoorbell reports whether a doorbell that brings new requests need not be rung.
// A poster that is far ahead gets a pause too.
func (q *QP) SkipDoorbell() (p Pause, skipped bool) {
	skipped = q.pullsLater.Load()
	if skipped && q.skipped.Add(1)%maxSkipped == 0 {
		p = q.context.engine.holdPoster()
	}
	return p, skipped
}

// A Pause holds a poster until the next refill. It would otherwise poll,
// on a processor that the worker or the peer may need.
type Pause chan struct{}

// Run waits for the refill, or for Stop.
func (p Pause) Run() { <-p }

// Stop ends the pause. It may be called again.
func (p Pause) Stop() {
	select {
	case p <- struct{}{}:
	default:
	}
}

// holdPoster returns nil if there is no worker to wait for.
func (e *engine) holdPoster() Pause {
	p := make(Pause, 1)
	e.releasePoster()
	if !e.poster.CompareAndSwap(nil, &p) || !e.hasWorker() {
		return nil
	}
	return p
}

func (e *engine) hasWorker() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.worker.isRunning()
}

func (e *engine) releasePoster() {
	if p := e.poster.Swap(nil); p != nil {
		p.Stop()
	}
}
