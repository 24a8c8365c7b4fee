package verbs

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
)

// A call into another process costs as much as copying 16 KiB, so its memory moves in
// chunks of many packets. A chunk still fits a processor's cache.
const (
	minChunkBits = 8
	maxChunkBits = transport.MaxPayloadBits
	maxChunk     = transport.MaxPayload
)

// A chunk is pooled memory. One that has been shared does not change. It implements [fabric.Loan].
type chunk struct {
	bytes []byte
	users atomic.Int32
}

// chunks has a pool for each power of two.
var chunks [maxChunkBits + 1]sync.Pool

func chunkClass(size int) int { return max(minChunkBits, bits.Len(uint(max(size, 1)-1))) }

// newChunk returns one of at least size bytes, up to maxChunk.
func newChunk(size int) *chunk {
	c, ok := chunks[chunkClass(size)].Get().(*chunk)
	if !ok {
		c = &chunk{bytes: make([]byte, 1<<chunkClass(size))}
	}
	return c.share()
}

// share adds a user, who must call Release.
func (c *chunk) share() *chunk {
	c.users.Add(1)
	return c
}

// Release accepts nil.
func (c *chunk) Release() {
	if c != nil && c.users.Add(-1) == 0 {
		chunks[chunkClass(len(c.bytes))].Put(c)
	}
}
