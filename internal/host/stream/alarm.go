package stream

import (
	"sync"
	"time"
)

// An alarm is a deadline for those who wait on a condition, whose lock guards it.
type alarm struct {
	timer *time.Timer
	rung  bool
}

// set replaces the deadline. The zero time is none.
func (a *alarm) set(at time.Time, waiters *sync.Cond) {
	a.stop()
	a.rung = false
	if at.IsZero() {
		return
	}
	left := time.Until(at)
	if a.rung = left <= 0; a.rung {
		waiters.Broadcast()
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(left, func() {
		waiters.L.Lock()
		defer waiters.L.Unlock()
		if a.timer == timer {
			a.timer, a.rung = nil, true
			waiters.Broadcast()
		}
	})
	a.timer = timer
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}
