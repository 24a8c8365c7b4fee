package verbs

import (
	"fmt"
	"sync"
)

// transfer moves a chunk to or from segments of a Memory, in order.
func transfer(move func([]byte, uint64) error, data []byte, segments []segment) error {
	for _, s := range segments {
		if err := move(data[:s.length], s.address); err != nil {
			return fmt.Errorf("%d bytes at %#x are registered, but cannot be reached: %w", s.length, s.address, err)
		}
		data = data[s.length:]
	}
	return nil
}

// staged is the part of a message that has arrived and has no job yet.
type staged struct {
	offset int // in the message's buffer
	bytes  []byte
	chunk  *chunk // that they are in
	// borrowed says that the chunk is the one that the sender has fetched them into.
	borrowed bool
}

func (s *staged) release() {
	s.chunk.Release()
	*s = staged{}
}

// add appends a payload, which is in the chunk lent unless that is nil. Up to size bytes may come in all.
func (s *staged) add(payload []byte, lent *chunk, size int) {
	switch {
	case lent != nil && s.chunk == nil:
		s.bytes = payload
		s.chunk = lent.share()
		s.borrowed = true
	case lent != nil && s.chunk == lent && cap(payload) == cap(s.bytes)-len(s.bytes): // it comes next there
		s.bytes = s.bytes[:len(s.bytes)+len(payload)]
	default:
		if s.chunk == nil || s.borrowed {
			s.moveTo(newChunk(size))
		}
		s.bytes = append(s.bytes, payload...)
	}
}

func (s *staged) moveTo(own *chunk) {
	s.bytes = append(own.bytes[:0], s.bytes...)
	s.chunk.Release()
	s.chunk = own
	s.borrowed = false
}

// storeLocked puts the next payload of a message at an offset of its buffer. For a Memory, it is
// staged. Then a full chunk and the last give a store, whose job the caller must give its task and submit.
func (q *QP) storeLocked(s *staged, b *buffer, offset int, payload []byte, last bool) (*store, error) {
	if q.context.engine == nil {
		return nil, b.scatter(offset, payload)
	}
	if len(b.segments) == 0 && len(payload) > 0 {
		return nil, errNoKey
	}
	if s.chunk == nil {
		s.offset = offset
	}
	size := min(b.length-s.offset, maxChunk)
	if last {
		size = len(s.bytes) + len(payload)
	}
	s.add(payload, q.receiver.lent, size)
	if !last && len(s.bytes) < maxChunk { // every MTU divides it
		return nil, nil
	}
	if len(s.chunk.bytes) > max(2*len(s.bytes), 1<<minChunkBits) {
		// A SEND does not tell its length, and has turned out much shorter than its receive.
		s.moveTo(newChunk(len(s.bytes)))
	}
	next := stores.Get().(*store)
	next.bytes = s.bytes
	next.staged = s.chunk
	next.cover(b, s.offset, len(s.bytes))
	*s = staged{}
	return next, nil
}

// A store is staged bytes on their way to a Memory. Its task is a [requestStore] or a [responseStore].
type store struct {
	job
	bytes []byte

	request *request // that a response is to
	end     messageEnd
}

var stores = sync.Pool{New: func() any { return new(store) }}

func (s *store) free() {
	*s = store{}
	stores.Put(s)
}

func (s *store) copy(memory Memory) error { return transfer(memory.WriteAt, s.bytes, s.segments) }

var errNoKey = fmt.Errorf("%w: a context with an address space cannot receive into a slice", ErrInvalid)
