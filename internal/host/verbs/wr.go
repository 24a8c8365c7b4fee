package verbs

import (
	"fmt"
	"slices"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/fifo"
)

// An SGE is one entry of a gather or scatter list.
type SGE struct {
	Addr   uint64
	Length uint32
	Key    uint32
}

// Slice returns length bytes of s from an offset. They are checked when they are used.
func (s SGE) Slice(offset, length int) SGE {
	return SGE{s.Addr + uint64(offset), uint32(length), s.Key}
}

// An Opcode is one of IBV_WR_*.
type Opcode uint32

// The operations of a send queue.
const (
	RDMAWrite Opcode = iota
	RDMAWriteWithImm
	Send
	SendWithImm
	RDMARead
	AtomicCmpAndSwp
	AtomicFetchAndAdd
	LocalInv
	BindMW
	SendWithInv
	// Flush completes once earlier writes to a range of the peer's are visible there. It has no local memory.
	Flush Opcode = 14
	// AtomicWrite stores 8 aligned bytes. It travels as an RDMA WRITE, whose last 8 are stored at once.
	AtomicWrite Opcode = 15
)

// SendFlags are IBV_SEND_*.
type SendFlags uint32

// The flags of a send request.
const (
	// Fence holds the request back until earlier reads and atomics have completed.
	Fence SendFlags = 1 << iota
	// Signaled asks for a completion. A request that has none keeps its slot until a later one has.
	Signaled
	Solicited
	// Inline has the request's Bytes copied when it is posted.
	Inline
)

// A SendWR is a work request for a send queue. Its memory is the queue pair's until it completes.
type SendWR struct {
	ID     uint64
	Opcode Opcode
	Flags  SendFlags
	// The local memory is SGEs or, if there are none, Bytes. Those need no key: they
	// are inline data, or a slice of a client in this process.
	SGEs  []SGE
	Bytes []byte
	// Immediate is the immediate data as a number, or the R_Key to invalidate.
	Immediate uint32

	// Where an RDMA or atomic operation acts, and the operands of the latter.
	RKey             uint32
	RemoteAddr       uint64
	CompareAdd, Swap uint64

	// What a Flush is to ensure, and for how many bytes from RemoteAddr.
	FETH        packet.FETH
	FlushLength uint32

	// The destination of a datagram. AH is the number of an address handle.
	AH         uint32
	RemoteQPN  ib.QPN
	RemoteQKey ib.QKey

	Bind Bind
}

// A RecvWR is memory that waits for a message. For a datagram, the first 40 bytes
// of its SGEs are for the GRH. Bytes has no such room. A UC or UD message that is too long
// is dropped, and uses its receive up only if that is an SRQ's.
type RecvWR struct {
	ID    uint64
	SGEs  []SGE
	Bytes []byte // in place of SGEs, for a client in this process
}

// A SendQueue is where a client leaves its send requests before it rings [QP.Doorbell].
// Its methods are called under the queue pair's lock, and must not block.
type SendQueue interface {
	// Next fills in the oldest request that it has not yet given, or reports false. wr is
	// zero, but its empty slices have room to append to. What they get is the caller's.
	// A request that makes no sense should be given with an unknown Opcode.
	Next(wr *SendWR) bool
	// IsRung reports whether the request that Next would give was there at the latest doorbell, even one that was skipped.
	IsRung() bool
	// Release frees the n oldest slots, before the completion that covers them is pushed.
	Release(n int)
}

// A ReceiveQueue is where a client leaves its receives. It needs no doorbell. Its methods
// are called under a lock, one at a time, and must not block.
type ReceiveQueue interface {
	// Next fills in the oldest receive and frees its slot, or reports false. wr is as for [SendQueue].
	Next(wr *RecvWR) bool
	// Len returns how many receives there are.
	Len() int
}

// A receiveList is the ReceiveQueue of a client that has none of its own.
type receiveList struct{ fifo.Queue[RecvWR] }

func (l *receiveList) Next(wr *RecvWR) bool {
	if l.Len() == 0 {
		return false
	}
	*wr = *l.Front()
	l.Drop()
	return true
}

func postTo(queue ReceiveQueue, wr *RecvWR, room, maxSGE int) error {
	list, ok := queue.(*receiveList)
	switch {
	case !ok:
		return fmt.Errorf("%w: receives are taken from the client's own queue", ErrInvalid)
	case len(wr.SGEs) > maxSGE:
		return fmt.Errorf("%w: the receive has %d SGEs, and the queue allows %d", ErrInvalid, len(wr.SGEs), maxSGE)
	case list.Len() >= room:
		return fmt.Errorf("%w: the receive queue has no free slot", ErrNoMemory)
	}
	kept := list.Grow()
	kept.ID = wr.ID
	kept.Bytes = wr.Bytes
	if len(wr.SGEs) > 0 {
		kept.SGEs = slices.Clone(wr.SGEs)
	}
	return nil
}
