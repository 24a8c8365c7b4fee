package uverbs

import (
	"encoding/binary"
	"math"
	"sync"
	"sync/atomic"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/host/verbs"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
)

// sendEntry is struct rxe_send_wqe. Its SGEs or inline data follow it.
type sendEntry struct {
	id        uint64
	_         uint32
	opcode    verbs.Opcode
	flags     verbs.SendFlags
	immediate [4]byte
	operands  [40]byte // one of the structs below
	_         [120]byte
	length    uint32
	_         [2]uint32
	sges      uint32
	_         [2]uint32
}

type (
	remoteOperands struct {
		address uint64
		key     uint32
	}
	atomicOperands struct {
		address, compareAdd, swap uint64
		key                       uint32
	}
	flushOperands struct {
		address                uint64
		_, key                 uint32
		placement, selectivity uint8
	}
	datagramOperands struct {
		qpn, qkey uint32
		_         uint32
		ah        uint32
	}
	bindOperands struct {
		address, length        uint64
		region, window, newKey uint32
		access                 verbs.Access
	}
)

// receiveEntry is struct rxe_recv_wqe. Its SGEs follow it.
type receiveEntry struct {
	id   uint64
	_    [5]uint32
	sges uint32
	_    [2]uint32
}

// completionEntry is struct ib_uverbs_wc.
type completionEntry struct {
	id                    uint64
	status, opcode, _     uint32
	length                uint32
	immediate             [4]byte
	qp, sourceQP, flags   uint32
	pkeyIndex, sourceLID  uint16
	sl, pathBits, port, _ uint8
}

var (
	sendEntrySize       = sizeOf[sendEntry]()
	receiveEntrySize    = sizeOf[receiveEntry]()
	completionEntrySize = sizeOf[completionEntry]()
)

// sgeSize is that of struct rxe_sge, which [verbs.SGE] matches.
const sgeSize = 16

// appendSGEs reports false if there are more than the slot has room for.
func appendSGEs(list []verbs.SGE, room []byte, count uint32) ([]verbs.SGE, bool) {
	if count > uint32(len(room)/sgeSize) {
		return list, false
	}
	for i := range int(count) {
		list = append(list, decode[verbs.SGE](room[i*sgeSize:]))
	}
	return list, true
}

// A sendRing implements [verbs.SendQueue].
type sendRing struct {
	*ring
	isDatagram bool
	released   uint32

	ringing sync.Mutex    // keeps rung from going back
	rung    atomic.Uint32 // the program's index at its latest doorbell
}

// noteDoorbell comes before the queue pair's. It reports false if the program has added nothing since the last.
func (r *sendRing) noteDoorbell() bool {
	r.ringing.Lock()
	defer r.ringing.Unlock()
	index := r.index(ringProducer).Load()
	return r.rung.Swap(index) != index
}

func (r *sendRing) IsRung() bool {
	ahead := int((r.rung.Load() - r.position) & r.mask)
	return ahead > 0 && ahead <= r.posted()
}

const invalidOpcode = verbs.Opcode(math.MaxUint32)

func (r *sendRing) Next(wr *verbs.SendWR) bool {
	if r.posted() == 0 {
		return false
	}
	slot := r.advance()
	e := decode[sendEntry](slot)
	wr.ID = e.id
	wr.Opcode = e.opcode
	wr.Flags = e.flags & (verbs.Fence | verbs.Signaled | verbs.Solicited)
	wr.Immediate = binary.BigEndian.Uint32(e.immediate[:])
	r.setOperands(wr, &e)
	if e.opcode == verbs.Flush { // its length is that of remote memory
		return true
	}

	data := slot[sendEntrySize:]
	var fits bool
	// ibv_wr_set_inline_data sets no flag, but leaves a length with no SGEs.
	if e.flags&verbs.Inline != 0 || e.sges == 0 {
		fits = e.length <= uint32(len(data))
		if fits {
			wr.Bytes = append(wr.Bytes, data[:e.length]...)
		}
	} else {
		wr.SGEs, fits = appendSGEs(wr.SGEs, data, e.sges)
	}
	if !fits {
		wr.Opcode = invalidOpcode
	}
	return true
}

func (r *sendRing) setOperands(wr *verbs.SendWR, e *sendEntry) {
	switch op := e.opcode; {
	case r.isDatagram:
		to := decode[datagramOperands](e.operands[:])
		wr.AH = to.ah
		wr.RemoteQPN = ib.QPN(to.qpn) & ib.MulticastQPN
		wr.RemoteQKey = ib.QKey(to.qkey)
	case op == verbs.LocalInv || op == verbs.SendWithInv:
		wr.Immediate = native.Uint32(e.immediate[:])
	case op == verbs.BindMW:
		b := decode[bindOperands](e.operands[:])
		wr.Bind = verbs.Bind{Window: b.window, NewKey: b.newKey, Region: b.region, Addr: b.address, Length: b.length, Access: b.access}
	case op == verbs.AtomicCmpAndSwp || op == verbs.AtomicFetchAndAdd:
		a := decode[atomicOperands](e.operands[:])
		wr.RemoteAddr = a.address
		wr.RKey = a.key
		wr.CompareAdd = a.compareAdd
		wr.Swap = a.swap
	case op == verbs.Flush:
		flush := decode[flushOperands](e.operands[:])
		wr.RemoteAddr = flush.address
		wr.RKey = flush.key
		wr.FlushLength = e.length
		wr.FETH = packet.FETH(flush.placement&0xf | flush.selectivity&3<<4)
	default:
		remote := decode[remoteOperands](e.operands[:])
		wr.RemoteAddr = remote.address
		wr.RKey = remote.key
	}
}

func (r *sendRing) Release(n int) {
	r.released = (r.released + uint32(n)) & r.mask
	r.index(ringConsumer).Store(r.released)
}

// A receiveRing implements [verbs.ReceiveQueue]. The lock is for the resizing of an SRQ.
type receiveRing struct {
	mu   sync.Mutex
	ring *ring
}

func (r *receiveRing) Next(wr *verbs.RecvWR) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ring.posted() == 0 {
		return false
	}
	decodeReceive(r.ring.advance(), wr)
	r.ring.index(ringConsumer).Store(r.ring.position)
	return true
}

// Peek implements [verbs.ReceiveLister].
func (r *receiveRing) Peek(i int, wr *verbs.RecvWR) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i >= r.ring.posted() {
		return false
	}
	decodeReceive(r.ring.slot(r.ring.position+uint32(i)), wr)
	return true
}

func decodeReceive(slot []byte, wr *verbs.RecvWR) {
	e := decode[receiveEntry](slot)
	wr.ID = e.id
	var fits bool
	wr.SGEs, fits = appendSGEs(wr.SGEs, slot[receiveEntrySize:], e.sges)
	if !fits {
		wr.SGEs = append(wr.SGEs, verbs.SGE{Length: math.MaxInt32}) // no region has the key 0
	}
}

func (r *receiveRing) Len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ring.posted()
}

// moveTo returns the old ring.
func (r *receiveRing) moveTo(to *ring) *ring {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.ring
	old.copyTo(to, old.position, min(old.posted(), to.capacity()))
	r.ring = to
	return old
}

// A completionRing implements [verbs.CompletionQueue]. The lock is for its resizing.
type completionRing struct {
	mu   sync.Mutex
	ring *ring
}

func (r *completionRing) Push(c *wc.Completion) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ring.unpolled() == r.ring.capacity() {
		return false
	}
	e := completionEntry{
		id: c.ID, status: uint32(c.Status), opcode: uint32(c.Opcode), length: c.ByteLen,
		qp: uint32(c.QP), sourceQP: uint32(c.From.QP), flags: uint32(c.Flags),
		pkeyIndex: c.From.PKeyIndex, sourceLID: uint16(c.From.LID), sl: c.From.SL, pathBits: c.From.PathBits, port: c.Port,
	}
	if c.Flags&wc.WithInv != 0 {
		native.PutUint32(e.immediate[:], c.Immediate)
	} else {
		binary.BigEndian.PutUint32(e.immediate[:], c.Immediate)
	}
	copy(r.ring.advance(), bytesOf(&e))
	r.ring.index(ringProducer).Store(r.ring.position)
	return true
}

func (r *completionRing) Len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ring.unpolled()
}

func (r *completionRing) capacity() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ring.capacity()
}

// moveTo returns the old ring, or nil if that holds more completions than depth.
func (r *completionRing) moveTo(to *ring, depth int) *ring {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.ring
	held := old.unpolled()
	if held > depth {
		return nil
	}
	old.copyTo(to, old.position-uint32(held), held)
	to.position = uint32(held)
	r.ring = to
	return old
}
