package fabric

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A Flight is one sender's packets, and the replies that they cause, while they are
// on their way. They have no bound on their lifetime, as the goroutine that carries
// them may be kept waiting. So a sender asks its Flight before it takes them for lost.
//
// A receiver that has yet to act on a packet holds the Flight. That stands for the
// link's flow control: a sender stops while too much is held.
//
// Any goroutine may use a Flight. The methods for receivers do nothing on a nil one.
type Flight struct {
	// Watcher, if set before the first packet is sent, is told of each that is lost.
	Watcher Watcher

	rows         atomic.Int32 // of its steps on work lists
	held         atomic.Int64
	clear, lossy atomic.Bool
	parking

	mu            sync.Mutex
	releases      uint64
	waiters       []Waiter
	drop, refusal error
}

// A Watcher hears of a [Flight]'s losses.
type Watcher interface {
	// Dropped is called with no lock held, and sends nothing.
	Dropped(*Drop)
}

// A Waiter waits for a receiver to release a [Flight], or for a slow cable to take its packets.
type Waiter interface {
	// Resume is called with no lock held, and sends only on w.
	Resume(w *Work)
}

// IsClear reports whether the latest bundle crossed the fabric and was taken as one, and nothing
// has been lost since. Then the next will probably cost the same, however many packets it has.
func (f *Flight) IsClear() bool { return f != nil && f.clear.Load() }

func (f *Flight) setClear(isClear bool) {
	if f != nil && f.clear.Load() != isClear {
		f.clear.Store(isClear)
	}
}

// HasLost reports whether any of its packets has ever been lost.
func (f *Flight) HasLost() bool { return f.lossy.Load() }

// Hold says that a receiver keeps so many bytes, until it calls Release.
func (f *Flight) Hold(bytes int) {
	if f != nil {
		f.held.Add(int64(bytes))
	}
}

// Release undoes a Hold, and resumes all waiters on w. The caller must hold no lock.
func (f *Flight) Release(w *Work, bytes int) {
	if f == nil {
		return
	}
	f.mu.Lock()
	f.held.Add(-int64(bytes))
	f.releases++
	waiters := f.waiters
	f.waiters = nil
	f.mu.Unlock()
	w.CountIn(f)
	for _, waiter := range waiters {
		waiter.Resume(w)
	}
}

// Held returns how many bytes receivers keep.
func (f *Flight) Held() int { return int(f.held.Load()) }

// Await reports whether at least so many bytes are held. If so, the next Release resumes the waiter.
func (f *Flight) Await(bytes int, waiter Waiter) bool {
	if f == nil || f.held.Load() < int64(bytes) {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.held.Load() < int64(bytes) {
		return false
	}
	if !slices.Contains(f.waiters, waiter) {
		f.waiters = append(f.waiters, waiter)
	}
	return true
}

// Releases counts the calls of Release, which tells a slow receiver from a stalled one.
func (f *Flight) Releases() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.releases
}

// SetDrop records why a packet was lost.
func (f *Flight) SetDrop(cause error) {
	if f != nil {
		f.setClear(false)
		f.lossy.Store(true)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.drop = cause
	}
}

// SetRefusal records why a receiver has refused a request, which its NAK has no room for.
func (f *Flight) SetRefusal(cause error) {
	if f != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.refusal = cause
	}
}

// TakeCauses returns the last of each, or nil, and forgets them.
func (f *Flight) TakeCauses() (drop, refusal error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	drop, refusal = f.drop, f.refusal
	f.drop, f.refusal = nil, nil
	return drop, refusal
}
