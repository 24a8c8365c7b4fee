// Package life makes teardown safe by construction. A [Gate] keeps calls out of
// something that is going away, an [Object] ties gates into a tree of
// ownership, and a [Recorder] remembers enough to explain a failure the first
// time it happens.
package life

import (
	"sync"
	"sync/atomic"
)

// A Gate lets calls in until it is shut, and then tells when they have left.
// The zero Gate is open.
type Gate struct {
	state atomic.Int64 // the number of calls inside, and shutBit
	once  sync.Once
	empty chan struct{}
}

const shutBit = 1 << 62

// Enter reports whether the gate let the caller in. If so it must Leave, and
// until then it may not wait for anything that only a client can bring about.
func (g *Gate) Enter() bool {
	for {
		state := g.state.Load()
		if state&shutBit != 0 {
			return false
		}
		if g.state.CompareAndSwap(state, state+1) {
			return true
		}
	}
}

// Leave ends a call that Enter let in.
func (g *Gate) Leave() {
	if g.state.Add(-1) == shutBit {
		close(g.empty)
	}
}

// Shut refuses all further calls. The channel is closed when the last one has left.
func (g *Gate) Shut() <-chan struct{} {
	g.once.Do(func() {
		g.empty = make(chan struct{})
		if g.state.Add(shutBit) == shutBit {
			close(g.empty)
		}
	})
	return g.empty
}

// Inside returns the number of calls inside.
func (g *Gate) Inside() int { return int(g.state.Load() &^ shutBit) }
