package rc

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/fifo"
	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
)

// A responder is the half of a queue pair that serves requests.
type responder struct {
	expected uint32
	msn      uint32
	// nakSent silences the packets that follow a NAK, until the expected one comes.
	nakSent bool
	// within says that a message has begun and not ended, and writing that it is an RDMA WRITE.
	within, writing bool

	// pending has the last packets of the messages that the queue pair has taken and
	// not yet carried out. Nothing is answered from the first of them on.
	pending fifo.Queue[acknowledgement]
	// recent is the last reads and atomics that were accepted, which alone may be asked for again.
	recent []response
	serial uint64

	answers
}

// A sequenceError is a request that the responder has passed over for its PSN.
type sequenceError struct{ got, expected uint32 }

func (e *sequenceError) Error() string {
	return fmt.Sprintf("the peer expects PSN %#x and got %#x", e.expected, e.got)
}

// tellSequence says nothing while answers wait, as then it is not for its PSN that the request has none.
func (in *responder) tellSequence(w *fabric.Work, h *packet.Header) {
	if in.pending.Len() == 0 && len(in.responses) == 0 {
		w.Flight().SetRefusal(&sequenceError{h.PSN, in.expected})
	}
}

func (t *Transport) takeRequest(w *fabric.Work, h *packet.Header, payload []byte) {
	in := &t.in
	if in.refusal != nil {
		t.QP.Dropped(w, wc.ReasonOf(in.refusal))
		return
	}
	switch ahead := distance(in.expected, h.PSN); {
	case ahead == 0:
		in.nakSent = false
		t.execute(w, h, payload)
	case ahead > 0:
		t.Counters.OutOfSequence++
		t.QP.Count(transport.OutOfSequence)
		in.tellSequence(w, h)
		if !in.nakSent {
			in.nakSent = true
			in.owe(packet.NAKSequence, in.expected)
		}
	default:
		t.Counters.Duplicates++
		t.QP.Count(transport.DuplicateRequest)
		in.tellSequence(w, h)
		if h.Op.IsRdAtomic() {
			t.repeat(h)
		} else if !in.owed.valid && (h.AckRequest || h.Op.IsLast()) {
			in.owe(packet.ACK, in.expected-1)
		}
	}
}

func (t *Transport) execute(w *fabric.Work, h *packet.Header, payload []byte) {
	err := t.checkRequest(h, len(payload))
	switch {
	case err != nil:
	case h.Op.IsRdAtomic():
		err = t.beginRdAtomic(w, h)
	default:
		err = t.receive(w, h, payload)
	}
	switch in := &t.in; {
	case err == nil:
	case errors.Is(err, transport.ErrNoReceive):
		in.nakSent = true
		in.owe(packet.RNRNak|packet.Syndrome(t.Params.MinRNRTimer), h.PSN)
	case errors.Is(err, transport.ErrStagingFull):
		// The NAK that asks for the packet again waits until what is staged has been stored.
		t.QP.Dropped(w, err)
		in.nakSent = true
		in.owe(packet.NAKSequence, in.expected)
		in.pending.Push(acknowledgement{psn: in.expected})
	case errors.Is(err, transport.ErrNoNAK):
		in.refusal = err
	default:
		in.refuse(h.PSN, err)
	}
}

func (t *Transport) checkRequest(h *packet.Header, length int) error {
	in, op, mtu := &t.in, h.Op, t.Params.MTU
	hasPayload := op.IsSend() || op.IsWrite()
	switch {
	case !hasPayload && !op.IsRdAtomic():
		return wc.RemInvReqErr.Errorf("opcode %#02x is not supported", uint8(op))
	case op.IsFirst() == in.within, in.within && op.IsWrite() != in.writing:
		return wc.RemInvReqErr.Errorf("opcode %#02x cannot follow the one before it", uint8(op))
	case hasPayload && !transport.FitsMTU(op, length, h.Packets()*mtu), !hasPayload && length != 0:
		return wc.RemInvReqErr.Errorf("opcode %#02x cannot have %d bytes where the path MTU is %d", uint8(op), length, mtu)
	}
	return nil
}

// receive takes a packet of a SEND or an RDMA WRITE.
func (t *Transport) receive(w *fabric.Work, h *packet.Header, payload []byte) error {
	in := &t.in
	pending, err := t.Receiver.Receive(w, h, payload)
	if err != nil {
		return err
	}
	in.expected = (in.expected + uint32(h.Packets())) & psnMask
	in.within = !h.Op.IsLast()
	in.writing = h.Op.IsWrite()
	if h.Op.IsLast() {
		in.msn++
	}
	if h.AckRequest || h.Op.IsLast() && (pending || !t.Params.CoalesceACKs) {
		in.owe(packet.ACK, in.expected-1)
	}
	if pending {
		in.pending.Push(in.owed)
	}
	return nil
}

func (t *Transport) beginRdAtomic(w *fabric.Work, h *packet.Header) error {
	in, limit := &t.in, int(t.Params.MaxDestRdAtomic)
	if len(in.responses) >= limit && len(in.responses) > 0 && in.responses[0].repeated {
		in.responses = slices.Delete(in.responses, 0, 1) // a requester that asks for more has had this one
	}
	if len(in.responses) >= limit {
		return wc.RemInvReqErr.Errorf("max_dest_rd_atomic allows only %d reads and atomics under way", limit)
	}
	r := t.responseTo(h)
	var pending bool
	var err error
	if r.atomic {
		r.original, pending, err = t.Receiver.Atomic(w, h)
	} else {
		err = t.Receiver.CheckRead(h)
	}
	if err != nil {
		return err
	}
	in.msn++
	r.msn = in.msn
	in.expected = r.end()
	in.owed.valid = false
	in.recent = append(slices.Delete(in.recent, 0, max(0, len(in.recent)+1-limit)), r)
	in.responses = append(in.responses, r)
	if pending {
		in.pending.Push(acknowledgement{psn: h.PSN})
	}
	return nil
}

func (t *Transport) responseTo(h *packet.Header) response {
	in := &t.in
	in.serial++
	length := int(min(h.Length, transport.MaxMessage)) // a longer one is refused
	if h.Op == packet.Flush {
		length = 0
	}
	return response{
		first: h.PSN, packets: t.packetsIn(length), msn: in.msn, atomic: h.Op.IsAtomic(),
		read: transport.Read{Serial: in.serial, Key: h.Key, Address: h.Address, Length: length},
	}
}

// repeat answers a read or an atomic again, from wherever the requester has lost the thread.
// That will ask for all that follows too, so what was waiting to be sent of it is dropped.
func (t *Transport) repeat(h *packet.Header) {
	in := &t.in
	again := t.responseTo(h)
	i := slices.IndexFunc(in.recent, func(r response) bool {
		skipped := distance(r.first, h.PSN)
		return r.atomic == again.atomic && skipped >= 0 && skipped+again.packets <= r.packets
	})
	// A late copy may find its region gone, which is no fault of a requester that has had its answer.
	if i < 0 || !again.atomic && t.Receiver.CheckRead(h) != nil {
		return
	}
	again.repeated = true
	again.original = in.recent[i].original // an atomic is carried out only once
	in.responses = slices.DeleteFunc(in.responses, func(r response) bool { return distance(h.PSN, r.end()-1) >= 0 })
	if len(in.responses) < int(t.Params.MaxDestRdAtomic) {
		in.responses = append(in.responses, again)
	}
}

// Executed tells the outcome of the oldest message that was pending, and for an
// atomic what the memory held. The caller follows it with Respond.
func (t *Transport) Executed(original uint64, err error) {
	in := &t.in
	ack, ok := in.pending.Pop()
	switch {
	case !ok: // an earlier one has failed
	case err != nil:
		in.pending = fifo.Queue[acknowledgement]{}
		in.responses = slices.DeleteFunc(in.responses, func(r response) bool { return distance(ack.psn, r.first) >= 0 })
		in.refuse(ack.psn, err)
	case ack.valid:
		in.executed = ack
	default:
		setOriginal(in.recent, ack.psn, original)
		setOriginal(in.responses, ack.psn, original)
	}
}

func setOriginal(responses []response, psn uint32, original uint64) {
	for i := range responses {
		if responses[i].first == psn {
			responses[i].original = original
		}
	}
}

// owe replaces the acknowledgement that is to follow all else.
func (in *responder) owe(s packet.Syndrome, psn uint32) {
	in.owed = acknowledgement{valid: true, syndrome: s, psn: psn & psnMask, msn: in.msn}
}

// refuse owes the peer a NAK, after which the queue pair fails.
func (in *responder) refuse(psn uint32, cause error) {
	in.owe(nakFor(cause), psn)
	in.refusal = cause
}
