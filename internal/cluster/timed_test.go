package cluster_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/host"
)

func (w *world) inject(f fault.Fault) error { return w.Inject(w.Context(), f) }

func (w *world) injectFor(seconds int, f fault.Fault) error {
	return w.InjectFor(w.Context(), f, time.Duration(seconds)*time.Second)
}

// after lets time pass, and compares the faults that are then in force.
func (w *world) after(seconds int, want string) {
	w.Helper()
	time.Sleep(time.Duration(seconds) * time.Second)
	synctest.Wait()
	if got := w.faults(); got != want {
		w.Fatalf("the faults are %q, want %q", got, want)
	}
}

func quietly(t *testing.T, name string, test func(*world)) {
	t.Run(name, func(t *testing.T) {
		inBubble(t, "fattree:radix=16,leaves=2,spines=2,hosts=4,adapters=2,link=4xNDR", cluster.Config{Boot: -1, NoIPoIB: true}, test)
	})
}

func sampleOf(route fault.AnyRoute) fault.Fault {
	return must(route.Decode(func(body any) error { return json.Unmarshal([]byte(samples[route.Path()].body), body) }))
}

func TestEachRoutesFaultTakesASetAndATime(t *testing.T) {
	for _, route := range fault.Routes() {
		if samples[route.Path()].listed == "" {
			continue
		}
		quietly(t, route.Path(), func(w *world) {
			f := sampleOf(route)
			set := strings.NewReplacer("node1", "node[1-2]", "leaf1", "leaf?", "leaf2", "leaf1,leaf2").Replace(strings.Replace(f.Target(), "leaf2:", "leaf*:", 1))
			w.ok(w.injectFor(5, fault.At(f, set)))
			time.Sleep(4 * time.Second)
			if timed := w.Timed(); len(w.Faults()) != 2 || len(timed) != 2 || timed[0].Left != fault.Duration(time.Second) {
				w.Fatalf("%s has the faults %q, of which %v are timed", set, w.faults(), timed)
			}
			w.after(1, "")
			w.then()
			if timed := w.Timed(); len(timed) != 0 {
				w.Errorf("still timed: %v", timed)
			}
		})
	}
}

func TestASetIsChangedWholeOrNotAtAll(t *testing.T) {
	quietly(t, "", func(w *world) {
		w.ok(w.AddHost(cluster.NewNode{Name: "old", To: []string{"leaf1"}, Speed: ib.EDR}), w.Inject(w.Context(), fault.Power{Name: "node3", Action: host.Shutdown}))
		for want, err := range map[string]error{
			"leaf2:8: the port has no cable":   w.SetLink("leaf2:1,8", false),
			"leaf2:7: the port has no cable":   w.RemoveLink("leaf2:1,7"),
			"do not both support 4xHDR":        w.inject(fault.Link{Name: "leaf1:*", Speed: new(ib.HDR)}),
			"node3: wrong state of power":      w.injectFor(1, fault.Power{Name: "node*", Action: host.Sleep}),
			"the adapter is off":               w.inject(fault.Firmware{Name: "node*", Failed: true}),
			"the number of a queue pair":       w.inject(fault.Verbs{Name: "node*", QP: new(ib.QPN(5))}),
			`no host is named "node5"`:         w.RemoveHost("node[1-5]"),
			"only one can be taken here":       w.MoveHost("node*", []string{"leaf1"}),
			"the value of VL15Dropped is none": w.injectFor(1, fault.Counter{Name: "leaf1:1", Values: map[string]uint64{"VL15Dropped": 1}}),
			"firmware is none":                 w.injectFor(1, fault.Hardware{Name: "node1/*", Firmware: new("1.2.3")}),
			"raised only for good":             w.injectFor(1, fault.Link{Name: "old", Speed: new(ib.NDR)}),
			"does not last":                    w.injectFor(1, fault.Power{Name: "node1", Action: host.Reboot}),
			"more than 0":                      w.injectFor(0, fault.Cut{Name: "leaf1:1", Out: true}),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				w.Errorf("got %v, want %q", err, want)
			}
		}
		w.after(0, "power node3 is off")
		if s := w.Status(); s.Hosts != 5 || len(s.Timed) != 0 {
			w.Errorf("%d hosts, and the timers %v", s.Hosts, s.Timed)
		}
		w.then(w.RemoveHost("node[1-2]"), w.AddSwitch(cluster.NewNode{Name: "new", To: []string{"spine*"}}))
		if hosts, links := must(w.ListHosts("")), must(w.ListLinks("new")); len(hosts) != 3 || len(links) != 2 {
			w.Errorf("the hosts are %v, and the new cables %v", hosts, links)
		}
	})
}

func TestALIDNamesANodeThatHasLostIt(t *testing.T) {
	quietly(t, "", func(w *world) {
		lid := must(w.ListSwitches("leaf2"))[0].LID.String()
		w.then(w.Inject(w.Context(), fault.Switch{Name: lid, Off: true}))
		w.after(0, "power leaf2 is off")
		w.then(w.Inject(w.Context(), fault.Switch{Name: lid}))
		w.after(0, "")
	})
}

func TestATimedFaultUndoesOnlyWhatItDid(t *testing.T) {
	const cable = "leaf1:1 to node1/mlx5_0:1 "
	cut := fault.Cut{Name: "leaf1:1", Out: true}
	loss := func(share float64) fault.Link { return fault.Link{Name: "node1/mlx5_0:1", Loss: &share} }
	losing := func(percent int) string { return fmt.Sprintf("link %sloses %d%% of packets, seed 0", cable, percent) }
	power := func(action host.Action) fault.Power { return fault.Power{Name: "node1", Action: action} }
	quietly(t, "back to an earlier fault", func(w *world) {
		w.ok(w.inject(loss(0.01)), w.injectFor(1, loss(0.5)))
		w.after(2, losing(1))
	})
	quietly(t, "with its seed", func(w *world) {
		w.ok(w.inject(fault.Link{Name: "leaf1:1", Loss: new(0.01), Seed: new(uint64(7))}), w.injectFor(1, loss(0)))
		w.after(0, "")
		w.after(2, "link "+cable+"loses 1% of packets, seed 7")
	})
	quietly(t, "not a later change", func(w *world) {
		w.ok(w.injectFor(1, fault.Link{Name: "leaf1:1", Loss: new(0.5), Width: new(ib.Width1x)}), w.inject(loss(0.5)))
		if timed := fmt.Sprint(w.Timed()); timed != "["+cable+"trains to 1x at most, for 1s more]" {
			w.Errorf("timed: %s", timed)
		}
		w.after(2, losing(50))
	})
	quietly(t, "nor the console's", func(w *world) {
		w.ok(w.injectFor(1, cut), w.ClearPort(must(w.Names().Port("leaf1:1"))))
		w.after(2, "cut "+cable+"was taken out")
	})
	quietly(t, "nested", func(w *world) {
		w.ok(w.injectFor(5, loss(0.01)), w.injectFor(1, loss(0.02)))
		w.after(2, losing(1))
		w.after(4, "")
	})
	quietly(t, "overlapping", func(w *world) {
		w.ok(w.inject(loss(0.03)), w.injectFor(1, loss(0.01)), w.injectFor(5, loss(0.02)))
		w.after(2, losing(2))
		w.after(4, losing(3))
	})
	quietly(t, "a link trains once", func(w *world) {
		w.ok(w.injectFor(1, fault.Link{Name: "leaf1:1", Speed: new(ib.SDR), Width: new(ib.Width1x)}))
		w.after(2, "")
		if downs := must(w.Counters("leaf1:1"))["LinkDownedCounter"]; downs != 2 {
			w.Errorf("the link went down %d times", downs)
		}
	})
	quietly(t, "back to sleep", func(w *world) {
		w.ok(w.inject(power(host.Sleep)), w.injectFor(1, power(host.Shutdown)))
		w.after(2, "power node1 is asleep")
	})
	quietly(t, "a change that fails cancels nothing", func(w *world) {
		w.ok(w.injectFor(1, power(host.Shutdown)))
		if err := w.inject(power(host.Sleep)); !errors.Is(err, host.ErrPower) {
			w.Error(err)
		}
		w.after(2, "")
	})
	quietly(t, "an adapter stays disabled", func(w *world) {
		w.ok(w.injectFor(1, fault.Adapter{Name: "node1/mlx5_0", Action: host.Unplug}), w.Inject(w.Context(), fault.Adapter{Name: "node1/mlx5_0", Action: host.Disable}))
		w.after(2, "adapter node1/mlx5_0 is disabled")
	})
	quietly(t, "one port of an agent", func(w *world) {
		w.ok(w.injectFor(1, fault.Agent{Name: "leaf2", Loss: 1}), w.inject(fault.Agent{Name: "leaf2:1", Loss: 1}))
		w.after(2, "agent leaf2:1 is silent")
	})
	quietly(t, "a host's verbs and its adapter's", func(w *world) {
		w.ok(w.injectFor(1, fault.Verbs{Name: "node1", Call: "reg_mr"}), w.inject(fault.Verbs{Name: "node1/mlx5_0", Call: "ibv_reg_mr"}))
		w.after(2, "verbs node1/mlx5_0 fails 1 call of ibv_reg_mr with ENOMEM")
	})
	quietly(t, "mend cancels it", func(w *world) {
		w.ok(w.inject(cut), w.injectFor(1, fault.Cut{Name: "leaf1:1"}), w.injectFor(9, fault.Switch{Name: "leaf2", Off: true}), w.Mend(w.Context(), "node1"))
		w.after(2, "power leaf2 is off")
		w.after(8, "")
	})
	quietly(t, "it moves with its cable", func(w *world) {
		w.ok(w.injectFor(2, loss(0.01)), w.MoveLink("leaf1:1", "leaf2:8"), w.AddLink("leaf1:1", "leaf2:7"), w.inject(fault.Link{Name: "leaf1:1", Loss: new(0.02)}))
		w.after(3, "link leaf1:1 to leaf2:7 loses 2% of packets, seed 0")
	})
	for name, rewire := range map[string]func(*world) error{
		"removed with its cable": func(w *world) error { return w.RemoveLink("leaf1:1") },
		"removed with its host":  func(w *world) error { return w.RemoveHost("node1") },
		"forgotten":              func(w *world) error { return w.SetLink("leaf1:1", false) },
	} {
		quietly(t, name, func(w *world) {
			w.ok(w.inject(loss(0.01)), w.injectFor(1, loss(0.02)), rewire(w), w.AddLink("leaf1:1", "leaf2:8"))
			if timed := w.Timed(); len(timed) != 0 {
				w.Errorf("still timed: %v", timed)
			}
			w.after(2, "")
		})
	}
}

func TestOneFaultIsMendedWithoutTheOthers(t *testing.T) {
	quietly(t, "", func(w *world) {
		injectAll := func() {
			for _, route := range fault.Routes() {
				if path := route.Path(); samples[path].listed != "" && !strings.HasPrefix(path, "host/") && path != "hca/fail" {
					w.ok(w.inject(sampleOf(route)))
				}
			}
			w.ok(w.SetCounters("leaf2:0", nil, map[string]float64{"VL15Dropped": 1}), w.Inject(w.Context(), fault.Power{Name: "node1", Action: host.Sleep}))
		}
		injectAll()
		all := w.Faults()
		for _, f := range all {
			w.ok(w.MendOnly(w.Context(), cluster.Mending{ID: f.ID}))
			if left := w.faults(); len(w.Faults()) != len(all)-1 || strings.Contains(left, f.Name+" "+f.Text) {
				w.Errorf("mending %q leaves %q", f.ID, left)
			}
			injectAll()
		}
		w.ok(w.MendOnly(w.Context(), cluster.Mending{Name: "leaf2", Kind: fault.KindCounter}))
		if len(w.Faults()) != len(all)-2 {
			w.Errorf("mending two counters leaves %q", w.faults())
		}
	})
}
