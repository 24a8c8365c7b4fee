package rc

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
)

// takeResponse is the requester's half of what arrives. Each response also
// acknowledges all the requests before its own.
func (t *Transport) takeResponse(w *fabric.Work, h *packet.Header, payload []byte) {
	o := &t.out
	psn := o.acked + int64(distance(uint32(o.acked), h.PSN))
	if psn < o.acked || psn >= o.fresh {
		return // a duplicate, or a ghost of some other connection
	}
	switch {
	case h.Op != packet.Acknowledge:
		if t.acknowledge(w, psn) {
			t.takeData(w, h, payload)
		} else {
			t.takeImpliedNAK(w)
		}
	case h.Syndrome.IsACK():
		if !t.acknowledge(w, psn+1) {
			t.takeImpliedNAK(w)
		}
	case h.Syndrome.IsRNRNak():
		t.QP.Count(transport.RNRNakRetryErr)
		if t.acknowledge(w, psn) {
			t.takeRNRNak(w, uint8(h.Syndrome-packet.RNRNak))
		} else {
			t.takeImpliedNAK(w)
		}
	case h.Syndrome == packet.NAKSequence:
		t.QP.Count(transport.PacketSeqErr)
		t.acknowledge(w, psn)
		if !o.rnrWait {
			t.retry(w, &o.gaps, nil)
		}
	case statusOfNAK[h.Syndrome] != wc.Success: // any other is reserved, and dropped
		cause := t.causeOfNAK(statusOfNAK[h.Syndrome])
		t.acknowledge(w, psn)
		t.failAt(w, psn, cause)
	}
}

// causeOfNAK adds the responder's reason, which no packet carries, if it is known.
func (t *Transport) causeOfNAK(status wc.Status) error {
	if _, cause := t.QP.Flight().TakeCauses(); wc.StatusOf(cause) == status {
		return status.Errorf("the peer refused the request: %w", wc.ReasonOf(cause))
	}
	return status.Errorf("the peer refused the request: %w", errNoKnownCause)
}

// acknowledge completes what lies before end. It reports false if it met a read or
// an atomic, which only its own responses can complete: some of those have been lost.
func (t *Transport) acknowledge(w *fabric.Work, end int64) bool {
	for t.out.acked < end {
		r := t.SendQueue.Request(w, 0)
		if r.Header.Op.IsRdAtomic() {
			return false
		}
		t.advance(w, r, min(end, r.End))
	}
	return true
}

// takeImpliedNAK asks again for lost responses, once: those behind the gap are still coming.
func (t *Transport) takeImpliedNAK(w *fabric.Work) {
	if o := &t.out; !o.impliedNAK && !o.rnrWait {
		o.impliedNAK = true
		t.QP.Count(transport.ImpliedNAKSeqErr)
		t.retry(w, &o.gaps, nil)
	}
}

// takeData takes the next response to the oldest request, which should be a read or an atomic.
func (t *Transport) takeData(w *fabric.Work, h *packet.Header, payload []byte) {
	o := &t.out
	r := t.SendQueue.Request(w, 0)
	offset := int(o.acked-r.First) * t.Params.MTU
	end := o.acked + int64(h.Packets())
	fits := h.Syndrome.IsACK()
	if h.Op == packet.AtomicAcknowledge {
		fits = fits && r.Header.Op.IsAtomic() && len(payload) == 0
		payload = binary.NativeEndian.AppendUint64(nil, h.Original)
	} else {
		// A read that was asked for again has a first packet in its middle, so only the last is certain.
		fits = fits && (r.Header.Op == packet.ReadRequest || r.Header.Op == packet.Flush) &&
			h.Op.IsLast() == (end == r.End) && len(payload) == min(h.Packets()*t.Params.MTU, r.Length-offset)
	}
	if !fits {
		t.SendQueue.FailRequest(0, wc.BadRespErr.Errorf("a response of opcode %#02x and %d bytes does not fit the request", uint8(h.Op), len(payload)))
		return
	}
	switch err := t.SendQueue.StoreResponse(w, offset, payload); {
	case err == nil:
		t.advance(w, r, end)
	case errors.Is(err, transport.ErrStagingFull):
		t.QP.Dropped(w, err)
	default:
		t.SendQueue.FailRequest(0, err)
	}
}

// advance records progress within the oldest request, or to its end.
func (t *Transport) advance(w *fabric.Work, oldest *transport.Request, acked int64) {
	o := &t.out
	o.acked = acked
	o.next = max(o.next, acked)
	o.timeouts = 0
	o.gaps = 0
	o.rnrRetries = 0
	o.impliedNAK = false
	o.overdue = false
	o.rnrWait = false
	switch {
	case !t.awaitsResponse():
		o.due = time.Time{}
		o.startsThen = false
		o.earlyPause = 0
	case o.due.IsZero() || !o.progressAt.Equal(w.Now()): // many packets come at the same time, as a work list tells it
		o.progressAt = w.Now()
		o.earlyPause = 0
		t.startTimeout(o.progressAt)
	}
	if acked < oldest.End {
		return
	}
	// After a rewind, the response to an earlier try may complete what has not been sent again.
	if o.cursor > 0 {
		o.cursor--
		if oldest.Header.Op.IsRdAtomic() {
			o.rdAtomic--
		}
	}
	o.numbered--
	t.SendQueue.Acknowledge()
}
