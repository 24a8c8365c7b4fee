package sm_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/internal/sm/partition"
	"github.com/ibex-fabric/ibex/internal/sm/routing"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
	"github.com/ibex-fabric/ibex/mad"
)

// node2's first port, in the default cluster.
const node2GUID = 0x0002c90301000031

func rulesOf(t *testing.T, text string) *partition.Config {
	t.Helper()
	text = strings.ReplaceAll(text, "NODE2", ib.GUID(node2GUID).String())
	return smtest.Must(partition.Parse("test", strings.NewReader(text), partition.Options{}))(t)
}

func reconfigure(t *testing.T, rig *smtest.Rig, m *sm.Manager, cfg sm.Config) {
	t.Helper()
	smtest.Check(t, m.Reconfigure(cfg))
	smtest.Check(t, m.WaitIdle(t.Context()))
	settle(t, rig, m, time.Minute)
}

// keysOfNode2 describes its table, and that of the switch port that it is on.
func keysOfNode2(t *testing.T, c *mad.Client) string {
	own, filter := get[mad.PKeyTable](t, c, toNode2, 0), get[mad.PKeyTable](t, c, mad.Route{}, 2<<16)
	info := get[mad.PortInfo](t, c, mad.Route{}, 2)
	return fmt.Sprint(partition.Trim(own.PKeys[:]), partition.Trim(filter.PKeys[:]), info.EnforceInbound, info.EnforceOutbound)
}

func TestKeysKeepTheirIndexesAcrossReloads(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		c, port := rig.Client("leaf1"), rig.Open("leaf1")
		m := rig.Up(port, sm.Config{})
		for _, step := range []struct {
			rules   string
			enforce sm.Enforcement
			want    string
		}{
			{"a=1: NODE2=full; b=2: ALL;", sm.EnforceBoth, "[0x7fff 0x8001 0x0002] [0x7fff 0x8001 0x0002] true true"},
			{"c=3: NODE2; b=2: ALL=full;", sm.EnforceInbound, "[0x7fff 0x0000 0x8002 0x0003] [0x7fff 0x8002 0x0003] true false"},
			{"b=2: ALL=full; d=4: ALL;", sm.EnforceOff, "[0x7fff 0x0000 0x8002 0x0000 0x0004] [0x7fff 0x8002 0x0003] false false"},
			{"b=2: ALL=full; d=4: ALL;", sm.EnforceOutbound, "[0x7fff 0x0000 0x8002 0x0000 0x0004] [0x7fff 0x8002 0x0004] false true"},
			{"b=2, indx0: ALL=full;", sm.EnforceBoth, "[0x8002 0x0000 0x0000 0x0000 0x0000 0x7fff] [0x8002 0x7fff] true true"},
		} {
			reconfigure(t, rig, m, sm.Config{Partitions: rulesOf(t, step.rules), Enforce: step.enforce})
			if got := keysOfNode2(t, c); got != step.want {
				t.Errorf("%s\n got %s\nwant %s", step.rules, got, step.want)
			}
		}
		sent := recordOf(port)
		m.Sweep()
		smtest.Check(t, m.WaitIdle(t.Context()))
		if n := countByAttribute(sent.take(mad.MethodGet))[mad.AttrPKeyTable]; n > 0 {
			t.Errorf("a sweep read %d tables that it knew", n)
		}

		// A manager with no file undoes what it finds.
		smtest.Check(t, m.Close())
		rig.Up(rig.Open("leaf2"), sm.Config{})
		if got, want := keysOfNode2(t, c), "[0xffff] [0xffff] true true"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestAPortStaysOutOfServiceUntilItHasItsKeys(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		c, port := rig.Client("leaf1"), rig.Open("leaf1")
		port.OnSend(func(d mad.Datagram) {
			if d.Method() == mad.MethodSet && d.AttrID() == mad.AttrPKeyTable && bytes.Equal(smtest.Path(d), toNode2.Path) {
				smtest.Lose(d)
			}
		})
		m := rig.Up(port, sm.Config{Partitions: rulesOf(t, "a=1: ALL=full;")})
		states := fmt.Sprint(get[mad.PortInfo](t, c, toNode2, 0).State, get[mad.PortInfo](t, c, mad.Route{}, 2).State, get[mad.PortInfo](t, c, mad.Route{}, 3).State)
		if states != "Armed Armed Active" || !errors.Is(m.Status().Err, mad.ErrTimeout) {
			t.Errorf("the host, its switch port and another are %s; %v", states, m.Status().Err)
		}
		port.OnSend(nil)
		settle(t, rig, m, 15*time.Second)
		if got, want := keysOfNode2(t, c), "[0x7fff 0x8001] [0x7fff 0x8001] true true"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestOnePortSpeaksForItsModelOnlyIfItIsAsExpected(t *testing.T) {
	for factory, want := range map[ib.PKey]int{ib.DefaultPKey: 3, 0: 6 + 16 + 16} {
		onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
			port := rig.Open("leaf1")
			sent := recordOf(port)
			port.OnReceive(func(d mad.Datagram) { smtest.Edit(d, func(table *mad.PKeyTable) { table.PKeys[0] = factory }) })
			rig.Up(port, sm.Config{})
			if got := countByAttribute(sent.take(mad.MethodGet))[mad.AttrPKeyTable]; got != want {
				t.Errorf("with %v from the factory, %d tables were read; want %d", factory, got, want)
			}
		})
	}
}

func TestMorePartitionsThanATableHoldsAreReported(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		m := rig.Up(rig.Open("leaf1"), sm.Config{Partitions: rulesOf(t, strings.Repeat(": NODE2;", 34))})
		settle(t, rig, m, time.Second)
		if !strings.Contains(fmt.Sprint(m.Status().Err), "in 3 more partitions") {
			t.Errorf("%+v", m.Status())
		}
	})
}

// checkMKey finds out by trying whether a switch and a host have a key.
func checkMKey(t *testing.T, rig *smtest.Rig, key uint64, level uint8) {
	t.Helper()
	c := rig.Client("leaf1")
	for _, to := range []mad.Route{toNode2, toLeaf3} {
		c.MKey = key
		if info := get[mad.PortInfo](t, c, to, 0); info.MKey != key || info.MKeyProtect != level {
			t.Errorf("%v has key %#x at level %d, want %#x at %d", to, info.MKey, info.MKeyProtect, key, level)
		}
		c.MKey = 0xbad
		if err := c.Set(t.Context(), to, 0, &mad.LEDInfo{}); errors.Is(err, mad.ErrTimeout) != (key != 0) {
			t.Errorf("a stranger's Set at %v: %v", to, err)
		}
	}
}

func TestMKeysAreSetChangedAndRemoved(t *testing.T) {
	for level := range uint8(3) {
		onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
			m := rig.Up(rig.Open("node1"), sm.Config{MKey: 1, MKeyProtection: level})
			settle(t, rig, m, time.Second)
			checkMKey(t, rig, 1, level)
			reconfigure(t, rig, m, sm.Config{MKey: 2, MKeyProtection: level})
			checkMKey(t, rig, 2, level)
			smtest.Check(t, rig.SetLink("leaf2:7", false)) // its traps are repressed only with the key
			settle(t, rig, m, 2*time.Second)
			smtest.Check(t, m.Close())

			// Only at level 0 do ports tell a stranger their key.
			m = rig.Up(rig.Open("node1"), sm.Config{MKey: 3, MKeyProtection: level})
			if up := m.Status().Up; up != (level == 0) {
				t.Errorf("at level %d, without the old key: %+v", level, m.Status())
			}
			smtest.Check(t, m.Close())
			m = rig.Up(rig.Open("node1"), sm.Config{MKey: 3, MKeyProtection: level, OldMKeys: []uint64{9, 2}})
			settle(t, rig, m, time.Minute)
			checkMKey(t, rig, 3, level)
			reconfigure(t, rig, m, sm.Config{})
			checkMKey(t, rig, 0, 0)
		})
	}
}

func TestALeaseThatAStrangerStartsNeverRunsOut(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		rig.Up(rig.Open("node1"), sm.Config{MKey: 1, MKeyProtection: 2, MKeyLease: 4})
		for range 2 {
			if err := rig.Client("leaf1").Get(t.Context(), toNode2, 0, new(mad.PortInfo)); !errors.Is(err, mad.ErrTimeout) {
				t.Errorf("a stranger's Get: %v", err)
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestTheSMKeyIsHiddenFromWhoeverLacksTheMKey(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		rig.Up(rig.Open("leaf1"), sm.Config{MKey: 4, MKeyProtection: 1, SMKey: 77})
		c := rig.Client("node1")
		for mkey, want := range map[uint64]uint64{0: 0, 4: 77} {
			c.MKey = mkey
			if got := get[mad.SMInfo](t, c, mad.Route{Path: []uint8{1}}, 0).Key; got != want {
				t.Errorf("with M_Key %d the SM_Key reads %d", mkey, got)
			}
		}
	})
}

func TestLMCGivesAlignedBlocksAndCanChange(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		m, c := rig.Up(rig.Open("leaf1"), sm.Config{LMC: 3}), rig.Client("leaf1")
		for _, cfg := range []sm.Config{{LMC: 3}, {LMC: 1}, {LMC: 4, LMCOnSwitches: true}, {}} {
			reconfigure(t, rig, m, cfg) // the fabric checks that every LID is routed and has one owner
			host, sw := get[mad.PortInfo](t, c, toNode2, 0), get[mad.PortInfo](t, c, toSpine1, 0)
			if host.LMC != cfg.LMC || host.LID%(1<<cfg.LMC) != 0 || (sw.LMC != 0) != cfg.LMCOnSwitches {
				t.Errorf("LMC %d: the host has LID %d and LMC %d, the switch LMC %d", cfg.LMC, host.LID, host.LMC, sw.LMC)
			}
			if last := (mad.Route{LID: host.LID + 1<<cfg.LMC - 1}); get[mad.NodeInfo](t, c, last, 0).PortGUID != node2GUID {
				t.Errorf("%v is not the host's", last)
			}
		}
	})
}

func TestWhoseLIDCounts(t *testing.T) {
	for _, c := range []struct {
		cfg        sm.Config
		afterOther bool
		want       ib.LID
	}{
		{sm.Config{}, false, 700},
		{sm.Config{PreferCache: true}, false, 800},
		{sm.Config{PreferCache: true}, true, 700},
		{sm.Config{PreferCache: true, HonorCache: true}, true, 800},
		{sm.Config{PreferCache: true, Reassign: true}, false, 3},
	} {
		onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
			cacheWith := func(lid ib.LID) *sm.LIDCache {
				cache := new(sm.LIDCache)
				smtest.Check(t, cache.Add(node2GUID, sm.LIDRange{First: lid, Last: lid}))
				return cache
			}
			other := rig.Up(rig.Open("leaf2"), sm.Config{Priority: 1, LIDs: cacheWith(700)})
			if !c.afterOther {
				smtest.Check(t, other.Close())
			}
			c.cfg.LIDs = cacheWith(800)
			m := rig.Up(rig.Open("leaf1"), c.cfg)
			smtest.Check(t, other.Close())
			settle(t, rig, m, takeover)
			if got := lidsSeenFrom(t, rig, "node1")[node2GUID]; got != c.want {
				t.Errorf("%+v: LID %d", c, got)
			}
		})
	}
}

func TestAHandoverDuringDiscoveryMovesNoLID(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		smtest.Check(t, rig.Up(rig.Open("leaf2"), sm.Config{}).Close())
		before, stale := lidsSeenFrom(t, rig, "node1"), new(sm.LIDCache)
		smtest.Check(t, stale.Add(node2GUID, sm.LIDRange{First: 800, Last: 800}))
		port := rig.Open("leaf1")
		port.OnSend(smtest.Lose)
		m := rig.Manage(port, sm.Config{LIDs: stale, PreferCache: true})
		smtest.Check(t, rig.Client("node1").Set(t.Context(), mad.Route{Path: []uint8{1}}, 1, &mad.SMInfo{Key: 1, State: mad.SMMaster}))
		port.OnSend(nil)
		settle(t, rig, m, time.Minute)
		if diff := cmp.Diff(before, lidsSeenFrom(t, rig, "node1")); diff != "" {
			t.Error(diff)
		}
	})
}

// star has one switch with all the others on it, and hosts on those.
func star(switches, hosts int) string {
	var text, edge strings.Builder
	fmt.Fprintf(&text, "Switch %d \"s0\"\n", switches)
	perSwitch := (hosts + switches - 2) / (switches - 1)
	for s := 1; s < switches; s++ {
		fmt.Fprintf(&text, "[%d] \"s%d\"[1]\n", s, s)
		fmt.Fprintf(&edge, "\nSwitch %d \"s%d\"\n[1] \"s0\"[%d]\n", 1+perSwitch, s, s)
		for h := (s - 1) * perSwitch; h < min(hosts, s*perSwitch); h++ {
			fmt.Fprintf(&edge, "[%d] \"h%d\"[1]\n", 2+h%perSwitch, h)
		}
	}
	for h := range hosts {
		fmt.Fprintf(&edge, "\nHca 1 \"h%d\"\n[1] \"s%d\"[%d]\n", h, 1+h/perSwitch, 2+h%perSwitch)
	}
	return text.String() + edge.String()
}

func TestTheLastLIDIsGivenAndOneMoreIsRefused(t *testing.T) {
	testenv.Slow(t)
	cases := []struct {
		switches, hosts int
		lmc             uint8
		refused         bool
	}{{128, 383, 7, true}, {127, 383, 7, false}, {200, 49151 - 200, 0, true}}
	if testenv.Race {
		cases = cases[:1]
	}
	for _, c := range cases {
		onCluster(t, star(c.switches, c.hosts)+"\nHca 1 \"extra\"\n", func(t *testing.T, rig *smtest.Rig) {
			if c.lmc == 0 { // a topology cannot have the last port, but a cable can bring it
				free, extra := smtest.Must(rig.Names().Port("s199:247"))(t), smtest.Must(rig.Names().Port("extra:1"))(t)
				smtest.Check(t, rig.Connect(free, extra))
			}
			port := rig.Open("s0")
			sent := recordOf(port)
			s := rig.Up(port, sm.Config{LMC: c.lmc}).Status()
			sets := countByAttribute(sent.take(mad.MethodSet))
			if c.refused && (!errors.Is(s.Err, sm.ErrTooManyPorts) || !strings.Contains(s.Err.Error(), "49152 LIDs") || sets[mad.AttrPortInfo] > 0) {
				t.Errorf("%+v: %v, after %v", c, s.Err, sets)
			}
			if top := get[mad.SwitchInfo](t, rig.Client("s0"), mad.Route{}, 0).LinearTop; !c.refused && (!s.Up || top != ib.MaxUnicastLID) {
				t.Errorf("%+v: the top LID is %d; %+v", c, top, s)
			}
		})
	}
}

func TestACreditLoopOfANamedEngineIsALoudWarning(t *testing.T) {
	for engine, loops := range map[routing.Engine]bool{routing.MinHop: true, routing.Auto: false} {
		onCluster(t, "torus:5x5", func(t *testing.T, rig *smtest.Rig) {
			var log bytes.Buffer
			m := rig.Up(rig.Open("node1"), sm.Config{
				Routing: routing.Options{Engines: []routing.Engine{engine}},
				Log:     slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn})),
			})
			settle(t, rig, m, time.Second)
			smtest.Check(t, m.Close())
			if text := log.String(); strings.Contains(text, "credit loop") != loops || loops && strings.Count(text, "0x0002c903") < 4 {
				t.Errorf("%s: %s", engine, text)
			}
		})
	}
}

func TestTurningItsSwitchOffIsNoWarning(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		var log bytes.Buffer
		m := rig.Up(rig.Open("leaf1"), sm.Config{Log: slog.New(slog.NewTextHandler(&log, nil))})
		smtest.Check(t, rig.Inject(t.Context(), fault.Switch{Name: "leaf1", Off: true}))
		<-m.Done()
		if !strings.Contains(log.String(), `INFO msg="subnet manager stopped"`) || strings.Contains(log.String(), "WARN") {
			t.Error(log.String())
		}
	})
}

type failingStore struct{ calls []int }

func (s *failingStore) Save(lids map[ib.GUID]sm.LIDRange, _ map[ib.GUID]uint64) error {
	s.calls = append(s.calls, len(lids))
	return errors.New("no space left on device")
}

func (*failingStore) AddMKey(uint64) error { return errors.New("no space left on device") }

func TestAStoreThatFailsCostsOneWarning(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		var log bytes.Buffer
		store := new(failingStore)
		m := rig.Up(rig.Open("leaf1"), sm.Config{Store: store, Log: slog.New(slog.NewTextHandler(&log, nil))})
		smtest.Check(t, rig.SetLink("leaf3:1", false))
		settle(t, rig, m, time.Second)
		smtest.Check(t, errors.Join(m.Status().Err, m.Close()))
		if !slices.Equal(store.calls, []int{22, 22}) || strings.Count(log.String(), "no space left") != 1 {
			t.Errorf("saved %v\n%s", store.calls, &log)
		}
	})
}

func TestNewLimitsReachRunningPorts(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		m, c := rig.Up(rig.Open("leaf1"), sm.Config{SweepInterval: -1}), rig.Client("leaf1")
		limits := sm.DefaultLimits()
		limits.HeadOfQueue = 10
		limits.PacketLife = 11
		limits.SubnetTimeout = 12
		reconfigure(t, rig, m, sm.Config{Limits: limits})
		got := []uint8{get[mad.PortInfo](t, c, toSpine1, 1).HOQLife, get[mad.SwitchInfo](t, c, toSpine1, 0).LifeTime, get[mad.PortInfo](t, c, toNode2, 0).SubnetTimeout}
		if diff := cmp.Diff([]uint8{10, 11, 12}, got); diff != "" {
			t.Error(diff)
		}
	})
}
