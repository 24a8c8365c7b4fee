package verbs

import (
	"fmt"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
	"github.com/ibex-fabric/ibex/mad"
)

// Why an adapter drops a packet before any transport sees it.
const (
	DropNoQP     fabric.DropReason = "there is no such queue pair on the port"
	DropState    fabric.DropReason = "the queue pair is not ready to receive"
	DropFailed   fabric.DropReason = "the queue pair is in the Error state"
	DropService  fabric.DropReason = "the queue pair is of another type"
	DropStranger fabric.DropReason = "the queue pair is connected to another LID"
	DropGID      fabric.DropReason = "the port does not have the GID"
	DropPKey     fabric.DropReason = "the queue pair is in another partition"
	DropQKey     fabric.DropReason = "the queue pair has another Q_Key"
	DropNoMember fabric.DropReason = "no queue pair is attached to the multicast group"
	DropStopping fabric.DropReason = "the adapter is losing power"
	DropLane     fabric.DropReason = "only QP0 is on VL15"
)

// Receive implements [fabric.Driver].
func (hw *hardware) Receive(w *fabric.Work, a fabric.Arrival, pkt packet.Packet) {
	if !hw.gate.Enter() {
		hw.Drop(w, a.Port, DropStopping)
		return
	}
	defer hw.gate.Leave()
	t, number := &hw.device.table, pkt.ToQP()
	switch {
	case pkt.IsManagement() != (number == ib.QP0):
		hw.Drop(w, a.Port, DropLane)
	case number == ib.MulticastQPN:
		route := pkt.Route()
		members := t.members(route.DGID)
		if len(members) == 0 || !route.DLID.IsMulticast() {
			hw.Drop(w, a.Port, DropNoMember)
			return
		}
		for _, q := range members {
			q.arrive(w, hw, a, pkt)
		}
	default:
		if q := t.find(number, a.Port); q != nil {
			q.arrive(w, hw, a, pkt)
		} else {
			hw.dropForNoQP(w, a.Port, number, nil)
		}
	}
}

func (q *QP) arrive(w *fabric.Work, hw *hardware, a fabric.Arrival, pkt packet.Packet) {
	if q.object.Enter() != nil {
		hw.dropForNoQP(w, a.Port, q.number, q)
		return
	}
	defer q.object.Leave()
	inline := q.inline
	if inline != nil {
		inline.mu.Lock()
		defer inline.mu.Unlock()
	}
	q.mu.Lock()
	q.news = false
	h := &q.receiver.header
	h.Decode(pkt)
	if reason := q.admitLocked(hw, a, h, pkt); reason != nil {
		q.countViolationLocked(w, hw, a.Port, reason, pkt)
		q.dropLocked(w, hw, a.Port, reason, pkt)
	} else {
		if q.service == packet.ServiceUD {
			q.receiver.sender.set(a, h, pkt)
		}
		q.deliverLocked(w, h, pkt.Payload())
	}
	news := q.news
	q.mu.Unlock()
	if inline != nil && inline.ready {
		q.handleInline(w)
	}
	q.notify(w, news)
}

// admitLocked makes the checks whose failure the sender never hears of. It counts
// nothing, as a bundle that it refuses comes again, packet by packet.
func (q *QP) admitLocked(hw *hardware, a fabric.Arrival, h *packet.Header, pkt packet.Packet) error {
	switch {
	case q.attr.State == Error:
		return fmt.Errorf("%w: %w", DropFailed, wc.ReasonOf(q.Err()))
	case q.attr.State < RTR:
		return DropState
	case q.attr.Port != a.Port:
		return DropNoQP
	case h.Service != q.service:
		return DropService
	case q.init.Type == SMI:
		return nil
	case q.service != packet.ServiceUD && (pkt.SLID() != q.attr.AH.LID || !pkt.DLID().IsUnicast()):
		return DropStranger
	case q.init.Type == GSI: // it serves every partition, and GIDs that are no port's own
	case pkt.GRH() != nil && h.ToQP != ib.MulticastQPN && !hw.HasGID(a.Port, pkt.Route().DGID):
		return DropGID
	case !q.inPartitionLocked(hw, a, h.PKey):
		return DropPKey
	}
	if q.service == packet.ServiceUD && h.QKey != q.attr.QKey {
		return DropQKey
	}
	return nil
}

func (q *QP) countViolationLocked(w *fabric.Work, hw *hardware, port uint8, reason error, pkt packet.Packet) {
	switch plain, _ := reason.(fabric.DropReason); plain { //nolint:errorlint // one that is wrapped is why the queue pair has failed
	case DropPKey:
		q.counters.BadPKey++
	case DropQKey:
		q.counters.BadQKey++
		_ = hw.device.checkPower(hw.RefuseQKey(w, port, pkt))
	}
}

func (q *QP) inPartitionLocked(hw *hardware, a fabric.Arrival, pkey ib.PKey) bool {
	// The port has found the first entry that admits the packet, but a partition may have two.
	if q.attr.PKeyIndex == a.PKeyIndex {
		return true
	}
	var own fabric.Source
	err := hw.Source(&own, a.Port, 0, q.attr.PKeyIndex, 0)
	return hw.device.checkPower(err) == nil && own.PKey.Admits(pkey)
}

func (q *QP) deliverLocked(w *fabric.Work, h *packet.Header, payload []byte) {
	if q.attr.State == RTR && !q.established && q.service != packet.ServiceUD {
		q.established = true
		q.emitLocked(CommEst, nil)
	}
	q.counters.ReceivedBytes += uint64(len(payload))
	q.transport.Deliver(w, h, payload)
	if !h.Op.IsResponse() {
		q.receiver.respond(w)
	}
	q.advanceLocked(w)
}

// A sender is the addresses of the datagram that has arrived, kept for its completion.
type sender struct {
	mad.Address
	grh []byte // good until the arrival ends
}

func (s *sender) set(a fabric.Arrival, h *packet.Header, pkt packet.Packet) {
	*s = sender{}
	s.LID = pkt.SLID()
	s.QP = h.FromQP
	s.SL = pkt.SL()
	s.PathBits = a.PathBits
	s.PKeyIndex = a.PKeyIndex
	s.grh = pkt.GRH()
	if s.grh == nil {
		return
	}
	route := pkt.Route()
	s.Global = true
	s.GID = route.SGID
	s.HopLimit = route.HopLimit
	s.TrafficClass = route.TrafficClass
	s.FlowLabel = route.FlowLabel
}
