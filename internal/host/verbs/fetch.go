package verbs

import (
	"sync"
	"sync/atomic"

	"github.com/ibex-fabric/ibex/internal/fabric"
)

// A fetch is a part of a message that is read from a Memory to be sent.
// What must be sent again is read again, as on hardware.
type fetch struct {
	job
	holder         *fetched
	serial         uint64 // of the message
	offset, length int
	messageLength  int

	ready    bool
	chunk    *chunk
	err      error
	released atomic.Bool
}

var fetches = sync.Pool{New: func() any { return new(fetch) }}

func (f *fetch) free() {
	*f = fetch{}
	fetches.Put(f)
}

func (f *fetch) copy(memory Memory) error {
	f.chunk = newChunk(f.length)
	return transfer(memory.ReadAt, f.chunk.bytes, f.segments)
}

func (f *fetch) done(_ *fabric.Work, err error) {
	f.ready = true
	f.err = err
}

// evict frees what has been fetched, if that is still there.
func (f *fetch) evict() {
	f.qp.mu.Lock()
	defer f.qp.mu.Unlock()
	if f.holder.fetch == f {
		f.holder.release()
	}
}

// fetched is the one fetch, if any, that a queue is waiting for or sending from.
type fetched struct{ *fetch }

func (f *fetched) isPending() bool { return f.fetch != nil && !f.ready }

func (f *fetched) release() {
	if old := f.fetch; old != nil && old.ready {
		f.fetch = nil
		old.chunk.Release()
		old.chunk = nil          // the engine may remember the fetch for a while
		old.released.Store(true) // from here on it may be freed
	}
}

// loadLocked hands use n bytes from an offset of a message's buffer, and the chunk that they are in, if any.
// It reports false if it has had to ask the engine for them, which then lets the queue pair go on.
func (q *QP) loadLocked(w *fabric.Work, f *fetched, serial uint64, b *buffer, offset, n int, use func([]byte, *chunk)) (bool, error) {
	if q.context.engine == nil || len(b.segments) == 0 {
		err := b.gather(offset, n, func(payload []byte) { use(payload, nil) })
		return err == nil, err
	}
	switch {
	case f.isPending():
		return false, nil
	case f.fetch == nil || f.serial != serial || offset < f.offset || offset+n > f.offset+f.length:
		f.release()
		return false, q.fetchLocked(w, f, serial, b, offset)
	}
	start, err := offset-f.offset, f.err
	if err == nil {
		use(f.chunk.bytes[start:][:n], f.chunk)
	}
	if err != nil || start+n == f.length {
		f.release()
	}
	return err == nil, err
}

func (q *QP) fetchLocked(w *fabric.Work, f *fetched, serial uint64, b *buffer, offset int) error {
	next := fetches.Get().(*fetch)
	next.task = next
	next.inbound = f == &q.receiver.fetched
	next.holder = f
	next.serial = serial
	next.messageLength = b.length
	next.offset = offset
	next.length = min(b.length-offset, maxChunk)
	next.cover(b, offset, next.length)
	err := q.submitLocked(w, &next.job)
	if err == nil {
		f.fetch = next
	}
	return err
}
