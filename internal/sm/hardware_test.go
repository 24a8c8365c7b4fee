package sm_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
	"github.com/ibex-fabric/ibex/mad"
)

// These tests are of what hardware does, by the sources of OpenSM and Linux.

func warningsTo(log *bytes.Buffer) *slog.Logger {
	return slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func isAt(d mad.Datagram, attr mad.AttrID, route mad.Route) bool {
	return d.Class() == mad.ClassSubnetDirected && d.AttrID() == attr && bytes.Equal(smtest.Path(d), route.Path)
}

// refuse makes an agent answer a request with a status.
func refuse(d mad.Datagram) { d[2] = 9 } // a class version that nobody has

func (r *running) state(port string) ib.PortState {
	at := r.ref(port)
	return r.Fabric().Node(at.Node).ViewPort(at.Port).Info.State
}

func TestLongRepliesSurviveLoss(t *testing.T) {
	testenv.Slow(t)
	onRunning(t, "fattree:radix=12,levels=3", sm.Config{SweepInterval: -1}, func(t *testing.T, r *running) {
		smtest.Check(t, r.DamageLink("node100:1", func(d *fabric.Damage) { d.Loss = 0.003 }))
		c := r.Client("node100")
		c.Timeout = 3 * time.Second // longer than a sender waits for an acknowledgement
		c.Retries = 1
		for range 12 {
			if nodes, err := mad.Query(t.Context(), c, mad.NodeRecord{}, 0); len(nodes) != 612 {
				t.Errorf("%d records: %v", len(nodes), err)
			}
		}
	})
}

func TestTheLocalPortFailsAWrongMKeyAtOnce(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		smtest.Check(t, rig.Up(rig.Open("node1"), sm.Config{MKey: 1, MKeyProtection: 2}).Close())
		start := time.Now()
		if err := rig.Client("node1").Get(t.Context(), mad.Route{}, 0, new(mad.PortInfo)); !errors.Is(err, mad.ErrInvalid) || time.Since(start) > 0 {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
		for key, watched := range []bool{2: false, 3: true} { // in bursts, and one SMP at a time
			if key < 2 {
				continue
			}
			port := rig.Open("node1")
			if watched {
				recordOf(port)
			}
			m := rig.Up(port, sm.Config{MKey: uint64(key), MKeyProtection: 2, OldMKeys: []uint64{9, uint64(key - 1)}})
			checkMKey(t, rig, uint64(key), 2)
			smtest.Check(t, m.Close())
		}
	})
}

func TestAQueryDuringTheFirstSweepIsAnsweredAtARetry(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		smtest.Check(t, rig.Up(rig.Open("leaf1"), sm.Config{}).Close())
		smtest.LoseSMPs(t, rig.Cluster, "spine1", fabric.Loss{Delay: 50 * time.Millisecond})
		rig.Manage(rig.Open("leaf1"), sm.Config{})
		c, start := rig.Client("node2"), time.Now()
		c.Retries = 10
		if nodes, err := mad.Query(t.Context(), c, mad.NodeRecord{}, 0); len(nodes) != 22 || time.Since(start) == 0 {
			t.Errorf("%d records after %v: %v", len(nodes), time.Since(start), err)
		}
	})
}

func TestASilentHostLosesItsLinkOnlyWithAKey(t *testing.T) {
	const before = "a=1: NODE2=full; b=2: ALL=full;"
	for _, c := range []struct {
		after   string
		restart bool
		want    ib.PortState
	}{
		{before + "c=3: ALL;", false, ib.PortActive},
		{"Default: ALL=full;" + before, false, ib.PortActive},
		{"b=2: ALL=full;", false, ib.PortInit},
		{"a=1: NODE2=limited; b=2: ALL=full;", false, ib.PortInit},
		{"a=1: ALL=full; b=2: ALL=full;", true, ib.PortActive},
		{"b=2: ALL=full;", true, ib.PortInit},
	} {
		onRunning(t, "", sm.Config{Partitions: rulesOf(t, before)}, func(t *testing.T, r *running) {
			smtest.LoseSMPs(t, r.Cluster, "node2/mlx5_0", fabric.Loss{Share: 1})
			reconfigure(t, r.Rig, r.m, sm.Config{Partitions: rulesOf(t, before)}) // the manager must remember it across sweeps
			if cfg := (sm.Config{Partitions: rulesOf(t, c.after)}); c.restart {
				smtest.Check(t, r.m.Close())
				r.m = r.Up(r.Open("leaf1"), cfg)
			} else {
				reconfigure(t, r.Rig, r.m, cfg)
			}
			time.Sleep(time.Minute)
			if got := r.state("leaf1:2"); got != c.want {
				t.Errorf("%+v: the link is %v", c, got)
			}
			smtest.LoseSMPs(t, r.Cluster, "node2/mlx5_0", fabric.Loss{})
			settle(t, r.Rig, r.m, time.Minute)
		})
	}
}

func TestARefusedQoSTableHoldsNoLinkBack(t *testing.T) {
	for _, quiet := range []bool{false, true} {
		onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
			var log bytes.Buffer
			port := rig.Open("leaf1")
			port.OnSend(func(d mad.Datagram) {
				if isAt(d, mad.AttrSLToVLTable, toNode2) || isAt(d, mad.AttrVLArbitrationTable, toSpine1) {
					refuse(d)
				}
			})
			m := rig.Up(port, sm.Config{QoS: &sm.QoS{IgnoreRefusals: quiet}, Partitions: rulesOf(t, "a=1: ALL;"), Log: warningsTo(&log)})
			time.Sleep(time.Minute)
			smtest.Check(t, rig.Fabric().Settled())
			if s := m.Status(); s.Sweeps != 1 || !s.Up {
				t.Errorf("%+v", s)
			}
			smtest.Check(t, m.Close())
			if lines := strings.Count(log.String(), "refuses a QoS table"); lines != map[bool]int{false: 1}[quiet] {
				t.Errorf("the log has:\n%s", &log)
			}
		})
	}
}

func TestAnAdaptersLinkGoesDownForNewLanes(t *testing.T) {
	for maxVLs, want := range map[uint8]string{5: "[Armed/4 Active/4]", 2: "[Down/2 Armed/2 Active/2]"} {
		onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
			port, limits := rig.Open("leaf1"), sm.DefaultLimits()
			sent := recordOf(port)
			limits.MaxVLs = maxVLs
			settle(t, rig, rig.Up(port, sm.Config{Limits: limits}), time.Second)
			var steps []string
			for _, d := range sent.take(mad.MethodSet) {
				if isAt(d, mad.AttrPortInfo, toNode2) {
					smtest.Edit(d, func(info *mad.PortInfo) { steps = append(steps, fmt.Sprintf("%v/%d", info.State, info.OperationalVLs)) })
				}
			}
			if fmt.Sprint(steps) != want {
				t.Errorf("the Sets were %v, want %s", steps, want)
			}
		})
	}
}

func TestAPortThatIsActiveAlreadyIsNoFailure(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		var log bytes.Buffer
		port, c, raced := rig.Open("leaf1"), rig.Client("leaf1"), false
		activate := func() error {
			info := get[mad.PortInfo](t, c, mad.Route{}, 2)
			info.State, info.PhysState = ib.PortActive, 0
			return c.Set(t.Context(), mad.Route{}, 2, &info)
		}
		port.OnSend(func(d mad.Datagram) {
			if d.Method() == mad.MethodSet && isAt(d, mad.AttrPortInfo, mad.Route{}) && uint8(d.Modifier()) == 2 {
				smtest.Edit(d, func(info *mad.PortInfo) {
					if info.State == ib.PortActive {
						raced = true
						smtest.Check(t, activate())
					}
				})
			}
		})
		m := rig.Up(port, sm.Config{Log: warningsTo(&log)})
		if s := m.Status(); s.Sweeps != 1 || !s.Up || !raced || keysOfNode2(t, c) != "[0xffff] [0xffff] true true" {
			t.Errorf("%+v; the port has %s", s, keysOfNode2(t, c))
		}
		smtest.Check(t, m.Close())
		if err := activate(); !errors.Is(err, mad.Status(0x1c)) || log.Len() > 0 {
			t.Errorf("an Active port answers %v; the log has %s", err, &log)
		}
	})
}

func TestASlowSwitchIsWaitedFor(t *testing.T) {
	var log bytes.Buffer
	debug := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	onRunning(t, "", sm.Config{Log: debug}, func(t *testing.T, r *running) {
		smtest.LoseSMPs(t, r.Cluster, "leaf3", fabric.Loss{Delay: 15 * time.Millisecond})
		r.m.Sweep()
		for i := range 20 {
			time.Sleep(7 * time.Millisecond)
			r.trap("node8", mad.Notice{Generic: true, Trap: mad.TrapLinkChange, IssuerLID: ib.LID(1 + i%2)})
		}
		settle(t, r.Rig, r.m, time.Minute)
		smtest.Check(t, r.m.Close())
		if n := strings.Count(log.String(), "given up: the fabric"); n > 0 {
			t.Errorf("%d sweeps were given up", n)
		}
	})
}

func TestExtendedSpeedsAreAskedForWhereTheyAreClaimed(t *testing.T) {
	for link, want := range map[string]ib.Rate{"4xNDR": 400 * ib.Gbps, "4xQDR": 40 * ib.Gbps} {
		onCluster(t, "fattree:radix=4,link="+link, func(t *testing.T, rig *smtest.Rig) {
			port := rig.Open("leaf1")
			port.OnReceive(func(d mad.Datagram) {
				smtest.Edit(d, func(info *mad.PortInfo) {
					if d.Modifier()&mad.ModifierExtendedSpeeds == 0 {
						info.SpeedExtActive = 0
					} else if link == "4xQDR" {
						t.Error("a port that does not claim them was asked")
					}
				})
			})
			m := rig.Up(port, sm.Config{})
			smtest.Check(t, rig.SetLink("leaf2:3", false)) // a partial sweep builds on the answers to Sets
			settle(t, rig, m, time.Second)
			net := m.Subnet()
			for _, to := range net.EndPorts {
				if path, _ := net.Trace(net.EndPorts[len(net.EndPorts)-1], net.LID(to)); path.Rate != want {
					t.Fatalf("the path to %v has %v, want %v", to, path.Rate, want)
				}
			}
		})
	}
}

func TestAPortThatRefusesTheExtendedSpeedsItClaimsComesUp(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		port := rig.Open("leaf1")
		port.OnSend(func(d mad.Datagram) {
			if d.AttrID() == mad.AttrPortInfo && d.Modifier()&mad.ModifierExtendedSpeeds != 0 {
				refuse(d)
			}
		})
		if s := rig.Up(port, sm.Config{}).Status(); !s.Up || s.Err != nil || s.EndPorts != 22 {
			t.Errorf("%+v", s)
		}
	})
}

func TestATopThatIsNoUnicastLIDIsNotWrittenBack(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		port := rig.Open("leaf1")
		port.OnReceive(func(d mad.Datagram) {
			smtest.Edit(d, func(info *mad.SwitchInfo) {
				if info.LinearTop == 0 {
					info.LinearTop = 0xc000
				}
			})
		})
		if s := rig.Up(port, sm.Config{}).Status(); !s.Up || s.Err != nil || s.EndPorts != 22 {
			t.Errorf("%+v", s)
		}
	})
}

func TestAnswersToSetsOfTablesAreCompared(t *testing.T) {
	for says, c := range map[string]struct {
		alter func(mad.Datagram)
		state ib.PortState
		keys  string
	}{
		"has dropped its P_Key 0x8002": {
			func(d mad.Datagram) { smtest.Edit(d, func(table *mad.PKeyTable) { table.PKeys[2] = 0 }) }, ib.PortActive, "[0x7fff 0x8001]",
		},
		"it has 0x8009 at index 5": {
			func(d mad.Datagram) { smtest.Edit(d, func(table *mad.PKeyTable) { table.PKeys[5] = 0x8009 }) }, ib.PortArmed, "[0x7fff 0x8001 0x8002]",
		},
		"for LID 3, and has 255": {
			func(d mad.Datagram) {
				smtest.Edit(d, func(table *mad.LinearForwardingTable) { table.Ports[3] = mad.NoRoute })
			}, ib.PortActive, "[0x7fff 0x8001 0x8002]",
		},
	} {
		onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
			port := rig.Open("leaf1")
			port.OnSend(func(d mad.Datagram) {
				if d.Method() == mad.MethodSet && (isAt(d, mad.AttrPKeyTable, toNode2) || isAt(d, mad.AttrLinearForwardingTable, toLeaf3)) {
					c.alter(d)
				}
			})
			m := rig.Up(port, sm.Config{Partitions: rulesOf(t, "a=1: NODE2=full; b=2: NODE2=full;")})
			net := m.Subnet()
			state, keys := get[mad.PortInfo](t, rig.Client("leaf1"), toNode2, 0).State, fmt.Sprint(net.PKeys(net.PortByGUID(node2GUID)))
			if err := m.Status().Err; !strings.Contains(fmt.Sprint(err), says) || state != c.state || keys != c.keys {
				t.Errorf("want %q: node2 is %v with %s; %v", says, state, keys, err)
			}
		})
	}
}

func TestRateCodesAreCapped(t *testing.T) {
	for _, c := range []struct {
		link string
		most ib.RateCode
		want ib.Rate
	}{{"4xXDR", 0, 800}, {"8xXDR", 0, 800}, {"8xXDR", 25, 1600}, {"4xNDR", 18, 300}, {"2xEDR", 18, 40}, {"4xEDR", 10, 80}} {
		onRunning(t, "fattree:radix=4,link="+c.link, sm.Config{MaxRateCode: c.most}, func(t *testing.T, r *running) {
			ends := r.m.Subnet().EndPorts
			like := mad.PathRecord{DLID: r.m.Subnet().LID(ends[len(ends)-1]), SLID: r.m.Subnet().LID(ends[len(ends)-2])}
			paths := smtest.Must(mad.Query(t.Context(), r.Client("node1"), like, mad.PathRecordSLID|mad.PathRecordDLID))(t)
			if got := paths[0].Rate.Rate(); got != c.want*ib.Gbps {
				t.Errorf("%+v: got %v", c, got)
			}
		})
	}
}

// An smiDevice has QP0 alone, as that of a multi-plane adapter does.
type smiDevice struct{ mad.Port }

func (p smiDevice) Register(a mad.Agent) (mad.AgentID, error) {
	if !a.Class.IsSubnet() {
		return 0, fmt.Errorf("the driver has no QP1: %w", errors.ErrUnsupported)
	}
	return p.Port.Register(a)
}

func TestADeviceWithoutQP1IsRefusedWithTheCause(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		if _, err := sm.Start(smiDevice{rig.Open("node1")}, sm.Config{}); !strings.Contains(fmt.Sprint(err), "multi-plane") {
			t.Errorf("got %v", err)
		}
	})
}

func TestASwitchThatRefusesItsMulticastTopComesUpWithoutOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rig := smtest.StartWithIPoIB(t, smtest.Load(t, ""))
		port := rig.Open("leaf1")
		port.OnSend(func(d mad.Datagram) {
			smtest.Edit(d, func(info *mad.SwitchInfo) {
				if info.MulticastTop != 0 {
					info.LinearTop = 0xffff // which the switch refuses
				}
			})
		})
		m := rig.Up(port, sm.Config{})
		if s := m.Status(); s.Up || !strings.Contains(fmt.Sprint(s.Err), "use_mfttop FALSE") {
			t.Errorf("%+v", s)
		}
		smtest.Check(t, m.Reconfigure(sm.Config{NoMulticastTop: true}))
		settle(t, rig, m, time.Minute)
		if s := m.Status(); !s.Up || s.Err != nil {
			t.Errorf("%+v", s)
		}
	})
}

func TestPathsOfATavorHaveASmallMTUIfTheClientAllows(t *testing.T) {
	const text = `
Switch 4 "sw"
[1] "old"[1]
[2] "new"[1]

vendid=0x2c9
devid=0x5a44
Hca 1 "old"
[1] "sw"[1]

vendid=0x2c9
devid=0x673c
Hca 1 "new"
[1] "sw"[2]
`
	const withMTU = mad.PathRecordMTUSelector | mad.PathRecordMTU
	for _, c := range []struct {
		quirk bool
		to    string
		like  mad.PathRecord
		mask  mad.Components
		want  ib.MTU
	}{
		{false, "old", mad.PathRecord{}, 0, ib.MTU2048},
		{true, "old", mad.PathRecord{}, 0, ib.MTU1024},
		{true, "new", mad.PathRecord{}, 0, ib.MTU2048},
		{true, "old", mad.PathRecord{MTUSelector: mad.SelectGreater, MTU: ib.MTU512}, withMTU, ib.MTU1024},
		{true, "old", mad.PathRecord{MTUSelector: mad.SelectGreater, MTU: ib.MTU1024}, withMTU, ib.MTU2048},
		{true, "old", mad.PathRecord{MTUSelector: mad.SelectExactly, MTU: ib.MTU2048}, withMTU, ib.MTU2048},
		{true, "old", mad.PathRecord{MTUSelector: mad.SelectBest, MTU: ib.MTU256}, withMTU, ib.MTU2048},
	} {
		onRunning(t, text, sm.Config{TavorQuirk: c.quirk}, func(t *testing.T, r *running) {
			c.like.SLID, c.like.DLID = smtest.Must(r.Open("new").Identify())(t).LID, smtest.Must(r.Open(c.to).Identify())(t).LID
			paths := smtest.Must(mad.Query(t.Context(), r.Client("new"), c.like, c.mask|mad.PathRecordSLID|mad.PathRecordDLID))(t)
			if len(paths) != 1 || paths[0].MTU != c.want {
				t.Errorf("%+v: got %+v", c, paths)
			}
		})
	}
}

func TestAStandbyOnFirmwareWithoutTrapsTellsTheMasterItself(t *testing.T) {
	onRunning(t, "", sm.Config{Priority: 5, SweepInterval: -1}, func(t *testing.T, r *running) {
		r.port.OnReceive(loseTraps)
		port := r.Open("node5")
		port.OnReceive(func(d mad.Datagram) {
			smtest.Edit(d, func(info *mad.PortInfo) { info.Capabilities &^= mad.CapTrap | mad.CapCapabilityNotice })
		})
		port.OnSend(func(d mad.Datagram) {
			if d.Method() == mad.MethodTrap {
				r.port.OnReceive(nil)
			}
		})
		r.Up(port, sm.Config{})
		time.Sleep(time.Second)
		if found := len(r.m.Subnet().Managers); found != 2 {
			t.Errorf("the master knows %d managers", found)
		}
	})
}
