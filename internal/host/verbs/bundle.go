package verbs

import (
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
)

// bundleLocked lends the fabric the chunk that a payload is in, or with nil a copy.
func (q *QP) bundleLocked(headers packet.Packet, payload []byte, in *chunk) fabric.Bundle {
	if in == nil {
		in = newChunk(len(payload))
		payload = append(in.bytes[:0], payload...)
	} else {
		in.share()
	}
	return fabric.Bundle{Bundle: packet.Bundle{Headers: headers, Payload: payload, MTU: q.params.MTU}, Loan: in}
}

// ReceiveBundle implements [fabric.BundleDriver].
func (hw *hardware) ReceiveBundle(w *fabric.Work, a fabric.Arrival, b *fabric.Bundle) bool {
	if !hw.gate.Enter() {
		return false
	}
	defer hw.gate.Leave()
	q := hw.device.table.find(b.Headers.ToQP(), a.Port)
	if q == nil || q.object.Enter() != nil {
		return false
	}
	defer q.object.Leave()
	q.mu.Lock()
	q.news = false
	r := &q.receiver
	h := &r.header
	h.Decode(b.Headers)
	h.More = uint8(b.Len() - 1)
	taken := q.admitLocked(hw, a, h, b.Headers) == nil && q.takesWholeLocked(h, b)
	if taken {
		r.lent, _ = b.Loan.(*chunk)
		q.deliverLocked(w, h, b.Payload)
		r.lent = nil
	}
	news := q.news
	q.mu.Unlock()
	q.notify(w, news)
	return taken
}

// takesWholeLocked reports false for a bundle that could end in other completions than its packets would.
func (q *QP) takesWholeLocked(h *packet.Header, b *fabric.Bundle) bool {
	if q.rc == nil || b.MTU != q.params.MTU || !q.rc.Expects(h) || q.context.engine.isFull() {
		return false
	}
	if h.Op.IsResponse() {
		return len(q.sendQueue.staged.bytes)+len(b.Payload) <= maxChunk
	}
	r := &q.receiver
	switch {
	case len(r.staged.bytes)+len(b.Payload) > maxChunk:
		return false
	case !h.Op.IsSend() && !h.Op.HasImmediate():
		return true
	case h.Op.IsWrite() && h.Op.IsFirst() && r.openRemote(&r.target, h, h.Length, RemoteWrite) != nil:
		return false // its first packet is refused before its last takes a receive
	}
	return r.take()
}
