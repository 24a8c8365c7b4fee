package verbs

import (
	"sync"

	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
	"github.com/ibex-fabric/ibex/mad"
)

// A request is a send work request from its post to its completion.
type request struct {
	transport.Request
	wr     SendWR
	inline []byte // room for inline data, kept for the next request
	serial uint64
	local  buffer
	to     mad.Address // of a datagram
	// err fails the request in its turn, when all before it have succeeded.
	err error
	// jobs counts those that must be done before it completes.
	jobs int
	// posted is nil unless a check watches its memory.
	posted *postedWork
}

var requests = sync.Pool{New: func() any { return new(request) }}

func (s *sendQueue) newRequest() *request {
	r := s.spare
	if r == nil {
		return requests.Get().(*request)
	}
	s.spare = nil
	return r
}

func (s *sendQueue) free(r *request) {
	r.local.reset()
	list, inline, segments := r.wr.SGEs[:0], r.inline[:0], r.local.segments
	*r = request{} // a literal with fields would be built elsewhere and copied
	r.wr.SGEs = list
	r.inline = inline
	r.local.segments = segments
	if s.spare == nil {
		s.spare = r
	} else {
		requests.Put(r)
	}
}

// operations says for each opcode what goes on the wire, what completes, and which transports have it.
var operations = [...]struct {
	packet    packet.Opcode
	completes wc.Opcode
	uc, ud    bool
}{
	RDMAWrite:         {packet.WriteOnly, wc.RDMAWrite, true, false},
	RDMAWriteWithImm:  {packet.WriteOnlyImmediate, wc.RDMAWrite, true, false},
	Send:              {packet.SendOnly, wc.Send, true, true},
	SendWithImm:       {packet.SendOnlyImmediate, wc.Send, true, true},
	RDMARead:          {packet.ReadRequest, wc.RDMARead, false, false},
	AtomicCmpAndSwp:   {packet.CompareSwap, wc.CompSwap, false, false},
	AtomicFetchAndAdd: {packet.FetchAdd, wc.FetchAdd, false, false},
	LocalInv:          {completes: wc.LocalInv, uc: true},
	BindMW:            {completes: wc.BindMW, uc: true},
	SendWithInv:       {packet.SendOnlyInvalidate, wc.Send, false, false},
	Flush:             {packet.Flush, wc.Flush, false, false},
	AtomicWrite:       {packet.WriteOnly, wc.AtomicWrite, false, false},
}

func (t QPType) has(op Opcode) bool {
	if op > SendWithInv && op != Flush && op != AtomicWrite {
		return false
	}
	return t == RC || t == UC && operations[op].uc || operations[op].ud
}

// isLocal reports whether the request sends no packet.
func (r *request) isLocal() bool { return r.wr.Opcode == LocalInv || r.wr.Opcode == BindMW }

// isRdAtomic reports whether a fence waits for the request. Its local memory, if it has any, is written, not read.
func (r *request) isRdAtomic() bool {
	return r.wr.Opcode < Opcode(len(operations)) && operations[r.wr.Opcode].packet.IsRdAtomic()
}

// prepare works out what is to be sent. Its keys are checked only when it begins.
func (r *request) prepare(q *QP) error {
	wr, size := &r.wr, &q.init.Cap
	r.Unsignaled = wr.Flags&Signaled == 0 && !q.init.SigAll
	length := uint64(0)
	for _, sge := range wr.SGEs {
		length += uint64(sge.Length)
	}
	keyless := len(wr.SGEs) == 0
	if keyless {
		length = uint64(len(wr.Bytes))
	}
	switch {
	case !q.init.Type.has(wr.Opcode):
		return wc.LocQPOpErr.Errorf("a %v queue pair has no opcode %d", q.init.Type, wr.Opcode)
	case r.isLocal():
		return nil
	case wr.Opcode == Flush:
		length = 0
	case len(wr.SGEs) > size.MaxSendSGE:
		return wc.LocQPOpErr.Errorf("the request has %d SGEs, and the queue pair allows %d", len(wr.SGEs), size.MaxSendSGE)
	case wr.Flags&Inline != 0 && keyless && length > uint64(size.MaxInlineData):
		return wc.LocLenErr.Errorf("the request has %d bytes of inline data, and the queue pair allows %d", length, size.MaxInlineData)
	case r.isRdAtomic() && keyless && length > 0 && (wr.Flags&Inline != 0 || q.context.engine != nil):
		return wc.LocProtErr.Errorf("a read or an atomic cannot have inline data")
	case length > MaxMessage, q.service == packet.ServiceUD && length > maxMTU:
		return wc.LocLenErr.Errorf("%d bytes are too many for a %v message", length, q.init.Type)
	case wr.Opcode == AtomicWrite && wr.RemoteAddr%atomicSize != 0:
		return wc.RemInvReqErr.Errorf("the address %#x of an atomic write is not a multiple of %d", wr.RemoteAddr, atomicSize)
	case (operations[wr.Opcode].packet.IsAtomic() || wr.Opcode == AtomicWrite) && length != atomicSize:
		return wc.LocLenErr.Errorf("an atomic needs %d bytes of local memory, not %d", atomicSize, length)
	}
	r.Length = int(length)
	r.setHeader()
	if q.service == packet.ServiceUD {
		return r.setDestination(q)
	}
	return nil
}

func (r *request) setHeader() {
	wr, h := &r.wr, &r.Header
	h.Op = operations[wr.Opcode].packet
	h.Solicited = wr.Flags&Solicited != 0 && (h.Op.IsSend() || h.Op.HasImmediate())
	h.Immediate = wr.Immediate
	h.Key = wr.RKey
	h.Address = wr.RemoteAddr
	h.Length = uint32(r.Length)
	h.SwapAdd = wr.CompareAdd
	switch wr.Opcode {
	case AtomicCmpAndSwp:
		h.SwapAdd, h.Compare = wr.Swap, wr.CompareAdd
	case Flush:
		h.FETH = wr.FETH
		h.Length = wr.FlushLength
	}
}

func (r *request) setDestination(q *QP) error {
	ah := q.pd.findAH(r.wr.AH)
	if ah == nil {
		return wc.LocQPOpErr.Errorf("the queue pair's domain has no address handle %d", r.wr.AH)
	}
	r.to = ah.attr.Address
	r.to.QP = r.wr.RemoteQPN
	r.to.QKey = r.wr.RemoteQKey
	return nil
}

// resolve checks the keys of the request's local memory.
func (r *request) resolve(q *QP, need Access) error {
	if err := r.local.setLocal(q, q.pd, r.wr.Bytes, r.wr.SGEs, need); err != nil {
		return wc.LocProtErr.Errorf("%w", err)
	}
	return nil
}
