package verbs

import (
	"errors"
	"fmt"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
	"github.com/ibex-fabric/ibex/internal/why"
)

// own fills in whose record it is, but for the queue pair.
func (c *Context) own(r why.Record) why.Record {
	number := r.QP
	r.Party = *c.party
	r.QP = number
	return r
}

func (c *Context) report(r why.Record) *why.Entry { return c.device.reporter.Report(c.own(r)) }

// recordLocked begins one of the queue pair's, with its peer if it is connected.
func (q *QP) recordLocked(kind why.Kind, what string, cause error) why.Record {
	r := why.Record{Kind: kind, Party: why.Party{QP: q.number}, What: what, Cause: q.describeLocked(cause)}
	if q.service != packet.ServiceUD && q.attr.PathMTU != 0 {
		r.Peer = q.findPeerLocked(q.attr.AH.LID, q.attr.DestQPN)
	}
	return r
}

func (q *QP) reportLocked(kind why.Kind, what string, cause error) *why.Entry {
	return q.context.report(q.recordLocked(kind, what, cause))
}

// describeLocked adds to a switch's or a port's ignorance of a LID who has that.
func (q *QP) describeLocked(cause error) string {
	text := wc.ReasonOf(cause).Error()
	d, ok := errors.AsType[*fabric.Drop](cause)
	if ok && (errors.Is(d, fabric.DropNoRoute) || errors.Is(d, fabric.DropWrongLID)) && q.attr.Port != 0 {
		text += "; " + q.context.device.node.DescribeLID(q.attr.Port, d.DLID)
	}
	if ok && d.DLID == 0 {
		text += "; unlike RoCE, InfiniBand needs the peer's LID in ah_attr.dlid, even with a GID"
	}
	return text
}

// findPeerLocked returns what is known of whoever has an address, or had it last.
func (q *QP) findPeerLocked(lid ib.LID, number ib.QPN) why.Party {
	peer := why.Party{LID: lid}
	if lid.IsMulticast() {
		return peer
	}
	at, _ := q.context.device.node.LocateLID(q.attr.Port, lid)
	peer.Host = at.Host
	peer.Device = at.Device
	if hw, ok := at.Driver.(*hardware); ok {
		if other := hw.device.table.find(number, 0); other != nil {
			peer = *other.context.party
		} else if e, ok := hw.device.goneQueuePairs.find(uint32(number)); ok {
			peer = *e.owner
		}
	}
	peer.LID = lid
	peer.QP = number
	return peer
}

// reportCompletionLocked makes a record of an error, or counts a flush in the record of its cause.
// ibex's own clients flush whenever they close, and deal with what their datagrams meet.
func (q *QP) reportCompletionLocked(c *wc.Completion) {
	isFlush := c.Status == wc.WRFlushErr
	switch {
	case isFlush && q.blamed != nil:
		q.blamed.AddFlush()
	case isFlush && c.Opcode == wc.Recv && errors.Is(c.Cause, errMovedToError): // every disconnection does that
	case isFlush && q.context.isProgram():
		q.blamed = q.reportLocked(why.Flush, c.Status.Error(), c.Cause)
	case !isFlush && (q.context.isProgram() || q.service != packet.ServiceUD):
		q.blamed = q.reportLocked(why.Completion, c.Status.Error(), c.Cause)
	}
}

// reportIfCloggedLocked records a post that the provider has refused by itself. It rings the doorbell even then.
func (q *QP) reportIfCloggedLocked() {
	if slots := q.init.Cap.MaxSendWR; slots > 0 && q.sendQueue.slots() == slots && !q.sendQueue.hasSignaled() {
		q.reportLocked(why.Verb, "ibv_post_send: ENOMEM",
			fmt.Errorf("all %d slots of the send queue are kept by unsignaled requests, which only a later signaled one frees", slots))
	}
}

func (q *QP) newFlight() *fabric.Flight {
	if q.context.isProgram() || q.init.CoalesceACKs {
		return &fabric.Flight{Watcher: (*dropWatcher)(q)}
	}
	return new(fabric.Flight)
}

func (q *QP) lostPacket() string { return q.init.Type.String() + " packet lost" }

// A dropWatcher tells RC of its lost packets, and records those of a program's queue pair. It implements [fabric.Watcher].
type dropWatcher QP

func (watcher *dropWatcher) Dropped(d *fabric.Drop) {
	q := (*QP)(watcher)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.rc != nil {
		q.rc.NoteLoss()
	}
	if !q.context.isProgram() {
		return
	}
	// RC sends the packet again, and in the end has a completion to tell of it, unless it has no timeout.
	if q.service == packet.ServiceRC && (q.attr.Timeout != 0 || q.attr.State != RTS) {
		return
	}
	r := q.recordLocked(why.Drop, q.lostPacket(), d)
	if q.service == packet.ServiceUD {
		r.Peer = q.findPeerLocked(d.DLID, d.ToQP)
	}
	if q.service == packet.ServiceRC {
		r.Cause += "; with timeout 0 the sender waits for ever"
	}
	q.context.report(r)
}

// dropForNoQP drops a packet whose queue pair has gone, or never was. ending is one that is going just now, or nil.
func (hw *hardware) dropForNoQP(w *fabric.Work, port uint8, number ib.QPN, ending *QP) {
	if w.Flight() == nil {
		return
	}
	var reason error = DropNoQP
	if ending != nil {
		reason = why.Because(reason, "%s %s just then", ending.context.party.Process(), howQPEnded(ending.object.Cause()))
	} else if e, ok := hw.device.goneQueuePairs.find(uint32(number)); ok {
		reason = why.Because(reason, "%s %s %s", e.owner.Process(), e.how, why.Before(e.at))
	}
	hw.Drop(w, port, reason)
}

// dropLocked drops a packet that the queue pair does not admit, and adds the values that differ to the reason.
func (q *QP) dropLocked(w *fabric.Work, hw *hardware, port uint8, reason error, pkt packet.Packet) {
	if w.Flight() == nil {
		return
	}
	h := &q.receiver.header
	switch plain, _ := reason.(fabric.DropReason); plain { //nolint:errorlint // one that is wrapped has its details
	case DropState:
		reason = why.Because(reason, "the queue pair is in the state %v, and receives nothing before RTR", q.attr.State)
	case DropNoQP:
		reason = why.Because(reason, "the queue pair is on port %d of that adapter", q.attr.Port)
	case DropService:
		reason = why.Because(reason, "the queue pair is of the type %v", q.init.Type)
	case DropStranger:
		reason = why.Because(reason, "the queue pair is connected to LID %v, and the packet is from LID %v to LID %v", q.attr.AH.LID, pkt.SLID(), pkt.DLID())
	case DropGID:
		reason = why.Because(reason, "the port does not have the GID %v", pkt.Route().DGID)
	case DropPKey:
		reason = why.Because(reason, "the queue pair's P_Key, at index %d, does not admit the packet's, %v", q.attr.PKeyIndex, h.PKey)
	case DropQKey:
		reason = why.Because(reason, "the queue pair has the Q_Key %#x, and the packet %#x", uint32(q.attr.QKey), uint32(h.QKey))
	}
	hw.Drop(w, port, reason)
}
