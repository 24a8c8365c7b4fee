package rc

import (
	"slices"

	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/fifo"
	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
)

// answers is what a responder has yet to send, in order: the responses to reads
// and atomics, and then one acknowledgement, which stands for all before it.
type answers struct {
	responses []response
	owed      acknowledgement
	// executed is the ACK of the last message that was pending. It goes out alone if owed must wait.
	executed acknowledgement
	refusal  error // why the queue pair fails once it has said so
}

type acknowledgement struct {
	valid    bool
	syndrome packet.Syndrome
	psn, msn uint32
}

// A response is all the packets that answer one read or atomic.
type response struct {
	first         uint32
	msn           uint32
	packets, sent int
	repeated      bool

	read     transport.Read
	atomic   bool
	original uint64
}

func (r *response) end() uint32 { return (r.first + uint32(r.packets)) & psnMask }

// Respond sends what is owed, up to a burst. It reports whether that had responses to reads or
// atomics. Nothing may overtake those, so it is called again once they have been carried, and not before.
func (t *Transport) Respond(w *fabric.Work) (responded bool) {
	in := &t.in
	for budget := transport.Burst; len(in.responses) > 0 && !in.isPending(in.responses[0].first); budget -= t.header.Packets() {
		if budget <= 0 || !t.sendResponse(w) {
			break
		}
		responded = true
	}
	switch {
	case len(in.responses) == 0 && in.pending.Len() == 0:
		t.sendOwed(w)
	case in.executed.valid && (len(in.responses) == 0 || distance(in.executed.psn, in.responses[0].first) > 0):
		t.sendAcknowledgement(w, &in.executed)
	}
	return responded
}

// isPending reports whether the request that has a PSN, or one before it, has yet to be carried out.
func (in *responder) isPending(psn uint32) bool {
	return in.pending.Len() > 0 && distance(in.pending.Front().psn, psn) >= 0
}

func (t *Transport) sendOwed(w *fabric.Work) {
	in := &t.in
	in.executed.valid = false
	if in.owed.valid {
		t.sendAcknowledgement(w, &in.owed)
	}
	if in.refusal != nil {
		w.Flight().SetRefusal(in.refusal)
		t.QP.Fail(in.refusal)
	}
}

func (t *Transport) sendAcknowledgement(w *fabric.Work, ack *acknowledgement) {
	ack.valid = false
	t.header = packet.Header{Op: packet.Acknowledge, PSN: ack.psn, Syndrome: ack.syndrome, MSN: ack.msn & psnMask}
	t.QP.Transmit(w, &t.header)
}

// sendResponse sends the next packets of the oldest response, or gives that up.
// It reports false if their bytes are not there yet.
func (t *Transport) sendResponse(w *fabric.Work) bool {
	in, h := &t.in, &t.header
	r := &in.responses[0]
	*h = packet.Header{PSN: (r.first + uint32(r.sent)) & psnMask, Syndrome: packet.ACK, MSN: r.msn & psnMask}
	if r.atomic {
		h.Op = packet.AtomicAcknowledge
		h.Original = r.original
		t.QP.Transmit(w, h)
		in.responses = slices.Delete(in.responses, 0, 1)
		return true
	}
	packets := t.bundled(w, r.sent, r.packets-r.sent)
	h.Op = packet.ReadResponseOnly.Segment(r.sent == 0, r.sent+packets == r.packets)
	h.More = uint8(packets - 1)
	offset := r.sent * t.Params.MTU
	sent, err := t.Receiver.SendResponse(w, h, &r.read, offset, min(packets*t.Params.MTU, r.read.Length-offset))
	if sent {
		r.sent += packets
	}
	switch {
	case err != nil && !r.repeated:
		in.responses = nil
		in.pending = fifo.Queue[acknowledgement]{}
		in.refuse(h.PSN, err)
	case err != nil, r.sent == r.packets:
		in.responses = slices.Delete(in.responses, 0, 1)
	}
	return sent || err != nil
}
