package verbs

import (
	"encoding/binary"
	"sync"
	"time"

	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
)

// An atomicUnit keeps a device's atomic operations apart, even where two contexts share
// memory. That is IBV_ATOMIC_HCA: they are not atomic to the processor, or to another adapter.
type atomicUnit struct {
	inline sync.Mutex // held during one on memory of this process

	mu   sync.Mutex
	turn chan struct{} // full during one on a Memory
}

// maxAtomicWait is how long one context's stalled memory can delay the atomics of others, once.
const maxAtomicWait = time.Second

// takeTurn returns the channel that the caller must receive from when it is done.
func (u *atomicUnit) takeTurn() chan struct{} {
	var stalled chan struct{}
	for {
		u.mu.Lock()
		if u.turn == stalled {
			u.turn = make(chan struct{}, 1)
		}
		turn := u.turn
		u.mu.Unlock()
		select {
		case turn <- struct{}{}:
			return turn
		case <-time.After(maxAtomicWait):
			stalled = turn
		}
	}
}

// applyAtomic changes 8 bytes, and returns what they held.
func applyAtomic(h *packet.Header, b []byte) (original uint64, changed bool) {
	original = binary.NativeEndian.Uint64(b)
	value := original + h.SwapAdd
	if h.Op == packet.CompareSwap {
		value = h.SwapAdd
	}
	if h.Op == packet.CompareSwap && original != h.Compare {
		return original, false
	}
	binary.NativeEndian.PutUint64(b, value)
	return original, true
}

// Atomic implements [transport.Receiver].
func (r *receiver) Atomic(w *fabric.Work, h *packet.Header) (original uint64, pending bool, err error) {
	if h.Address%atomicSize != 0 {
		return 0, false, wc.RemInvReqErr.Errorf("the address %#x of an atomic is not a multiple of %d", h.Address, atomicSize)
	}
	if err := r.openRemote(&r.target, h, atomicSize, RemoteAtomic); err != nil {
		return 0, false, err
	}
	defer r.abandon()
	c, target := r.qp.context, r.target.segments[0]
	if c.engine != nil {
		err = r.qp.submitLocked(w, newAtomicJob(h, target))
	} else {
		c.device.atomics.inline.Lock()
		err = target.use(func(b []byte) { original, _ = applyAtomic(h, b) })
		c.device.atomics.inline.Unlock()
	}
	if err != nil {
		return 0, false, wc.RemAccessErr.Errorf("%w", err)
	}
	return original, c.engine != nil, nil
}

// An atomicTask is the peer's atomic operation on a Memory.
type atomicTask struct {
	job
	header   packet.Header
	original uint64
	bytes    [atomicSize]byte
}

func newAtomicJob(h *packet.Header, target segment) *job {
	a := &atomicTask{header: *h}
	a.task = a
	a.inbound = true
	a.room[0] = target
	a.segments = a.room[:]
	return &a.job
}

func (a *atomicTask) copy(memory Memory) error {
	turn := a.qp.context.device.atomics.takeTurn()
	defer func() { <-turn }()
	address := a.segments[0].address
	if err := memory.ReadAt(a.bytes[:], address); err != nil {
		return err
	}
	var changed bool
	a.original, changed = applyAtomic(&a.header, a.bytes[:])
	if !changed {
		return nil
	}
	return memory.WriteAt(a.bytes[:], address)
}

func (a *atomicTask) done(_ *fabric.Work, err error) {
	r := &a.qp.receiver
	r.noteStored(err)
	r.executed(a.original, wc.RemAccessErr)
}

func (*atomicTask) free() {}
