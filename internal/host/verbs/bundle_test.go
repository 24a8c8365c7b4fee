package verbs_test

import (
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	. "github.com/ibex-fabric/ibex/internal/host/verbs" //nolint:revive // the tests read as programs do
	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
)

// On SL 0 the write is a bundle, and on SL 1 it is packets.
func TestARefusedWriteTakesNoSharedReceive(t *testing.T) {
	inBothWorlds(t, func(w *world) {
		for sl := range uint8(2) {
			c := w.open("node2")
			srq := must(c.pd.CreateSRQ(SRQInit{SRQAttr: SRQAttr{MaxWR: 8, MaxSGE: 1}}))
			a, b := connect(w.open("node1").create(RC), c.create(RC, func(init *QPInit) { init.SRQ = srq }), func(attr *QPAttr) { attr.AH.SL = sl })
			ok(srq.PostRecv(&RecvWR{SGEs: c.list(make([]byte, 8))}))
			target := b.list(make([]byte, 4*mtu))[0]
			target.Key++
			a.post(at(target, SendWR{Opcode: RDMAWriteWithImm, SGEs: a.list(make([]byte, 4*mtu))}))
			a.want(wc.RemAccessErr)
			b.want()
			b.wantEvents(QPAccessErr, QPLastWQEReached)
		}
	})
}

func TestBundlesAreLongOnlyWhileTheyAreTakenWhole(t *testing.T) {
	inBothWorlds(t, func(w *world) {
		const packets = 4 * packet.MaxBundle
		a, b := w.pair(RC)
		wr := at(b.list(make([]byte, packets*mtu))[0], SendWR{Opcode: RDMAWrite, SGEs: a.list(make([]byte, packets*mtu))})
		a.post(wr)
		a.want(0)
		// The first is short.
		if acks := b.Counters().SentPackets; acks != 1+packets/packet.MaxBundle {
			w.Errorf("there were %d ACKs", acks)
		}

		b.moveTo(Error)
		a.post(wr)
		pass(time.Minute)
		a.want(wc.RetryExcErr)
		if tried := a.Counters().SentPackets - packets; tried != packet.MaxBundle+7*transport.Burst {
			w.Errorf("eight tries took %d packets", tried)
		}
	})
}
