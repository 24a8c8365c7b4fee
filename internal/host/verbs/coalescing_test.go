package verbs_test

import (
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host"
	. "github.com/ibex-fabric/ibex/internal/host/verbs" //nolint:revive // the tests read as programs do
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
)

// coalescing returns queue pairs that are set up as a stream's are.
func (w *world) coalescing() (a, b *end) {
	likeAStream := func(init *QPInit) {
		init.SigAll = false
		init.EarlyRetry = time.Millisecond
		init.CoalesceACKs = true
	}
	return connect(w.open("node1").create(RC, likeAStream), w.open("node2").create(RC, likeAStream), func(attr *QPAttr) {
		attr.RQPSN, attr.SQPSN = 1, 1
	})
}

func TestUnsignaledMessagesShareALaterACK(t *testing.T) {
	inWorldOf(t, false, cluster.Config{}, func(w *world) {
		a, b := w.coalescing()
		signaled := write
		signaled.Flags |= Signaled
		a.post(signaled, write, write)
		a.want(0)
		// What has arrived needs no answer, however long the peer is away.
		w.do("node2", host.Sleep)
		pass(time.Hour)
		w.do("node2", host.Wake)
		a.post(write, signaled)
		a.want(0)
		if acks := b.Counters().SentPackets; acks != 2 || a.Counters().Resends != 0 {
			w.Errorf("there are %d ACKs: %+v", acks, a.Counters())
		}
	})
}

func TestALostMessageThatAskedForNoACKIsSentAgain(t *testing.T) {
	for _, sleeper := range []string{"node1", "node2"} {
		inWorldOf(t, false, cluster.Config{}, func(w *world) {
			a, b := w.coalescing()
			b.expect(1, make([]byte, 8))
			w.do(sleeper, host.Sleep)
			a.post(SendWR{Opcode: Send, Bytes: []byte("hello")})
			w.do(sleeper, host.Wake)
			pass(timeout)
			b.want(0)

			before := b.Counters().SentPackets
			if a.post(write); b.Counters().SentPackets != before+1 {
				w.Errorf("after %s slept, ACKs are still coalesced", sleeper)
			}
		})
	}
}

func TestAQueueThatHasHadItsShareOfAWorkListGoesOnWithNoACK(t *testing.T) {
	inWorldOf(t, false, cluster.Config{}, func(w *world) {
		const share = 64
		a, b := w.coalescing()
		a.post(write, write, write) // so the last of its share asks for no ACK
		for range share + 1 {
			b.expect(1, make([]byte, 8))
		}
		send := func(work *fabric.Work) { ok(a.PostSend(work, &SendWR{Opcode: Send, Bytes: []byte("hello")})) }
		posts := 0
		var step func(*fabric.Work)
		step = func(work *fabric.Work) {
			if posts++; posts < share {
				send(work)
				work.Next(step)
				return
			}
			work.Next(func(*fabric.Work) { time.Sleep(2 * time.Millisecond) }) // an earlier timer fires meanwhile
			send(work)
			send(work)
		}
		work := fabric.NewWork()
		work.Next(step)
		work.Run()
		pass(time.Second)
		b.want(make([]wc.Status, share+1)...)
	})
}
