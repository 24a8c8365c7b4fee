// Package rc is the reliable connected transport: sequence numbers, acknowledgements
// and retries. It has a requester, which sends the queue pair's own requests, and a
// responder, which serves the peer's. Packets may be lost, repeated and reordered.
package rc

import (
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
)

// A Transport implements [transport.Transport].
type Transport struct {
	transport.Config
	in     responder
	out    requester
	header packet.Header // of the packet being sent: on the stack it would escape
}

// New returns the transport of a queue pair that expects psn first.
func New(cfg transport.Config, psn uint32) *Transport {
	return &Transport{Config: cfg, in: responder{expected: psn}}
}

// SetSendPSN implements [transport.Transport].
func (t *Transport) SetSendPSN(psn uint32) {
	first := int64(psn)
	t.out = requester{acked: first, next: first, fresh: first, end: first}
}

// PSNs implements [transport.Transport].
func (t *Transport) PSNs() (send, receive uint32) {
	return uint32(t.out.fresh) & psnMask, t.in.expected
}

// Deliver implements [transport.Transport]. The caller follows it with Respond and Send.
func (t *Transport) Deliver(w *fabric.Work, h *packet.Header, payload []byte) {
	if h.Op.IsResponse() {
		t.takeResponse(w, h, payload)
	} else {
		t.takeRequest(w, h, payload)
	}
}

// Expects reports whether a packet is the next of the peer's requests, or of its responses.
func (t *Transport) Expects(h *packet.Header) bool {
	if h.Op.IsResponse() {
		return distance(uint32(t.out.acked), h.PSN) == 0
	}
	return h.PSN == t.in.expected && t.in.refusal == nil
}

// bundleSize returns the most packets that go together. It is a power of two. Where they may have to
// be built and carried one by one, and be lost, they are few.
func (t *Transport) bundleSize(flight *fabric.Flight) int {
	if flight.IsClear() {
		return min(packet.MaxBundle, transport.MaxPayload/t.Params.MTU)
	}
	return transport.Burst
}

// bundled returns how many packets go together, when so many of a message have been sent and so many may
// be. A bundle ends at a multiple of its size, as do the chunks in which a message is fetched and stored.
func (t *Transport) bundled(w *fabric.Work, sent, allowed int) int {
	size := t.bundleSize(w.Flight())
	return min(allowed, size-sent%size)
}

// packetsIn returns how many packets, and so sequence numbers, a message takes.
func (t *Transport) packetsIn(length int) int { return max(length-1, 0)/t.Params.MTU + 1 }

// Half of all sequence numbers lie ahead of any one, and half behind.
const (
	psnMask  = transport.PSNMask
	psnReach = 1 << 23
)

// distance returns how far psn is ahead of from.
func distance(from, psn uint32) int { return int(int32((psn-from)<<8) >> 8) }

// statusOfNAK has the NAKs that end a connection, and what the requester makes of each.
var statusOfNAK = map[packet.Syndrome]wc.Status{
	packet.NAKInvalidRequest: wc.RemInvReqErr,
	packet.NAKAccess:         wc.RemAccessErr,
	packet.NAKOperation:      wc.RemOpErr,
}

func nakFor(refusal error) packet.Syndrome {
	for syndrome, status := range statusOfNAK {
		if status == wc.StatusOf(refusal) {
			return syndrome
		}
	}
	return packet.NAKOperation
}
