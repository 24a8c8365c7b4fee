package ipoib_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/ipoib"
	"github.com/ibex-fabric/ibex/mad"
)

const (
	subjectPort = "node1/mlx5_0:1"
	subject     = "node1 ib0"
)

func (w *world) retrain(width ib.Width) error {
	return w.DamageLink(subjectPort, func(d *fabric.Damage) { d.Width, d.Speed = width, ib.SDR })
}

func (w *world) mustBeDown(why string) {
	w.Helper()
	if s := w.status(subject); s.Carrier || s.Groups != 0 || s.Hardware != "" || !strings.Contains(s.Why, why) {
		w.Fatalf("want exactly the down state, for %q: %+v", why, s)
	}
	synctest.Wait() // nothing waits for the answer to a leave
	if groups := w.groupsOf(subject); len(groups) != 0 {
		w.Fatalf("the SA still has it in %v", groups)
	}
}

func TestRatesCompareAsSpeeds(t *testing.T) {
	t.Parallel()
	inBubble(t, cluster.Config{}, func(w *world) {
		w.mustTalk(subject, "node5 ib0")
		w.then(w.retrain(ib.Width1x))
		w.mustBeDown("port runs at 2.5 Gb/s, the broadcast group needs 10 Gb/s")
		// The code of 5 Gb/s is above that of 10.
		w.then(w.retrain(ib.Width2x))
		w.mustBeDown("port runs at 5 Gb/s, the broadcast group needs 10 Gb/s")
		if w.reaches(subject, "node5 ib0", 0) || w.status(subject).Dropped["no_carrier"] != 1 {
			w.Errorf("a packet passed, or was not counted: %+v", w.status(subject))
		}
		w.then(w.retrain(ib.Width4x))
		w.mustTalk(subject, "node5 ib0")
	})
}

// A trap makes one step of the subject's go wrong, while it is armed.
type trap struct {
	armed  atomic.Bool
	mu     sync.Mutex
	sprung []time.Time
}

func (w *world) setTrap(at string, spring func(ctx context.Context, perform func() error) error) *trap {
	tr := new(trap)
	synctest.Wait()
	ipoib.Intercept(w.host("node1").Network(), func(ctx context.Context, step string, perform func() error) error {
		switch {
		case !tr.armed.Load():
		case step == at:
			tr.mu.Lock()
			tr.sprung = append(tr.sprung, time.Now())
			tr.mu.Unlock()
			return spring(ctx, perform)
		}
		return perform()
	})
	return tr
}

func (tr *trap) times() []time.Time {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return slices.Clone(tr.sprung)
}

func (w *world) bounce() {
	w.ok(w.SetLink(subjectPort, false))
	w.then(w.SetLink(subjectPort, true))
}

var steps = map[string]string{
	"port query": "query the port", "group query": "find the broadcast group", "join": "join the broadcast group",
}

func TestEachStepFailsAndLeavesTheDownState(t *testing.T) {
	failures := map[string]func(context.Context, func() error) error{
		"refusal": func(context.Context, func() error) error { return mad.StatusNoResources },
		"timeout": func(context.Context, func() error) error { return mad.ErrTimeout },
		// The SA did what was asked, so there is something to undo.
		"lost answer": func(_ context.Context, perform func() error) error { _ = perform(); return mad.ErrTimeout },
	}
	for step, why := range steps {
		for name, failure := range failures {
			t.Run(step+" by "+name, func(t *testing.T) {
				inBubble(t, cluster.Config{}, func(w *world) {
					tr := w.setTrap(step, failure)
					w.mustTalk(subject, "node5 ib0")
					usage := w.host("node1").Usage()
					tr.armed.Store(true)
					w.ok(w.SetLink(subjectPort, false), w.SetLink(subjectPort, true))
					time.Sleep(5 * time.Minute)
					synctest.Wait()
					if s := w.Status(); s.Settled != (name == "refusal") {
						w.Errorf("only a refusal lets the subnet settle: %+v", s)
					}
					w.mustBeDown(why)
					if tries := len(tr.times()); tries < 20 || tries > 80 {
						w.Errorf("%d tries in five minutes are no back-off to 16 s", tries)
					}
					tr.armed.Store(false)
					time.Sleep(17 * time.Second)
					w.mustTalk(subject, "node5 ib0")
					if now := w.host("node1").Usage(); now != usage {
						w.Errorf("the host holds %+v, and held %+v", now, usage)
					}
				})
			})
		}
	}
}

func TestEachEventInTheMiddleOfEachStep(t *testing.T) {
	events := map[string]func(*world){
		"bounce":  (*world).bounce,
		"retrain": func(w *world) { w.then(w.retrain(ib.Width1x)); w.then(w.retrain(ib.Width4x)) },
		"sleep": func(w *world) {
			w.then(w.Inject(w.Context(), fault.Power{Name: "node1", Action: host.Sleep}), w.Inject(w.Context(), fault.Power{Name: "node1", Action: host.Wake}))
		},
		"unplug": func(w *world) {
			w.then(w.Inject(w.Context(), fault.Adapter{Name: "node1/mlx5_0", Action: host.Unplug}), w.Inject(w.Context(), fault.Adapter{Name: "node1/mlx5_0", Action: host.Plug}))
		},
	}
	for _, step := range []string{"port query", "group query", "join", "other join"} {
		for name, event := range events {
			for _, made := range []bool{false, true} {
				t.Run(fmt.Sprint(name, " in ", step, ", made ", made), func(t *testing.T) {
					inBubble(t, cluster.Config{}, func(w *world) {
						tr := w.setTrap(step, func(ctx context.Context, perform func() error) error {
							if made {
								_ = perform()
							}
							<-ctx.Done()
							return ctx.Err()
						})
						w.mustTalk(subject, "node5 ib0")
						groups := w.groupsOf(subject)
						tr.armed.Store(true)
						w.ok(w.SetLink(subjectPort, false), w.SetLink(subjectPort, true))
						time.Sleep(time.Second)
						tr.armed.Store(false)
						began := time.Now()
						event(w)
						if len(tr.times()) == 0 || time.Since(began) > time.Second || w.status(subject).Restarts != 0 {
							w.Errorf("%d steps were caught, and it took %v: %+v", len(tr.times()), time.Since(began), w.status(subject))
						}
						w.mustTalk(subject, "node5 ib0")
						if now := w.groupsOf(subject); len(now) < len(groups) || w.status(subject).Groups != 4 {
							w.Errorf("it is in %v, and was in %v: %+v", now, groups, w.status(subject))
						}
					})
				})
			}
		}
	}
}

func TestTheWatchdogRestartsAStuckInterface(t *testing.T) {
	for _, step := range []string{"join", "path query"} {
		t.Run(step, func(t *testing.T) {
			inBubble(t, cluster.Config{}, func(w *world) {
				tr := w.setTrap(step, func(ctx context.Context, _ func() error) error { <-ctx.Done(); return ctx.Err() })
				tr.armed.Store(true)
				w.ok(w.SetLink(subjectPort, false), w.SetLink(subjectPort, true))
				time.Sleep(time.Second)
				stack := &bareStack{edges: map[string]*bareEdge{}}
				w.stacks["node1"] = stack
				must(w.host("node1").Network().Use(stack))
				if w.reaches(subject, "node5 ib0", 0) {
					w.Fatal("it is not stuck")
				}
				tr.armed.Store(false)
				time.Sleep(10 * time.Second)
				w.mustTalk(subject, "node5 ib0")
				if s := w.status(subject); s.Restarts != 1 {
					w.Errorf("%+v", s)
				}
			})
		})
	}
}

func TestTheGroupDecidesMTUAndQKey(t *testing.T) {
	t.Parallel()
	inBubble(t, cluster.Config{Manager: partitions("Default=0x7fff, ipoib, mtu=5, Q_Key=0x1234 : ALL=full;")}, func(w *world) {
		source, sink := w.edge(subject), w.edge("node5 ib0")
		for _, size := range []int{4092, 4093} {
			source.out <- ipPacket(sink.Addresses[0].Addr(), 253, make([]byte, size-20))
		}
		got, s := sink.arrived(), w.status(subject)
		if len(got) != 1 || len(got[0]) != 4092 || source.MTU != 4092 || s.Dropped["too_long"] != 1 {
			w.Errorf("%d packets came: %+v", len(got), s)
		}
	})
}

func TestASilentSAIsWaitedForOnceForAllGroups(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		tr := w.setTrap("other join", func(context.Context, func() error) error {
			time.Sleep(500 * time.Millisecond)
			return mad.ErrTimeout
		})
		w.mustTalk(subject, "node5 ib0")
		tr.armed.Store(true)
		began := time.Now()
		w.ok(w.SetLink(subjectPort, false), w.SetLink(subjectPort, true), w.Wait(w.Context()))
		if took := time.Since(began); took < 4*time.Second || took > 5*time.Second {
			w.Errorf("it settled after %v, want four tries of a second", took)
		}
		tr.armed.Store(false)
		time.Sleep(17 * time.Second)
		if s := w.status(subject); s.Groups != 4 {
			w.Errorf("with the SA back: %+v", s)
		}
	})
}
