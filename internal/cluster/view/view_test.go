package view_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/cluster/view"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A watcher is a page: it has only the updates to go by.
type watcher struct {
	t       *testing.T
	tracker *view.Tracker
	view.Update
	last view.Update
}

func watch(t *testing.T, source view.Source) *watcher {
	w := &watcher{t: t, tracker: view.NewTracker(source)}
	w.poll()
	return w
}

// poll lets a second pass, and checks that the updates add up to the whole.
func (w *watcher) poll() {
	w.t.Helper()
	time.Sleep(time.Second)
	if w.last = w.tracker.Since(w.t.Context(), w.last.Version); w.last.Whole {
		w.Update = w.last
	}
	for _, n := range w.last.Nodes {
		w.Nodes[n.Index] = n
	}
	for _, l := range w.last.Links {
		w.Links[l.Index] = l
	}
	if w.last.Faults != nil {
		w.Faults = w.last.Faults
	}
	w.Version, w.Managers = w.last.Version, w.last.Managers
	if diff := cmp.Diff(w.tracker.Since(w.t.Context(), ""), w.Update, cmpopts.IgnoreUnexported(view.ManagerState{})); diff != "" {
		w.t.Fatalf("the whole (-) and the sum of updates (+) differ:\n%s", diff)
	}
	synctest.Wait()
}

// link returns the link at a port, as seen from there.
func (w *watcher) link(port string) view.Link {
	w.t.Helper()
	for _, l := range w.Links {
		switch port {
		case fmt.Sprintf("%s:%d", w.Nodes[l.B].Name, l.BPort):
			l.RateAB, l.RateBA = l.RateBA, l.RateAB
			return l
		case fmt.Sprintf("%s:%d", w.Nodes[l.A].Name, l.APort):
			return l
		}
	}
	w.t.Fatalf("there is no link at %s", port)
	return view.Link{}
}

func (w *watcher) node(name string) view.Node {
	return w.Nodes[slices.IndexFunc(w.Nodes, func(n view.Node) bool { return n.Name == name })]
}

func (w *watcher) expect(what string, got, want any) {
	w.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// withBothSources runs a test on the default cluster, seen directly and through its manager.
func withBothSources(t *testing.T, test func(t *testing.T, rig *smtest.Rig, source view.Source, managed bool)) {
	for name, managed := range map[string]bool{"cluster": false, "managed": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rig := smtest.Start(t, smtest.Load(t, ""))
				manager := rig.Up(rig.Open("spine1"), sm.Config{SweepInterval: -1})
				smtest.Check(t, rig.Wait(t.Context()))
				var source view.Source = rig.Cluster
				if managed {
					m := view.NewManaged(manager, rig.Open("spine1"))
					defer m.Close()
					source = m
				}
				test(t, rig, source, managed)
			})
		})
	}
}

func TestFaultsShow(t *testing.T) {
	t.Parallel()
	withBothSources(t, func(t *testing.T, rig *smtest.Rig, source view.Source, managed bool) {
		w := watch(t, source)
		w.expect("size", []int{len(w.Nodes), len(w.Links)}, []int{22, 24})
		w.expect("manager", w.Managers[0].Port, "spine1:0")
		w.expect("host", w.node("node3/mlx5_1").Host, "node3")

		smtest.Check(t, rig.SetLink("leaf1:8", false))
		smtest.Check(t, rig.DamageLink("leaf2:7", func(d *fabric.Damage) { d.Width = ib.Width2x }))
		smtest.Check(t, rig.DamageLink("leaf2:8", func(d *fabric.Damage) { d.Speed = ib.QDR }))
		smtest.Check(t, rig.Inject(t.Context(), fault.Switch{Name: "leaf4", Off: true}))
		smtest.Check(t, rig.Wait(t.Context()))
		smtest.Check(t, rig.SetCounters("leaf3:7", map[string]uint64{"SymbolErrorCounter": 70000, "PortRcvErrors": 3, "PortXmitDiscards": 5}, nil))
		w.poll()
		w.poll()
		cut, narrow, slow, noisy := w.link("leaf1:8"), w.link("leaf2:7"), w.link("leaf2:8"), w.link("leaf3:7")
		w.expect("cut", []any{cut.State, cut.Link, cut.Downs, cut.Cut}, []any{ib.PortDown, "", 1, !managed})
		w.expect("narrow", []any{narrow.State, narrow.Link, narrow.Best}, "[Active 2xNDR 4xNDR]")
		w.expect("slow", []any{slow.State, slow.Link, slow.Best}, "[Active 4xQDR 4xNDR]")
		w.expect("noisy", []any{noisy.Best, noisy.Errors, noisy.Discards}, []any{"", 70003, 5})
		w.expect("switch", w.node("leaf4").State, map[bool]string{false: "off", true: "unreachable"}[managed])
		if !managed {
			w.expect("words", []string{narrow.Fault, w.link("leaf4:1").Why}, "[trains to 2x at most leaf4 is off]")
		}

		smtest.Check(t, rig.Mend(t.Context(), ""))
		smtest.Check(t, rig.Wait(t.Context()))
		w.poll()
		w.expect("a new layout", w.last.Whole, false)
		w.expect("unsound", slices.IndexFunc(w.Links, func(l view.Link) bool { return l.State != ib.PortActive || l.Best != ib.Link{} }), -1)
	})
}

func TestNewNodesAndCablesShow(t *testing.T) {
	t.Parallel()
	withBothSources(t, func(t *testing.T, rig *smtest.Rig, source view.Source, _ bool) {
		w := watch(t, source)
		smtest.Check(t, rig.AddHost(cluster.NewNode{Name: "extra", To: []string{"leaf1:5"}}))
		smtest.Check(t, rig.Wait(t.Context()))
		w.poll()
		w.expect("added", []any{w.last.Whole, len(w.Nodes), w.link("extra/mlx5_0:1").State}, "[true 23 Active]")
		smtest.Check(t, rig.MoveHost("extra", []string{"leaf2:5"}))
		smtest.Check(t, rig.Wait(t.Context()))
		w.poll()
		w.expect("moved", []any{w.last.Whole, len(w.Links), w.link("leaf2:5").Index}, []any{true, 25, w.link("extra/mlx5_0:1").Index})
	})
}

func TestRatesAndQuiet(t *testing.T) {
	t.Parallel()
	withBothSources(t, func(t *testing.T, rig *smtest.Rig, source view.Source, managed bool) {
		w := watch(t, source)
		smtest.Check(t, rig.SetCounters("leaf1:8", nil, map[string]float64{"PortXmitData": 2.5e9, "PortRcvData": 1e8}))
		for range 4 {
			w.poll()
		}
		w.expect("rates", []float64{w.link("leaf1:8").RateAB, w.link("leaf1:8").RateBA}, []float64{1e10, 4e8})
		w.expect("steady traffic is a change", slices.Contains(w.last.Links, w.Links[w.link("leaf1:8").Index]), false)
		if !managed { // or the MADs that read the counters are traffic too, in no fixed order
			w.expect("changes", len(w.last.Links)+len(w.last.Nodes), 0)
		}

		before := smtest.Must(rig.Counters("leaf2:7"))(t)["PortRcvPkts"]
		time.Sleep(time.Hour)
		source.Look(t.Context(), view.NoCounters)
		synctest.Wait()
		w.expect("packets while nobody looks", smtest.Must(rig.Counters("leaf2:7"))(t)["PortRcvPkts"], before)
		w.poll()
		w.expect("a look sends MADs", smtest.Must(rig.Counters("leaf2:7"))(t)["PortRcvPkts"] > before, managed)
	})
}

// The counters say which way packets really take.
func TestRoutesAreThoseOfPackets(t *testing.T) {
	t.Parallel()
	withBothSources(t, func(t *testing.T, rig *smtest.Rig, source view.Source, _ bool) {
		route := func(from, to string) view.Route {
			smtest.Check(t, rig.Wait(t.Context()))
			synctest.Wait() // the fabric settles before the test's own manager publishes its sweep
			s := source.Look(t.Context(), view.NoCounters)
			return smtest.Must(s.Route(from, to))(t)
		}
		client := rig.Client("node1")
		var r view.Route
		for range 2 {
			old := r
			if r = route("node1", "node8"); len(r.Hops) != 4 || r.Error != "" || slices.Equal(r.Hops, old.Hops) {
				t.Fatalf("%+v, after %+v", r, old)
			}
			synctest.Wait()
			received := func() (counts []uint64) {
				for _, hop := range r.Hops {
					counts = append(counts, smtest.Must(rig.Counters(hop.In))(t)["PortRcvPkts"])
				}
				return counts
			}
			before := received()
			smtest.Check(t, client.GetCounters(t.Context(), r.LID, 1, new(mad.PortCounters)))
			for i, after := range received() {
				if after != before[i]+1 {
					t.Errorf("%d packets came in at %s", after-before[i], r.Hops[i].In)
				}
			}
			if old.Hops == nil {
				smtest.Check(t, rig.SetLink(r.Hops[2].Out, false))
			}
		}
		smtest.Check(t, rig.SetLink("node1/mlx5_0:1", false))
		if r := route("node1", "spine2"); r.From != "node1/mlx5_1:1" || r.To != "spine2:0" || len(r.Hops) != 2 {
			t.Errorf("from a host with one link down: %+v", r)
		}
		if r := route("node1/mlx5_0", "node8"); !strings.HasPrefix(r.Error, "node1/mlx5_0:1 is down") && r.Error != "node1/mlx5_0 is unreachable" {
			t.Errorf("from a port that is down: %+v", r)
		}
	})
}

func TestAManagerThatIsNotMasterKnowsNothing(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		rig := smtest.Start(t, smtest.Load(t, ""))
		rig.Up(rig.Open("spine1"), sm.Config{Priority: 9})
		source := view.NewManaged(rig.Up(rig.Open("node1"), sm.Config{}), nil)
		defer source.Close()
		s := source.Look(t.Context(), view.FreshCounters)
		if _, err := s.Route("node1", "node2"); err == nil || len(watch(t, source).Nodes) != 0 {
			t.Errorf("a standby knows %d nodes", len(s.Names.Nodes()))
		}
	})
}

func TestAManagerCallsNodesByTheirMappedNames(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		rig := smtest.Start(t, smtest.Load(t, ""))
		guid := func(name string) ib.GUID { return smtest.Must(rig.Names().Node(name))(t).GUID }
		var log bytes.Buffer
		cfg := sm.Config{Log: slog.New(slog.NewTextHandler(&log, nil)), NodeNames: topology.NameMap{guid("leaf1"): "oak", guid("node1/mlx5_0"): "wren mlx5_7"}}
		manager := rig.Up(rig.Open("spine1"), cfg)
		source := view.NewManaged(manager, nil)
		defer source.Close()
		w := watch(t, source)
		w.expect("mapped", []any{w.node("oak").Description, w.node("wren/mlx5_7").Host}, "[leaf1 wren]")

		smtest.Check(t, rig.Inject(t.Context(), fault.Agent{Name: "node1/mlx5_0", Loss: 1}))
		cfg.NodeNames = topology.NameMap{guid("leaf1"): "elm"}
		smtest.Check(t, manager.Reconfigure(cfg))
		time.Sleep(time.Minute)
		w.poll()
		w.expect("mapped anew", w.node("elm").Description, "leaf1")
		manager.Close()
		if !strings.Contains(log.String(), `\"elm\"`) {
			t.Errorf("the log lacks the name:\n%s", &log)
		}
	})
}

func BenchmarkLook(b *testing.B) {
	c := smtest.Must(cluster.Start(smtest.Load(b, "fattree:radix=36,levels=3"), cluster.Config{}))(b)
	defer c.Close()
	smtest.Check(b, c.Wait(b.Context()))
	tracker := view.NewTracker(c)
	version := tracker.Since(b.Context(), "").Version
	for b.Loop() {
		b.StopTimer()
		time.Sleep(100 * time.Millisecond) // or the last look is used again
		b.StartTimer()
		version = tracker.Since(b.Context(), version).Version
	}
}
