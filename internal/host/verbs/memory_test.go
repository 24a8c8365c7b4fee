package verbs_test

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/host"
	. "github.com/ibex-fabric/ibex/internal/host/verbs" //nolint:revive // the tests read as programs do
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
)

const mib = 1 << 20

// workerWait is how long a sender's worker stays in a peer's memory that blocks, before another takes over.
const workerWait = 4 * time.Millisecond

func withMemory(t *testing.T, test func(*world)) {
	t.Parallel()
	inWorldOf(t, true, cluster.Config{}, test)
}

func largeMTU(attr *QPAttr) { attr.PathMTU = ib.MTU4096 }

// later runs f on its own goroutine, and returns how to ask whether it has returned.
func later(f func()) (returned func() bool) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return func() bool {
		synctest.Wait()
		select {
		case <-done:
			return true
		default:
			return false
		}
	}
}

func TestMemoryMovesInChunks(t *testing.T) {
	withMemory(t, func(w *world) {
		for _, op := range []Opcode{RDMAWrite, Send, RDMARead} {
			a, b := w.pair(RC)
			local, remote := pattern(mib+100, 1), pattern(mib+100, 2)
			b.expect(1, remote)
			a.post(at(b.list(remote)[0], SendWR{Opcode: op, SGEs: a.list(local)}))
			if a.want(0); !bytes.Equal(local, remote) {
				w.Errorf("opcode %d: the bytes differ", op)
			}
			want := []int{mib / 4, mib / 4, mib / 4, mib / 4, 100}
			if !slices.Equal(a.space.calls, want) || !slices.Equal(b.space.calls, want) {
				w.Errorf("opcode %d: copies of %v and %v bytes", op, a.space.calls, b.space.calls)
			}
		}
	})
}

func TestADoorbellHasDoneTheWorkWhenItReturns(t *testing.T) {
	withMemory(t, func(w *world) {
		queue := new(ring)
		a, b := connect(w.open("node1").create(RC, queue.use), w.open("node2").create(RC), largeMTU)
		polled := make([]wc.Completion, 2)
		for _, op := range []Opcode{RDMAWrite, RDMARead} {
			ok(queue.post(a, at(b.list(make([]byte, mib))[0], SendWR{Opcode: op, SGEs: a.list(pattern(mib, 1))})))
			if n := a.cq.Poll(polled); n != 1 || polled[0].Cause != nil {
				w.Errorf("opcode %d: %+v", op, polled[:n])
			}
		}

		// Past its bound it returns, and the work goes on.
		a.space.setBefore(func() { time.Sleep(2 * time.Millisecond) })
		began := time.Now()
		ok(queue.post(a, at(b.list(make([]byte, 4*mib))[0], SendWR{Opcode: RDMAWrite, SGEs: a.list(make([]byte, 4*mib))})))
		if took := time.Since(began); took > 7*time.Millisecond || a.cq.Poll(polled) != 0 {
			w.Errorf("it took %v", took)
		}
		pass(time.Second)
		a.want(0)
	})
}

func TestAMemoryThatBlocksForEverDelaysNobodyElse(t *testing.T) {
	withMemory(t, func(w *world) {
		queue := new(ring)
		peer, stuck := connect(w.open("node1").create(RC, queue.use), w.open("node2").create(RC))
		defer stuck.space.stall()()
		stuck.expect(1, make([]byte, 8))
		hello := SendWR{Opcode: Send, Bytes: []byte("hello")}
		began := time.Now()
		ok(queue.post(peer, hello))
		if took := time.Since(began); took > 5*time.Millisecond {
			w.Errorf("the peer's post took %v", took)
		}

		// Other connections of the peer's context, and other contexts of the same adapter.
		began = time.Now()
		a, b := connect(peer.create(RC), w.open("node2").create(RC))
		a.post(at(b.list(make([]byte, mib))[0], SendWR{Opcode: RDMAWrite, SGEs: a.list(make([]byte, mib))}),
			at(b.list(make([]byte, 8))[0], SendWR{Opcode: AtomicFetchAndAdd, SGEs: a.list(make([]byte, 8))}))
		a.want(0, 0)
		ok(must(w.cluster.Host("node2")).Do(w.Context(), host.Request{Action: host.Unplug, Device: "mlx5_0"}))
		if took := time.Since(began); took != 0 {
			w.Errorf("another context's work and an unplug took %v", took)
		}
		stuck.wantEvents(DeviceFatal)
		stuck.want() // the buffer is not given back while the copy may still touch it

		pass(time.Minute)
		peer.want(wc.RetryExcErr)
	})
}

func TestWhatGivesABufferBackFollowsTheCopy(t *testing.T) {
	type scene struct {
		*end
		region *MR
		window *MW
	}
	calls := map[string]func(s scene){
		"deregistration":   func(s scene) { _ = s.region.Dereg() },
		"freeing a window": func(s scene) { _ = s.window.Dealloc() },
		"a flush":          func(s scene) { _ = s.Modify(QPAttr{State: Error}, MaskState) },
		"a reset":          func(s scene) { _ = s.Modify(QPAttr{State: Reset}, MaskState) },
		"destruction":      func(s scene) { _ = s.Destroy() },
		"closing":          func(s scene) { s.context.Close() },
	}
	withMemory(t, func(w *world) {
		for name, call := range calls {
			for _, removed := range []bool{false, true} {
				a, b := w.pair(RC)
				memory := []byte("....")
				s := scene{b, b.register(memory, allAccess), must(b.pd.AllocMW(MWType1))}
				ok(b.PostRecv(&RecvWR{SGEs: []SGE{s.region.SGE()}}))
				resume := b.space.stall()
				a.post(SendWR{Opcode: Send, Flags: Inline, Bytes: []byte("late")})
				synctest.Wait()
				if removed {
					w.do("node2", host.Unplug)
					w.do("node2", host.Plug)
				}
				returned := later(func() { call(s) })
				if a.want(); returned() || len(pollAll(b.cq)) > 0 {
					w.Errorf("%s (removed: %v) did not wait for the copy", name, removed)
				}
				if resume(); !returned() || string(memory) != "late" {
					w.Errorf("%s (removed: %v) has left %q", name, removed, memory)
				}
				a.context.Close()
			}
		}
	})
}

func TestAnInvalidationCompletesAfterTheCopy(t *testing.T) {
	withMemory(t, func(w *world) {
		a, b := w.pair(RC)
		mw := b.newWindow(MWType2)
		b.post(mw.request())
		b.want(0)
		resume := b.space.stall()
		a.post(mw.write(0, "ab"))
		b.post(SendWR{Opcode: LocalInv, Immediate: mw.key()})
		b.want()
		resume()
		a.want(0)
		if b.want(0); string(mw.memory) != "..ab...." {
			w.Errorf("the memory is %q", mw.memory)
		}
	})
}

func TestASlowReceiverHoldsItsSenderBack(t *testing.T) {
	const size = 8 * mib
	withMemory(t, func(w *world) {
		for _, c := range []struct {
			qpType QPType
			op     Opcode
		}{{RC, RDMAWrite}, {UC, RDMAWrite}, {RC, RDMARead}} {
			// With no retry, and a timeout of 8 µs.
			a, b := w.pair(c.qpType, largeMTU, func(attr *QPAttr) { attr.Timeout, attr.RetryCnt = 1, 0 })
			receiver := map[Opcode]*end{RDMAWrite: b, RDMARead: a}[c.op]
			local, remote := pattern(size, 1), pattern(size, 2)
			resume := receiver.space.stall()
			a.post(at(b.list(remote)[0], SendWR{Opcode: c.op, SGEs: a.list(local)}))
			pass(time.Second)
			if staged := receiver.Counters().ReceivedBytes; staged > 3*mib/2 {
				w.Errorf("%v: %d bytes are staged", c, staged)
			}
			resume()
			if a.want(0); !bytes.Equal(local, remote) || a.Counters().Resends != 0 {
				w.Errorf("%v: the bytes differ, or were sent again: %+v", c, a.Counters())
			}
		}
	})
}

func TestAStalledReceiverDelaysADatagramSenderOnceAndBriefly(t *testing.T) {
	const count = 250
	withMemory(t, func(w *world) {
		a, stalled := w.pair(UD)
		healthy, _ := connect(w.open("node3").create(UD), a.create(UD))
		defer stalled.space.stall()()
		wr := a.datagram(stalled, string(make([]byte, 4096)), func(ah *AHAttr) { ah.Global, ah.GID = true, stalled.gid() })
		inbox := stalled.list(make([]byte, 5000))
		for range count {
			ok(stalled.PostRecv(&RecvWR{SGEs: inbox}))
			a.post(wr)
		}
		healthy.expect(1, make([]byte, 64))
		a.post(a.datagram(healthy, "x"))
		healthy.want()
		pass(workerWait + 20*time.Millisecond)
		healthy.want(0)
	})
}

func TestAStalledReceiverDelaysNoDoorbellForAnother(t *testing.T) {
	withMemory(t, func(w *world) {
		queue := new(ring)
		a, stalled := connect(w.open("node1").create(UD, queue.use), w.open("node2").create(UD))
		healthy, _ := connect(w.open("node3").create(UD), a.create(UD))
		defer stalled.space.stall()()
		stalled.expect(1, make([]byte, 64))
		ok(queue.post(a, a.datagram(stalled, "x")))
		healthy.expect(1, make([]byte, 64))
		began := time.Now()
		ok(queue.post(a, a.datagram(healthy, "x")))
		if healthy.want(0); time.Since(began) != 0 {
			w.Errorf("the post took %v", time.Since(began))
		}
	})
}

func TestSendersThatFindStagingFullWaitAndLoseNothing(t *testing.T) {
	const senders, size = 530, 130 << 10 // each takes a whole chunk
	withMemory(t, func(w *world) {
		near, far := w.open("node1"), w.open("node2")
		resume := far.space.stall()
		wr := at(far.list(make([]byte, size))[0], SendWR{Opcode: RDMAWrite, SGEs: near.list(pattern(size, 1))})
		var last *end
		for range senders {
			var a *end
			a, last = connect(near.create(RC), far.create(RC), largeMTU, func(attr *QPAttr) { attr.Timeout, attr.RetryCnt = 0, 0 })
			a.post(wr)
			pass(workerWait)
		}
		if near.want(); last.Counters().OutOfSequence == 0 {
			w.Error("staging has had room for all")
		}
		resume()
		near.want(make([]wc.Status, senders)...)
	})
}

func TestShortSendsIntoLongReceivesHoldLittle(t *testing.T) {
	withMemory(t, func(w *world) {
		a, b := w.pair(UC)
		defer b.space.stall()()
		inbox := make([]byte, mib/4)
		for range 100 {
			b.expect(1, inbox)
			a.post(SendWR{Opcode: Send, SGEs: a.list(make([]byte, mtu+1))})
		}
		pass(workerWait)
		a.want(make([]wc.Status, 100)...)
	})
}

func TestASendersOwnSlowMemoryIsNoFaultOfThePeers(t *testing.T) {
	withMemory(t, func(w *world) {
		a, b := w.pair(RC)
		a.space.setBefore(func() { time.Sleep(20 * time.Second) })
		a.post(at(b.list(make([]byte, mib/2))[0], SendWR{Opcode: RDMAWrite, SGEs: a.list(make([]byte, mib/2))}))
		pass(time.Minute)
		a.want(0)

		// A retry has begun to read the buffer again when the first ACK comes.
		a, b = w.wired(RC)
		a.post(at(b.list(make([]byte, 8))[0], SendWR{Opcode: RDMAWrite, SGEs: a.list(make([]byte, 8))}))
		b.give(a.take()...)
		resume := a.space.stall()
		pass(timeout)
		a.give(b.take()...)
		a.want()
		resume()
		a.want(0)
	})
}

func TestAFenceWaitsForTheReadToBeStored(t *testing.T) {
	withMemory(t, func(w *world) {
		a, b := w.pair(RC)
		local := a.list(make([]byte, 8))
		a.space.unmap(local[0].Addr)
		resume := a.space.stall()
		b.expect(1)
		a.post(at(b.list(make([]byte, 8))[0], SendWR{Opcode: RDMARead, SGEs: local}), SendWR{Opcode: Send, Flags: Fence})
		b.want()
		resume()
		a.want(wc.LocProtErr, wc.WRFlushErr)
		b.want()
	})
}

func TestMemoryThatHasBeenUnmapped(t *testing.T) {
	withMemory(t, func(w *world) {
		for _, c := range []struct {
			op            Opcode
			size          int
			local         bool
			sent, receive wc.Status
		}{
			{Send, 8, true, wc.LocProtErr, 0}, {RDMARead, 8, true, wc.LocProtErr, 0}, {AtomicFetchAndAdd, 8, true, wc.LocProtErr, 0},
			{Send, 8, false, wc.RemOpErr, wc.LocProtErr}, {RDMAWrite, mib, false, wc.RemAccessErr, wc.WRFlushErr},
			{RDMARead, mib, false, wc.RemAccessErr, wc.WRFlushErr}, {AtomicFetchAndAdd, 8, false, wc.RemAccessErr, wc.WRFlushErr},
		} {
			a, b := w.pair(RC)
			local, remote, next := a.list(make([]byte, c.size)), b.list(make([]byte, c.size)), make([]byte, 4)
			ok(b.PostRecv(&RecvWR{SGEs: remote}))
			if c.local {
				a.space.unmap(local[0].Addr)
			} else {
				b.space.unmap(remote[0].Addr)
			}
			a.post(write, at(remote[0], SendWR{Opcode: c.op, SGEs: local}), at(b.list(next)[0], SendWR{Opcode: RDMAWrite, SGEs: a.list([]byte("next")), Flags: Fence}))
			if w.is("the cause", a.want(0, c.sent, wc.WRFlushErr)[1].Cause, errUnmapped); !c.local {
				b.want(c.receive)
			}
			if slices.Max(next) != 0 {
				w.Errorf("%+v: a later write was carried out", c)
			}
		}
	})
}

func TestAtomicsOfTwoContextsOnOneWordDoNotMix(t *testing.T) {
	withMemory(t, func(w *world) {
		counter := make([]byte, 8)
		var requesters []*end
		for range 2 {
			a, b := w.pair(RC)
			b.space.setBefore(func() { time.Sleep(time.Millisecond) })
			add := at(b.list(counter)[0], SendWR{Opcode: AtomicFetchAndAdd, SGEs: a.list(make([]byte, 8)), CompareAdd: 0x0100000000000001})
			a.post(add, add, add)
			requesters = append(requesters, a)
		}
		pass(time.Second)
		for _, a := range requesters {
			a.want(0, 0, 0)
		}
		if counter[0] != 6 {
			w.Errorf("six additions have left %x", counter)
		}
	})
}
