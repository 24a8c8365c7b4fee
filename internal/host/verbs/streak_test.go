package verbs_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host"
	. "github.com/ibex-fabric/ibex/internal/host/verbs" //nolint:revive // the tests read as programs do
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
	"github.com/ibex-fabric/ibex/mad"
)

const copyTime = 100 * time.Microsecond

// A streamer is a program that moves a buffer in slices. Each copy of its peer's or its own takes copyTime.
type streamer struct {
	*ring
	a, b          *end
	local, remote []byte
	from, to      SGE
}

func newStreamer(w *world, size int) *streamer {
	if min(runtime.NumCPU(), runtime.GOMAXPROCS(0)) < 2 {
		w.Skip("a worker needs a second processor")
	}
	s := &streamer{ring: new(ring), local: pattern(size, 1), remote: make([]byte, size)}
	s.a, s.b = connect(w.open("node1").create(RC, s.use), w.open("node2").create(RC), largeMTU)
	s.from, s.to = s.a.list(s.local)[0], s.b.list(s.remote)[0]
	for _, e := range []*end{s.a, s.b} {
		e.space.setBefore(func() { time.Sleep(copyTime) })
	}
	return s
}

// write posts one slice, and returns how long that took.
func (s *streamer) write(i, size int) time.Duration {
	from, to := s.from, s.to
	from.Addr += uint64(i * size)
	from.Length = uint32(size)
	to.Addr += uint64(i * size)
	began := time.Now()
	ok(s.post(s.a, at(to, SendWR{ID: uint64(i), Opcode: RDMAWrite, SGEs: []SGE{from}})))
	return time.Since(began)
}

// wantInOrder returns how many of so many requests have succeeded. The others must follow them.
func (s *streamer) wantInOrder(count int) int {
	s.a.Helper()
	pass(time.Second)
	all := pollAll(s.a.cq)
	good := len(all)
	for i, c := range all {
		if c.Status != wc.Success {
			good = min(good, i)
		}
		if c.ID != uint64(i) || i > good && c.Status != wc.WRFlushErr {
			s.a.Fatalf("completion %d is %+v", i, c)
		}
	}
	if len(all) != count {
		s.a.Errorf("%d of %d requests have completed", len(all), count)
	}
	return good
}

const (
	slice      = 4096
	sliceCount = 200
)

func TestAPosterThatDoesNotWaitGoesOnWhileAWorkerCopies(t *testing.T) {
	withMemory(t, func(w *world) {
		s := newStreamer(w, sliceCount*slice)
		var waits []int
		for i := range sliceCount {
			if s.write(i, slice) > 0 {
				waits = append(waits, i)
			}
		}
		// The first show that it does not wait. Later it is held now and then, for being far ahead.
		if len(waits) < 17 || len(waits) > 20 || waits[15] != 15 || waits[16] < 50 {
			w.Errorf("these posts have waited: %v", waits)
		}
		if s.wantInOrder(sliceCount) != sliceCount || !bytes.Equal(s.local, s.remote) {
			w.Error("not all has arrived")
		}
	})
}

func TestAPosterThatWaitsHasItsWorkDoneInTheDoorbell(t *testing.T) {
	withMemory(t, func(w *world) {
		for name, wait := range map[string]func(s *streamer){
			"for its completion": func(s *streamer) { s.a.want(0) },
			"for an answer":      func(s *streamer) { s.b.post(write) },
		} {
			s := newStreamer(w, sliceCount*slice)
			for i := range 50 {
				if took := s.write(i, slice); took < 2*copyTime {
					w.Fatalf("waiting %s, post %d took %v", name, i, took)
				}
				wait(s)
				pass(time.Millisecond)
			}
		}
	})
}

func TestRequestsThatAreLeftInTheRingAreNotLost(t *testing.T) {
	withMemory(t, func(w *world) {
		const posts = 60
		for _, c := range []struct {
			name    string
			change  func(s *streamer)
			succeed bool
		}{
			{"nothing", func(*streamer) {}, true},
			{"a drain", func(s *streamer) {
				s.a.moveTo(SQD)
				pass(time.Second)
				s.a.moveTo(RTS)
			}, true},
			{"a peer that stalls for a while", func(s *streamer) {
				defer s.b.space.stall()()
				pass(time.Second)
			}, true},
			{"the Error state", func(s *streamer) { s.a.moveTo(Error) }, false},
			{"a peer that fails", func(s *streamer) { s.b.moveTo(Error) }, false},
			{"a removal", func(*streamer) { w.do("node1", host.Unplug) }, false},
		} {
			s := newStreamer(w, sliceCount*slice)
			for i := range posts {
				s.write(i, slice)
			}
			if !s.IsRung() {
				w.Fatal("the ring is empty")
			}
			c.change(s)
			if good := s.wantInOrder(posts); (good == posts) != c.succeed || !bytes.Equal(s.local[:good*slice], s.remote[:good*slice]) {
				w.Errorf("after %s, %d have succeeded, or the bytes differ", c.name, good)
			}
		}
	})
}

func TestAResetEndsAStreak(t *testing.T) {
	withMemory(t, func(w *world) {
		s := newStreamer(w, sliceCount*slice)
		for i := range 60 {
			s.write(i, slice)
		}
		s.a.moveTo(Reset)
		w.is("a post", s.post(s.a, write), ErrInvalid)
		if s.released != 61 {
			w.Errorf("%d slots are free again", s.released)
		}
	})
}

func TestALongMessageIsFetchedWhileItIsStored(t *testing.T) {
	withMemory(t, func(w *world) {
		const chunks = 8
		s := newStreamer(w, chunks*mib/4)
		if took := s.write(0, len(s.local)); took != (chunks+1)*copyTime {
			w.Errorf("%d fetches and as many stores of %v each took %v", chunks, copyTime, took)
		}
		if s.a.want(0); !bytes.Equal(s.local, s.remote) {
			w.Error("the bytes differ")
		}
	})
}

func TestARemovalEndsAStreakAtOnce(t *testing.T) {
	withMemory(t, func(w *world) {
		s := newStreamer(w, sliceCount*slice)
		for i := range 40 {
			s.write(i, slice)
		}
		defer s.a.space.stall()()
		pass(time.Millisecond)
		w.do("node1", host.Unplug)
		w.is("a post", s.post(s.a, write), mad.ErrRemoved)
	})
}

func TestAQueueThatAStreakHasCloggedIsExplained(t *testing.T) {
	withMemory(t, func(w *world) {
		r := new(ring)
		a, b := connect(w.open("node1").create(RC, r.use, onlyIfAsked), w.open("node2").create(RC), largeMTU)
		wr := at(b.list(make([]byte, slice))[0], SendWR{Opcode: RDMAWrite, SGEs: a.list(make([]byte, slice))})
		a.space.setBefore(func() { time.Sleep(copyTime) })
		for range 256 {
			ok(r.post(a, wr))
		}
		before := must(w.cluster.Why(""))
		ok(r.post(a)) // the provider refuses the next, and rings
		if after := must(w.cluster.Why("")); len(before) != 0 || len(after) != 1 {
			w.Errorf("the records are %+v, and then %+v", before, after)
		}
		pass(time.Second)
	})
}

// randomStreak prepares writes and reads of up to three chunks on a new connection. The
// result posts them, calling before for each, and checks them a minute later.
func randomStreak(near, far *client, random *rand.Rand) func(before func(i int)) {
	const posts = 150
	queue := new(ring)
	cq := must(near.context.CreateCQ(CQInit{Depth: posts}))
	a, b := connect(near.create(RC, queue.use, func(init *QPInit) { init.SendCQ = cq }), far.create(RC), largeMTU)
	var requests []SendWR
	var sources, targets [][]byte
	for i := range posts {
		size := 1024 + random.IntN(9000)
		if random.IntN(25) == 0 {
			size = 200_000 + random.IntN(580_000)
		}
		sources, targets = append(sources, pattern(size, byte(i))), append(targets, make([]byte, size))
		local, remote, op := sources[i], targets[i], RDMAWrite
		if random.IntN(6) == 0 {
			local, remote, op = remote, local, RDMARead
		}
		requests = append(requests, at(b.list(remote)[0], SendWR{ID: uint64(i), Opcode: op, SGEs: a.list(local)}))
	}
	return func(before func(int)) {
		for i, wr := range requests {
			before(i)
			ok(queue.post(a, wr))
		}
		time.Sleep(time.Minute)
		done := make([]wc.Completion, posts)
		cq.Poll(done)
		for i, c := range done {
			if c.Status != wc.Success || c.ID != uint64(i) || !bytes.Equal(sources[i], targets[i]) {
				a.Errorf("completion %d is %+v, or its bytes differ", i, c)
				return
			}
		}
	}
}

// Four connections among three contexts post at once, with loss and a rate that come and go.
func TestConcurrentStreaksKeepTheirOrderAndTheirBytes(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		inWorldOf(t, true, cluster.Config{}, func(w *world) {
			w.Log("seed", seed)
			clients := []*client{w.open("node1"), w.open("node2"), w.open("node3")}
			toggle := func(d *fabric.Damage) {
				d.Loss = float64(seed%2)*0.01 - d.Loss
				d.Rate = seed/2*1e9 - d.Rate
			}
			var posters sync.WaitGroup
			for k := range 4 {
				run := randomStreak(clients[k%3], clients[(k+1)%3], rand.New(rand.NewPCG(seed, uint64(k))))
				posters.Go(func() {
					run(func(i int) {
						if k == 0 && i%50 == 25 {
							ok(w.node("node2").SetDamage(1, toggle))
						}
					})
				})
			}
			posters.Wait()
		})
	}
}
