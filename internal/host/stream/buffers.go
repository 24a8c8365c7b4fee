package stream

import (
	"sync"

	"github.com/ibex-fabric/ibex/internal/host/rc"
)

// Buffers are shared by all connections, so an idle one has none. A small size
// keeps a few unread bytes from holding a whole message's worth.
const smallBuffer = 1 << 10

var (
	smallBuffers = sync.Pool{New: func() any { return new([smallBuffer]byte) }}
	largeBuffers = sync.Pool{New: func() any { return new([maxMessage]byte) }}
)

// newBuffer returns an empty buffer with room for size bytes, up to maxMessage.
func newBuffer(size int) []byte {
	if size <= smallBuffer {
		return smallBuffers.Get().(*[smallBuffer]byte)[:0]
	}
	return largeBuffers.Get().(*[maxMessage]byte)[:0]
}

// freeBuffer takes any slice that nobody else has, and keeps those of the pools' sizes.
func freeBuffer(b []byte) {
	switch cap(b) {
	case smallBuffer:
		smallBuffers.Put((*[smallBuffer]byte)(b[:smallBuffer]))
	case maxMessage:
		largeBuffers.Put((*[maxMessage]byte)(b[:maxMessage]))
	}
}

// sharedReceive is every connection's receive queue. Credits bound what it lends to each.
func sharedReceive() (rc.Receive, bool) {
	return rc.Receive{Buffer: rc.Bytes(newBuffer(maxMessage)[:maxMessage])}, true
}
