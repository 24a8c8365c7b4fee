package verbs

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxCredit is how much time workers may waste at once, after they have long been of use.
	maxCredit = 8 * time.Millisecond
	// trialCredit is that at first, and after a pause.
	trialCredit = 2 * time.Millisecond
	// Each pause is pauseGrowth times the last, unless the credit has been full in between.
	minPause    = 10 * time.Millisecond
	maxPause    = time.Second
	pauseGrowth = 4
)

// A spareCPU judges whether a second processor is free for the jobs that one context's posts cause. Linux
// does not say, so workers try it. They earn credit by working, and lose it by waiting for a processor,
// as they do beside a program that polls. When it is gone, the doorbell does the jobs alone for a while.
// A nil one is never free.
type spareCPU struct {
	paused atomic.Bool // changes under the lock

	mu        sync.Mutex
	credit    time.Duration
	pause     time.Duration
	pauseEnds time.Time
}

// newSpareCPU returns nil if there is only one processor.
func newSpareCPU() *spareCPU {
	if min(runtime.NumCPU(), runtime.GOMAXPROCS(0)) == 1 {
		return nil
	}
	return &spareCPU{credit: trialCredit}
}

func (s *spareCPU) isFree() bool {
	if s == nil || !s.paused.Load() {
		return s != nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.pauseEnds) {
		return false
	}
	s.credit = trialCredit
	s.paused.Store(false)
	return true
}

// worked counts only half, since a worker that shares its processor with a poller works as long as it waits.
func (s *spareCPU) worked(d time.Duration) { s.add(d / 2) }

func (s *spareCPU) wasted(d time.Duration) { s.add(-d) }

func (s *spareCPU) add(d time.Duration) {
	if s == nil || s.paused.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.credit = min(s.credit+d, maxCredit)
	switch {
	case s.credit == maxCredit:
		s.pause = 0
	case s.credit < 0:
		s.pause = min(max(minPause, pauseGrowth*s.pause), maxPause)
		s.pauseEnds = time.Now().Add(s.pause)
		s.paused.Store(true)
	}
}
