package rc

import (
	"bytes"
	"fmt"
	"sync"
	"sync/atomic"
)

// Rights say what may be done to memory, besides reading it locally.
type Rights uint8

// The rights.
const (
	LocalWrite Rights = 1 << iota
	RemoteWrite
	RemoteRead
)

// A Span names registered memory, as work requests and packets do.
type Span struct {
	Key     uint32
	Address uint64
	Length  int
}

// Slice returns length bytes of s from offset on. They are checked when they are used.
func (s Span) Slice(offset, length int) Span { return Span{s.Key, s.Address + uint64(offset), length} }

const (
	// MaxRegions is how many one [Memory] can have.
	MaxRegions = 1 << 20
	// regionBase is the address of every region's first byte: Go's own addresses are nobody's business.
	regionBase = 1 << 40
)

// lastKey is shared by all domains, so that a key opens nothing in another, and
// an old key nothing new until all have been used.
var lastKey atomic.Uint32

// A Memory is a protection domain: the regions that its queue pairs may touch.
// The zero Memory has none.
type Memory struct {
	mu      sync.Mutex
	regions map[uint32]*Region
}

// A Region is registered memory. One key serves both local and remote use.
type Region struct {
	memory *Memory
	span   Span
	rights Rights

	mu     sync.Mutex // held while the bytes are used
	bytes  []byte
	closed bool
}

// Register lends b to the domain's queue pairs until the region is closed.
func (m *Memory) Register(b []byte, rights Rights) (*Region, error) {
	if rights&RemoteWrite != 0 && rights&LocalWrite == 0 {
		return nil, fmt.Errorf("%w: memory that a peer may write must allow local writes too", ErrInvalid)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.regions) >= MaxRegions {
		return nil, fmt.Errorf("%w: the domain has %d memory regions already", ErrFull, MaxRegions)
	}
	r := &Region{memory: m, span: Span{Address: regionBase, Length: len(b)}, rights: rights, bytes: b}
	for r.span.Key == 0 || m.regions[r.span.Key] != nil {
		// An odd factor leaves keys distinct, and keeps one that is off by one from being a neighbour's.
		r.span.Key = lastKey.Add(1) * 0x9e3779b1
	}
	if m.regions == nil {
		m.regions = map[uint32]*Region{}
	}
	m.regions[r.span.Key] = r
	return r, nil
}

// Span returns the whole region.
func (r *Region) Span() Span { return r.span }

// Close makes the key worthless. Once it returns nothing touches the bytes, and
// work that still needed them fails.
func (r *Region) Close() {
	r.mu.Lock()
	r.bytes, r.closed = nil, true
	r.mu.Unlock()
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	if r.memory.regions[r.span.Key] == r {
		delete(r.memory.regions, r.span.Key)
	}
}

// Detach moves the region to a copy of its bytes, which it returns, and gives
// the old ones back to their owner. Work that is under way goes on in the copy.
func (r *Region) Detach() []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bytes = bytes.Clone(r.bytes)
	return r.bytes
}

// A Buffer is the local memory of a work request.
type Buffer struct {
	bytes []byte
	span  Span
	keyed bool
}

// Bytes returns a buffer that needs no key, as the kernel's clients have on Linux.
func Bytes(b []byte) Buffer { return Buffer{bytes: b, span: Span{Length: len(b)}} }

// Keyed returns a buffer in a region.
func Keyed(s Span) Buffer { return Buffer{span: s, keyed: true} }

// A view is memory whose key, bounds and rights have been checked.
type view struct {
	region         *Region
	bytes          []byte // if it has no region
	offset, length int
}

// view reports false unless all of s is in one region that has the rights.
// Nothing is asked of an empty span, as the specification says.
func (m *Memory) view(s Span, need Rights) (view, bool) {
	if s.Length == 0 {
		return view{}, true
	}
	m.mu.Lock()
	r := m.regions[s.Key]
	m.mu.Unlock()
	if r == nil || r.rights&need != need || s.Length < 0 {
		return view{}, false
	}
	// An address below the region wraps round to a huge offset.
	offset, size := s.Address-r.span.Address, uint64(r.span.Length)
	if offset > size || uint64(s.Length) > size-offset {
		return view{}, false
	}
	return view{region: r, offset: int(offset), length: s.Length}, true
}

func (m *Memory) local(b Buffer, need Rights) (view, bool) {
	if b.keyed {
		return m.view(b.span, need)
	}
	return view{bytes: b.bytes, length: len(b.bytes)}, true
}

// use hands f the n bytes at an offset, and reports false if their region has been closed.
func (v *view) use(offset, n int, f func([]byte)) bool {
	if v.region == nil {
		f(v.bytes[offset : offset+n])
		return true
	}
	v.region.mu.Lock()
	defer v.region.mu.Unlock()
	if !v.region.closed {
		f(v.region.bytes[v.offset+offset:][:n])
	}
	return !v.region.closed
}

func (v *view) store(offset int, payload []byte) bool {
	return v.use(offset, len(payload), func(b []byte) { copy(b, payload) })
}
