package rc

import (
	"time"

	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
)

func (t *Transport) coalescesACKs() bool { return t.Params.CoalesceACKs && !t.QP.Flight().HasLost() }

// needsACK reports whether the last packet of a request is to ask for one.
func (t *Transport) needsACK(r *transport.Request) bool {
	return !r.Unsignaled || t.out.next < t.out.fresh || !t.coalescesACKs()
}

// awaitsResponse reports whether silence can be a timeout.
func (t *Transport) awaitsResponse() bool {
	o := &t.out
	return o.acked < o.next && (o.acked < o.asked || !t.coalescesACKs())
}

// NoteLoss follows the loss of a packet, which may have had no timeout running for it.
func (t *Transport) NoteLoss() {
	if t.Params.CoalesceACKs && t.out.due.IsZero() && t.awaitsResponse() {
		t.startTimeout(time.Now())
	}
}
