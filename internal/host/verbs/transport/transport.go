// Package transport is the seam between a queue pair and its transport: RC, UC or UD.
// The queue pair owns its state, queues, memory and completions. A transport owns only
// sequence numbers and retries, and never sees a buffer.
//
// Every call, either way, is made under the queue pair's lock. None blocks, and what
// one sends travels when its work list runs. Wherever a header is passed, it may be that
// of a [packet.Bundle], if the transport sends those.
package transport

import (
	"errors"
	"time"

	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
)

// A Transport lasts from a queue pair's RTR until its reset. It is not called in the Error state.
type Transport interface {
	// Send sends what it can of the send queue, up to a Burst of packets and the bundle that ends it.
	Send(w *fabric.Work)
	// Deliver takes a packet that has passed the checks of addresses and keys.
	Deliver(w *fabric.Work, h *packet.Header, payload []byte)
	// SetSendPSN is called once, before the first Send.
	SetSendPSN(psn uint32)
	// PSNs returns the next sequence number that each queue will use.
	PSNs() (send, receive uint32)
}

// Burst is how many packets a queue pair adds to a work list at once, unless they are one bundle on a clear
// path. It keeps the list small enough for a cache, and bounds what each further loss wastes.
const Burst = 32

// MaxPayload is the most bytes that go as one bundle. A queue pair fetches and stores as many at a time.
const MaxPayload = 1 << MaxPayloadBits

// MaxPayloadBits makes that 256 KiB.
const MaxPayloadBits = 18

// A Config is what a transport is made with.
type Config struct {
	QP        QP
	SendQueue SendQueue
	Receiver  Receiver
	// The queue pair owns these two, and may change the parameters between calls.
	Params   *Params
	Counters *Counters
}

// Params are the attributes of a queue pair that its transport goes by.
type Params struct {
	MTU int // in bytes
	// Timeout is how long a request waits for its response: 4.096 µs times 2 to
	// it, or with 0 for ever.
	Timeout uint8
	// RetryCount is how many tries may follow the first, after timeouts and again after
	// gaps, and RNRRetry after RNR NAKs, where 7 is no limit. Progress renews them.
	RetryCount, RNRRetry uint8
	// MinRNRTimer is the code of how long the peer is to wait when no receive is posted.
	MinRNRTimer uint8
	// MaxRdAtomic is how many reads and atomics may be under way, and MaxDestRdAtomic of the peer's.
	MaxRdAtomic, MaxDestRdAtomic uint8
	// EarlyRetry, if set, adds tries that are not counted: after this long, and then at
	// doubling intervals. A loss then costs little even where the timeout is long.
	EarlyRetry time.Duration
	// CoalesceACKs has an unsignaled request ask for no ACK, and a message that asks for none get none:
	// a later one's stands for it. It has no timeout meanwhile. The first packet that is lost ends this.
	CoalesceACKs bool
}

// Counters say how a transport has fared.
type Counters struct {
	// Resends counts going back to the oldest packet that was not acknowledged, and
	// Timeouts the times that the whole timeout had passed.
	Resends, Timeouts uint64
	// These count requests that came twice, early, or with no receive posted.
	Duplicates, OutOfSequence, OutOfBuffer uint64
}

// QP is what concerns both queues of a queue pair.
type QP interface {
	// Transmit sends a packet that has no payload. Like all that send, it fills in the addresses.
	Transmit(w *fabric.Work, h *packet.Header)
	// Fail moves the queue pair to the Error state.
	Fail(cause error)
	// Dropped records why a packet was dropped without a word.
	Dropped(w *fabric.Work, reason error)
	// Stalled records why a request may never complete.
	Stalled(cause error)
	// Count adds one to a counter of the queue pair's port.
	Count(c HWCounter)
	// WakeAt has the queue pair's timer fire no later than at.
	WakeAt(at, now time.Time)
	// Delayed reports whether an answer is late only because the machine is busy or a cable's
	// rate is low, once the timeouts for it add up to waited.
	Delayed(w *fabric.Work, waited time.Duration) bool
	// Flight returns that of the queue pair's requests.
	Flight() *fabric.Flight
}

// A SendQueue holds the requests that are not yet acknowledged. Their index counts from the oldest.
type SendQueue interface {
	// Request returns one that has begun or may begin now, or else nil. They are asked for in order.
	Request(w *fabric.Work, i int) *Request
	// SendPacket sends h with n bytes of a request, from an offset. It reports false if
	// it cannot just now. Then Send is called again when it can, or the request fails.
	SendPacket(w *fabric.Work, i int, h *packet.Header, offset, n int) bool
	// StoreResponse stores the next bytes that have come for the oldest request.
	StoreResponse(w *fabric.Work, offset int, payload []byte) error
	// Acknowledge ends the oldest request with success.
	Acknowledge()
	// FailRequest ends one with an error, and flushes the others.
	FailRequest(i int, cause error)
}

// A Receiver carries out the peer's requests. Its errors are those of this package,
// or have the status that the peer is to get.
//
// What a call reports as pending, it finishes later with a call of Executed, in order.
// Only RC has to wait for that.
type Receiver interface {
	// Receive takes the next packet of a SEND or an RDMA WRITE. A first packet
	// abandons any message that has not ended. Only a last one can be pending.
	Receive(w *fabric.Work, h *packet.Header, payload []byte) (pending bool, err error)
	// Atomic carries out an atomic operation, and returns what the memory held.
	Atomic(w *fabric.Work, h *packet.Header) (original uint64, pending bool, err error)
	// CheckRead checks the whole range of an RDMA READ or a flush.
	CheckRead(h *packet.Header) error
	// SendResponse sends h with n bytes of a read, from an offset. It reports false if it
	// cannot just now. Then, unless there is an error, Respond is called when it can.
	SendResponse(w *fabric.Work, h *packet.Header, read *Read, offset, n int) (bool, error)
}

// The errors of a packet that was not taken.
var (
	ErrNoReceive = errors.New("no receive is posted")
	// ErrStagingFull from Receive is followed, like a pending message, by a call of Executed.
	ErrStagingFull = errors.New("the receiver's memory does not keep up")
	// ErrNoNAK fails the responder, and the requester is not told.
	ErrNoNAK = errors.New("a SEND with invalidate has failed")
)

// A Request is a work request that goes on the wire.
type Request struct {
	// Header is that of the request's only packet, were it to have just one.
	Header     packet.Header
	Length     int
	Unsignaled bool
	// First and End are the transport's, and start at zero.
	First, End int64
}

// Segment sets h to the header of at most room bytes from an offset, but for its PSN, and returns how many there are.
func (r *Request) Segment(h *packet.Header, offset, room int) int {
	n := min(room, r.Length-offset)
	last := offset+n == r.Length
	*h = r.Header
	h.Op = h.Op.Segment(offset == 0, last)
	h.Solicited = h.Solicited && last
	return n
}

// A Read is the memory that an RDMA READ of the peer's names.
type Read struct {
	// Serial is new for each, so that bytes fetched for one never answer another.
	Serial  uint64
	Key     uint32
	Address uint64
	Length  int
}

// MaxMessage is the length of the longest message.
const MaxMessage = 1 << 31

// PSNMask has the 24 bits of a sequence number.
const PSNMask = 1<<24 - 1

// FitsMTU reports whether a packet of a SEND or an RDMA WRITE has a length that its place in the message allows.
func FitsMTU(op packet.Opcode, length, mtu int) bool {
	if !op.IsLast() {
		return length == mtu
	}
	return length <= mtu && (length > 0 || op.IsFirst())
}
