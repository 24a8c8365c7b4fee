package cluster_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/cluster/incident"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/names"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
	"github.com/ibex-fabric/ibex/topology"
)

func textOf(t *topology.Topology) string {
	var text strings.Builder
	must(t.WriteTo(&text))
	return text.String()
}

func (w *world) save() string { return textOf(must(w.Incident())) }

func loadText(text string, cfg cluster.Config) (*cluster.Cluster, error) {
	t, err := topology.Parse(strings.NewReader(text), "saved", topology.Options{})
	if err != nil {
		return nil, err
	}
	return cluster.Start(t, cfg)
}

// load starts another cluster, and does not wait for it.
func (w *world) load(text string, cfg cluster.Config) *world {
	w.Helper()
	c, err := loadText(text, cfg)
	if err != nil {
		w.Fatalf("%v in\n%s", err, text)
	}
	w.Cleanup(c.Close)
	return &world{T: w.T, Cluster: c}
}

// still is a cluster in which nothing is sent, so that no counter moves.
var still = cluster.Config{NoManager: true, NoIPoIB: true, Boot: -1}

// hardware describes the faults, and all that iblinkinfo shows of each port but what a manager sets.
func (w *world) hardware() string {
	var lines []string
	for _, f := range w.Faults() {
		lines = append(lines, f.ID+": "+f.Text)
	}
	for _, n := range w.Names().Nodes() {
		running := w.Fabric().Node(n)
		model := running.Model()
		lines = append(lines, fmt.Sprint(n.ID, running.Description(), running.ViewInfo(0).NodeGUID, model.Firmware, model.BoardID, model.Trained))
		for _, at := range names.PortsOf(n) {
			if p := running.ViewPort(at.Port); p.Peer.Node != nil {
				lines = append(lines, fmt.Sprint(w.Names().PortName(at), " ", w.Names().PortName(p.Peer), p.GUID, p.Info.PhysState, p.Link, p.Best))
			}
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func (w *world) same(what, got, want string) {
	w.Helper()
	only := func(in, other string) []string {
		return slices.DeleteFunc(strings.Split(in, "\n"), func(line string) bool { return slices.Contains(strings.Split(other, "\n"), line) })
	}
	if got != want {
		w.Fatalf("%s has %q in place of %q", what, only(got, want), only(want, got))
	}
}

// A kind of fault that is not saved fails this, and one with no sample fails it too.
func TestEachKindOfFaultIsSaved(t *testing.T) {
	missing := fault.Kinds()
	for _, route := range fault.Routes() {
		if samples[route.Path()].listed == "" {
			continue
		}
		missing = slices.DeleteFunc(missing, func(k fault.Kind) bool { return k == route.Preset().Kind() })
		t.Run(route.Path(), func(t *testing.T) {
			inBubble(t, "", still, func(w *world) {
				w.ok(w.inject(sampleOf(route)))
				w.same("the load", w.load(w.save(), still).faults(), samples[route.Path()].listed)
				w.ok(w.Mend(w.Context(), ""), w.injectFor(5, sampleOf(route)))
				time.Sleep(2 * time.Second)
				loaded := w.load(w.save(), still)
				loaded.after(2, w.faults())
				loaded.after(1, "")
			})
		})
	}
	if len(missing) > 0 {
		t.Errorf("no sample is listed as a fault of the kinds %v", missing)
	}
}

func maybe[T any](dice *rand.Rand, values ...T) *T {
	if dice.IntN(3) > 0 {
		return nil
	}
	return new(pick(dice, values))
}

func (s *shuffler) fault() fault.Fault {
	d, name, port := s.dice, s.name(), s.port()
	hours := func(n ...fault.Duration) *fault.Duration { return maybe(d, 0, n[0]*fault.Duration(time.Hour)) }
	link := fault.Link{
		Name: port, Width: maybe(d, 0, ib.Width1x, ib.Width4x), Speed: maybe(d, 0, ib.SDR, ib.QDR), Loss: maybe(d, 0, 1e-5, 0.25),
		Corrupt: maybe(d, 0, 0.001), Rate: maybe[fault.Rate](d, 0, 1234567), Delay: maybe[fault.Duration](d, 0, 1500),
		Flap: hours(20), FlapDown: maybe(d, fault.Duration(time.Second)), Seed: maybe(d, 0, d.Uint64()),
	}
	return pick(d, []fault.Fault{
		link, link, link,
		fault.Cut{Name: port, Out: d.IntN(4) > 0},
		fault.Switch{Name: name, Off: d.IntN(4) > 0},
		fault.Power{Name: name, Action: pick(d, []host.Action{host.Sleep, host.Wake, host.Shutdown, host.Boot, host.Reboot})},
		fault.Adapter{Name: name, Action: pick(d, []host.Action{host.Disable, host.Enable, host.Unplug, host.Plug})},
		fault.Hardware{Name: name, Firmware: maybe(d, "1.2.3"), BoardID: maybe(d, `a"#'=\`, "0"), NUMANode: maybe(d, -1, 0, 3)},
		fault.Hardware{Name: name, PCIeWidth: maybe(d, 4, 16), PCIeSpeed: maybe(d, 2.5, 64)},
		fault.Agent{Name: pick(d, []string{name, port}), Loss: pick(d, []float64{0, 0.1, 1}), Attribute: pick(d, []string{"", "LEDInfo", "attribute 99"}), Seed: d.Uint64N(3)},
		fault.Counter{Name: port, Values: map[string]uint64{pick(d, []string{"symbol_error", "link_downed", "XmtDataSL3"}): d.Uint64() >> d.IntN(65)}},
		fault.Counter{Name: port, Rates: map[string]float64{pick(d, []string{"symbol_error", "PortXmitWait"}): pick(d, []float64{0, 0.5, 2.5e9})}},
		fault.Firmware{Name: name, Failed: true, NoReset: true},
		fault.Verbs{Name: name, Call: pick(d, []string{"reg_mr", "create_qp"}), After: d.IntN(2), Times: maybe(d, -1, 0, 2)},
	})
}

func (s *shuffler) breakOne() {
	var err error
	f, seconds := s.fault(), s.dice.IntN(2)*s.dice.IntN(20)
	if seconds > 0 {
		err = s.injectFor(seconds, f)
	} else {
		err = s.inject(f)
	}
	if err == nil {
		s.steps = append(s.steps, fmt.Sprintf("%s for %d s", must(incident.Change{Fault: f}.Line()), seconds))
	}
}

func TestAnyClusterLoadsAsItWasSaved(t *testing.T) {
	for seed := range uint64(scaled(12, 1000)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			shuffle(t, seed, func(s *shuffler) {
				for range 60 {
					switch s.dice.IntN(12) {
					case 0, 1:
						s.change()
					case 2:
						s.steps = append(s.steps, "a second passes")
						time.Sleep(time.Second)
						synctest.Wait()
					default:
						s.breakOne()
					}
				}
				synctest.Wait()
				saved := s.save()
				loaded := s.load(saved, still)
				s.same("the load", loaded.hardware(), s.hardware())
				s.same("the second file", loaded.save(), saved)
				for range 4 {
					time.Sleep(5 * time.Second)
					synctest.Wait()
					s.same("after a while, the load", loaded.hardware(), s.hardware())
				}
				s.ok(s.Mend(s.Context(), ""), loaded.Mend(s.Context(), ""))
				s.same("the mended load", loaded.hardware()+loaded.faults(), s.hardware())
			})
		})
	}
}

func TestAMendedIncidentHasItsLIDsAndNames(t *testing.T) {
	quietly(t, "", func(w *world) {
		w.then(w.RemoveHost("node1"), w.AddHost(cluster.NewNode{Name: "spare", Speed: ib.HDR}), w.addHost("late", "leaf2"))
		w.ok(w.host("node4").SetDescription("mlx5_0", "was\tnode4"))
		sound := textOf(must(w.Snapshot()))
		w.then(w.Inject(w.Context(), fault.Switch{Name: "spine2", Off: true}), w.Inject(w.Context(), fault.Power{Name: "late", Action: host.Shutdown}), w.SetLink("leaf2:2", false))
		loaded := w.load(w.save(), cluster.Config{NoIPoIB: true})
		loaded.then()
		loaded.then(loaded.Mend(w.Context(), ""))
		w.same("the mended load", textOf(must(loaded.Snapshot())), sound)
		loaded.then(loaded.AddLink("spare", "leaf1"))
		if link := must(loaded.ListLinks("spare"))[0].Link; link.Speed != ib.HDR {
			w.Errorf("the host that had no cable runs at %v", link)
		}
	})
}

func TestPortsThatSupportTheSameShareALine(t *testing.T) {
	inBubble(t, "", still, func(w *world) {
		w.ok(w.AddSwitch(cluster.NewNode{Name: "spare"}), w.AddSwitch(cluster.NewNode{Name: "fast", Speed: ib.XDR, To: []string{"leaf1"}}))
		w.ok(w.RemoveLink("spine1:*"))
		saved := w.save()
		lines := regexp.MustCompile(`(?m)^node set (spare|fast|spine1):.*`).FindAllString(saved, -1)
		w.same("the file", strings.Join(lines, "\n"), "node set spine1:0-8 supports=4xNDR\nnode set spare:0-36 supports=4xNDR\nnode set fast:0-36 supports=4xXDR")
		loaded := w.load(saved, still)
		w.same("the second file", loaded.save(), saved)
		for _, c := range []*world{w, loaded} {
			c.ok(c.AddLink("spare:36", "spine1:8"), c.AddLink("spare:1", "fast:36"))
		}
		w.same("the load", loaded.hardware(), w.hardware())
	})
}

func TestASwitchOfAnyNameKeepsWhatItSupports(t *testing.T) {
	for _, name := range []string{"a,b", "sw[1]", "x*", "x:1", "2", "lid2"} {
		inBubble(t, fmt.Sprintf("Switch 4 %q\n[1] \"h\"[1] # 4xHDR\n\nCa 1 \"h\"\n", name), cluster.Config{NoIPoIB: true}, func(w *world) {
			w.ok(w.RemoveLink("h"))
			w.same(name, w.load(w.save(), still).save(), w.save())
		})
	}
}

func TestFaultsAreListedInOneOrderAfterALoad(t *testing.T) {
	inBubble(t, "", still, func(w *world) {
		w.ok(
			w.injectFor(20, fault.Cut{Name: "leaf3:1", Out: true}), w.injectFor(30, fault.Switch{Name: "spine2", Off: true}),
			w.injectFor(10, fault.Link{Name: "leaf1:2", Loss: new(0.5)}), w.injectFor(10, fault.Cut{Name: "leaf1:2,leaf1:1", Out: true}),
			w.injectFor(40, fault.Verbs{Name: "node2", Call: "reg_mr"}), w.injectFor(40, fault.Verbs{Name: "node2", Call: "alloc_pd"}),
			w.injectFor(5, fault.Agent{Name: "leaf4", Loss: 1}), w.injectFor(7, fault.Agent{Name: "node5", Loss: 1}),
			w.injectFor(9, fault.Hardware{Name: "node[8,3]/mlx5_0", PCIeWidth: new(4)}),
			w.injectFor(8, fault.Counter{Name: "leaf2:1", Rates: map[string]float64{"symbol_error": 1, "link_downed": 2}}),
		)
		lines := func(w *world) string {
			list := strings.Split(w.faults(), "; ")
			for _, timed := range w.Timed() {
				list = append(list, timed.String())
			}
			return strings.Join(list, "\n")
		}
		if got, want := lines(w.load(w.save(), still)), lines(w); got != want {
			t.Errorf("the load lists\n%s\nin place of\n%s", got, want)
		}
	})
}

// The file is as version 1 of the format was first written. It must load for as long as ibex reads that version.
const fixture = "testdata/version1.ibex"

func TestTheFirstFormatLoads(t *testing.T) {
	inBubble(t, oneSwitch, still, func(w *world) {
		loaded := w.load(string(must(os.ReadFile(fixture))), still)
		got := strings.ReplaceAll(loaded.faults(), "; ", "\n") + "\n"
		for _, timed := range loaded.Timed() {
			got += timed.String() + "\n"
		}
		model := loaded.Fabric().Node(must(loaded.Names().Node("node2/mlx5_0"))).Model()
		got += fmt.Sprintln(model.Firmware, model.BoardID, *model.NUMANode, must(loaded.Counters("leaf1:2"))["SymbolErrorCounter"], must(loaded.ListSwitches("7"))[0].Name)
		w.same("the fixture", got, string(must(os.ReadFile("testdata/version1.txt"))))
	})
}

func TestADamagedIncidentIsRefused(t *testing.T) {
	whole := string(must(os.ReadFile(fixture)))
	lastLine := strings.Count(whole, "\n")
	refused := func(text, want string) {
		t.Helper()
		c, err := loadText(text, still)
		if err == nil {
			c.Close()
		}
		if err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
			t.Errorf("got %v, want %q", err, want)
		}
		if topo, errParse := topology.Parse(strings.NewReader(text), "saved", topology.Options{}); errParse == nil {
			if _, errFlat := cluster.Flatten(topo); fmt.Sprint(errFlat) != fmt.Sprint(err) {
				t.Errorf("Flatten gives %v, and Start %v", errFlat, err)
			}
		}
	}
	for line, want := range map[string]string{
		"link down leaf9:1":                   "no node is named",
		"link down leaf1:6":                   "no cable",
		"link cut leaf1:1":                    `"link cut" is no change: want one of agent set,`,
		"link up leaf1:6 in=1s":               "no cable",
		"link set leaf1:1 width=12x":          "12x",
		"link set leaf1:3 flap_down=1s":       "a cable that flaps",
		"verbs fail node1 qp=72":              "no such queue pair",
		"node set node1/mlx5_0 guid=0":        "is not 0",
		"link down":                           "want two words, a name",
		"link set leaf1:1 --loss 1%":          "want KEY=VALUE, with a key of .corrupt",
		"link set leaf1:1 loss=2":             "from 0 to 1",
		"link set leaf1:1 seed=1 seed=2":      "seed is given twice",
		"link set leaf1:1 seed=010":           "ambiguous",
		"link set leaf1:1 loss=1% in=soon":    "invalid duration",
		"link set leaf1:1 loss=1% in=0s":      "more than 0",
		"link down 'leaf1:1":                  "quote",
		"host sleep leaf1":                    "is a switch",
		"counter set leaf1:1 Errors=1":        "no counter is called",
		"node set leaf1 supports=4xHDR":       "is for a NODE:PORT",
		"ibex changes":                        "out of place",
		"ibex incident version 1 # once more": "a file of its own",
	} {
		refused(strings.Replace(whole, "ibex end", line+"\nibex end", 1), fmt.Sprintf("^saved:%d: .*%s", lastLine, want))
	}
	refused(strings.Replace(whole, "version 1", "version 2", 1), "^saved:1: the incident has version 2 of the format, and this ibex reads up to version 1")
	refused(strings.Replace(whole, "version 1", "version one", 1), "^saved:1: .*no version")
	refused(strings.TrimPrefix(whole, "ibex incident version 1"), "whose first line")
	refused(whole+"link down leaf1:2\n", "put a change above that line")
	refused(strings.Replace(whole, "ibex changes", "switch off leaf1\nibex changes", 1), "a change goes below")
	for end := len("ibex incident version 1"); end < len(whole)-1; end += 1 + (len(whole)-end)/50 {
		refused(whole[:end], "^saved:")
	}
}

func TestAnIncidentLoadsAsPeopleSaveAndTypeIt(t *testing.T) {
	whole := string(must(os.ReadFile(fixture)))
	inBubble(t, oneSwitch, still, func(w *world) {
		want := w.load(whole, still).save()
		for name, text := range map[string]string{
			"Windows": "\ufeff" + strings.ReplaceAll(whole, "\n", "\r\n"),
			"spaced":  "Tuesday's outage\n\n" + strings.ReplaceAll(strings.ReplaceAll(whole, "\n", " \n\n\t"), "ibex ", "IBEX \t "),
			"typed":   strings.NewReplacer("link set", "Link  Set", "loss=0.01", "Loss=1%", "flap_down", "flap-down", "switch off spine2", "switch off 'spine[2]' # by hand").Replace(whole),
		} {
			w.same(name, w.load(text, still).save(), want)
		}
	})
}

func FuzzIncident(f *testing.F) {
	whole := must(os.ReadFile(fixture))
	f.Add(whole)
	f.Add(bytes.Replace(whole, []byte("ibex end"), []byte("node set 'node*/*' description=\"a\\tb\"\nhost sleep * in=1s\nibex end"), 1))
	f.Fuzz(func(t *testing.T, text []byte) {
		synctest.Test(t, func(t *testing.T) {
			topo, err := topology.Parse(bytes.NewReader(text), "fuzzed", topology.Options{})
			if err != nil || topo.Incident == nil {
				return
			}
			c, err := cluster.Start(topo, still)
			if _, errFlat := cluster.Flatten(topo); (err == nil) != (errFlat == nil) {
				t.Errorf("Flatten gives %v, and Start %v", errFlat, err)
			}
			if err != nil {
				return
			}
			defer c.Close()
			w := &world{T: t, Cluster: c}
			w.same("the load", w.load(w.save(), still).hardware(), w.hardware())
		})
	})
}

// BenchmarkIncident compares bringing Selene up with setting a counter on each of its
// cabled ports, saving that, and loading it as far as the start of the manager.
func BenchmarkIncident(b *testing.B) {
	selene := filepath.Join(testenv.Corpus(b), "topologies", "hdr-selene-compute.topo")
	up := func() *cluster.Cluster {
		c := must(cluster.Start(must(topology.Load(selene, topology.Options{})), cluster.Config{}))
		if err := c.Wait(b.Context()); err != nil {
			b.Fatal(err)
		}
		return c
	}
	timed := func(name string, run func() (cleanUp func())) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				cleanUp := run()
				b.StopTimer()
				cleanUp()
				b.StartTimer()
			}
		})
	}
	timed("up", func() func() { return up().Close })
	w := &world{Cluster: up()}
	defer w.Close()
	set := func() func() {
		if err := w.SetCounters("*:*", map[string]uint64{"SymbolErrorCounter": 7}, nil); err != nil {
			b.Fatal(err)
		}
		return func() {}
	}
	set()
	saved := w.save()
	if ports := strings.Count(saved, "SymbolErrorCounter=7"); ports != 25704 {
		b.Fatalf("%d ports have the counter", ports)
	}
	timed("set", set)
	timed("save", func() func() { w.save(); return func() {} })
	timed("load", func() func() { return must(loadText(saved, cluster.Config{NoManager: true})).Close })
}
