package ucma

import (
	"sync"
	"time"
)

// maxReadDelay is how long an event that a poll has announced is kept for its reader.
const maxReadDelay = 250 * time.Millisecond

// An announcement is a poll's word that a channel has an event. If another thread then destroys
// the event's id, the poller blocks for good in GET_EVENT, as newer releases of rping can. On Linux
// that takes a destruction within microseconds. Here the two calls are far apart, so the destruction waits.
type announcement struct {
	mu   sync.Mutex // taken before the host's rdma_cm lock
	at   time.Time
	read chan struct{} // nil unless one stands
}

// announce returns what hasEvent does.
func (a *announcement) announce(hasEvent func() bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !hasEvent() {
		return false
	}
	if a.read == nil {
		a.at = time.Now()
		a.read = make(chan struct{})
	}
	return true
}

// end follows the reading of an event.
func (a *announcement) end() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.endLocked()
}

func (a *announcement) endLocked() {
	if a.read != nil {
		close(a.read)
		a.read = nil
	}
}

// afterReading calls destroy when no announcement stands, or when it has waited long enough.
func (a *announcement) afterReading(destroy func()) {
	began := time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.read != nil {
		left := maxReadDelay - max(time.Since(a.at), time.Since(began))
		if left <= 0 {
			break
		}
		read := a.read
		a.mu.Unlock()
		select {
		case <-read:
		case <-time.After(left):
		}
		a.mu.Lock()
	}
	a.endLocked()
	destroy()
}
