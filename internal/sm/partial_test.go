package sm_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/names"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/internal/sm/multicast"
	"github.com/ibex-fabric/ibex/internal/sm/routing"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/topology"
)

const tree8 = "fattree:radix=8,levels=3"

func TestACutCostsFewSMPsNearIt(t *testing.T) {
	for _, cable := range []string{"leaf32:5", "leaf1:5", "spine1:5", "leaf20:1"} {
		onRunning(t, tree8, sm.Config{}, func(t *testing.T, r *running) {
			sent, start := recordOf(r.port), time.Now()
			r.link(cable, false)
			asked, gets := map[string]bool{}, sent.take(mad.MethodGet)
			for _, d := range gets {
				if d.AttrID() == mad.AttrPortInfo && uint8(d.Modifier()) != 0 {
					asked[fmt.Sprint(mad.Route{Path: smtest.Path(d)})] = true
				}
			}
			// Two switches of nine ports are read, and those on the way to them asked twice.
			if len(asked) > 2 || len(gets) > 2*10+2*10 || time.Since(start) > timeout/8 {
				t.Errorf("%s: read the ports of %v, with %v, in %v", cable, asked, countByAttribute(gets), time.Since(start))
			}
			r.wantSweeps(1, 1)
		})
	}
}

// All that the manager hears is from the switch whose directed route crossed the cable.
func TestARouteOverALostCableIsMendedWithoutATimeout(t *testing.T) {
	onRunning(t, "", sm.Config{}, func(t *testing.T, r *running) {
		far := r.Fabric().Node(r.ref("leaf3:1").Node).ViewPort(0).Info.LID
		r.port.OnReceive(func(d mad.Datagram) { smtest.Edit(d, func(n *mad.Notice) { n.IssuerLID = far }) })
		smtest.Check(t, r.SetLink("spine1:3", false))
		time.Sleep(timeout / 8)
		smtest.Check(t, r.actual().verdict(t).Err())
		r.wantSweeps(1, 1)
	})
}

func TestGoodEntriesStayAndAMendedCableIsUsedAgain(t *testing.T) {
	onRunning(t, tree8, sm.Config{}, func(t *testing.T, r *running) {
		const cable = "leaf32:5"
		at, before := r.ref(cable), r.actual()
		// A route is bad if it crossed the cable: so are those that it led to.
		uses := func(n *topology.Node, lid int) bool {
			hops, err := r.Fabric().Node(n).Trace(0, ib.LID(lid))
			return err != nil || slices.ContainsFunc(hops, func(h fabric.Hop) bool { return h.Out == at || h.In == at })
		}
		good := map[*topology.Node][]uint8{}
		for i, n := range before.nodes {
			good[n] = slices.Clone(before.tables[i])
			for lid := range good[n] {
				if uses(n, lid) {
					good[n][lid] = mad.NoRoute
				}
			}
		}
		r.link(cable, false)
		after := r.actual()
		for i, n := range after.nodes {
			for lid, port := range good[n] {
				if port != mad.NoRoute && after.tables[i][lid] != port {
					t.Fatalf("%s: the good entry for LID %d went from %d to %d", n.Description, lid, port, after.tables[i][lid])
				}
			}
		}
		r.link(cable, true)
		if was, is := before.load(t, at), r.actual().load(t, at); is != was || is == 0 {
			t.Errorf("the cable had %d routes, and has %d", was, is)
		}
		r.wantSweeps(1, 2)
	})
}

func TestAdoptsSoundRoutesThatItWouldNotHaveChosen(t *testing.T) {
	onRunning(t, tree8, sm.Config{Routing: routing.Options{Engines: []routing.Engine{routing.UpDown}}}, func(t *testing.T, r *running) {
		smtest.Check(t, r.m.Close())
		found := r.actual().tables
		r.m = r.Up(r.Open(r.home.ID), sm.Config{})
		if !cmp.Equal(found, r.actual().tables) {
			t.Error("the routes were changed")
		}
		reconfigure(t, r.Rig, r.m, sm.Config{Routing: routing.Options{Engines: []routing.Engine{routing.Auto}}})
		if cmp.Equal(found, r.actual().tables) {
			t.Error("the routes stayed when the engine was changed")
		}
	})
}

func TestNoPacketCirclesBetweenTwoWrites(t *testing.T) {
	for _, spec := range []string{"torus:8", "torus:4x4", "random:switches=16,degree=3,per-switch=1"} {
		onRunning(t, spec, sm.Config{}, func(_ *testing.T, r *running) {
			r.forbidLoops()
			for _, n := range r.actual().nodes {
				cable := fmt.Sprint(n.ID, ":", slices.IndexFunc(names.PortsOf(n), func(at topology.PortRef) bool {
					far := r.Peer(at).Node
					return far != nil && far.Type == ib.Switch
				}))
				r.link(cable, false)
				r.link(cable, true)
			}
		})
	}
}

func TestPartialSweepsEndAsAHeavyOneWould(t *testing.T) {
	testenv.Slow(t)
	specs := []string{"", "fattree:radix=4,levels=3", "torus:3x4", "random:switches=12,degree=3,per-switch=2"}
	var sweeps, partial int
	for seed := range max(4, 24/stride()) {
		cfg := sm.Config{}
		if seed%3 == 2 {
			cfg = fullConfig(t)
		}
		onRunning(t, specs[seed%len(specs)], cfg, func(t *testing.T, r *running) {
			random, c := rand.New(rand.NewPCG(uint64(seed), 2)), r.Client(r.home.ID)
			for range 8 {
				before := r.m.Status()
				r.forbidLoops()
				for range 4 {
					if random.IntN(4) == 0 {
						r.port.OnReceive(loseTraps)
					}
					for range 1 + random.IntN(3) {
						r.strike(random)
					}
					synctest.Wait()
					if random.IntN(2) == 0 {
						time.Sleep(11 * time.Second)
					}
					r.port.OnReceive(nil)
					settle(t, r.Rig, r.m, time.Minute)
				}
				after := r.m.Status()
				sweeps, partial = sweeps+after.Sweeps-before.Sweeps, partial+after.Partial-before.Partial
				r.agreesWithAHeavySweep(c)
			}
		})
	}
	// A fault that strikes during a sweep may well make it a heavy one.
	if partial < sweeps*9/10 {
		t.Errorf("only %d of %d sweeps were partial", partial, sweeps)
	}
}

func TestALostTrapNeedsNoHeavySweep(t *testing.T) {
	onRunning(t, tree8, sm.Config{}, func(t *testing.T, r *running) {
		r.port.OnReceive(loseTraps)
		smtest.Check(t, errors.Join(r.SetLink("leaf9:5", false), r.Inject(t.Context(), fault.Switch{Name: "spine20", Off: true})))
		time.Sleep(11 * time.Second)
		smtest.Check(t, r.actual().verdict(t).Err())
		r.wantSweeps(1, 1)
	})
}

func TestAFlappingLinkDoesNotPutOffThePeriodicSweep(t *testing.T) {
	onRunning(t, tree8, sm.Config{}, func(t *testing.T, r *running) {
		smtest.LoseSMPs(t, r.Cluster, "leaf30", fabric.Loss{Share: 1})
		for i := range 12 {
			smtest.Check(t, r.SetLink("leaf1:1", i%2 == 1))
			time.Sleep(1100 * time.Millisecond)
		}
		smtest.Check(t, r.m.WaitIdle(t.Context()))
		if err := r.m.Status().Err; !errors.Is(err, mad.ErrTimeout) {
			t.Errorf("the silent switch went unnoticed: %v", err)
		}
	})
}

func TestASilentNodeElsewhereDoesNotMakeSweepsHeavy(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		smtest.LoseSMPs(t, rig.Cluster, "node2/mlx5_0", fabric.Loss{Share: 1})
		r := &running{Rig: rig, t: t, m: rig.Up(rig.Open("leaf3"), sm.Config{})}
		heavy := r.m.Status().Sweeps
		time.Sleep(time.Minute + time.Second)
		r.link("leaf4:1", false)
		r.wantSweeps(heavy, 1)
		if !errors.Is(r.m.Status().Err, mad.ErrTimeout) {
			t.Errorf("the silent node was forgotten: %v", r.m.Status().Err)
		}
	})
}

func TestANewDescriptionIsReadFromThatNodeAlone(t *testing.T) {
	onRunning(t, "", sm.Config{}, func(t *testing.T, r *running) {
		adapter, sent := r.ref("node8/mlx5_0:1").Node, recordOf(r.port)
		lid := r.Fabric().Node(adapter).ViewPort(1).Info.LID
		r.port.OnReceive(func(d mad.Datagram) {
			smtest.Edit(d, func(n *mad.NodeDescription) { n.Description = "renamed" })
		})
		notice := mad.Notice{Generic: true, Trap: mad.TrapLocalChange, IssuerLID: lid}
		(&mad.LocalChangeDetails{LID: lid, OtherChanges: true, DescriptionChanged: true}).Encode(notice.Details[:])
		r.trap("node8", notice)
		renamed := smtest.Must(mad.Query(t.Context(), r.Client("node1"), mad.NodeRecord{Description: "renamed"}, mad.NodeRecordDescription))(t)
		if len(renamed) != 1 || renamed[0].LID != lid || len(sent.take(mad.MethodSet)) > 0 {
			t.Errorf("the SA has %+v", renamed)
		}
		r.wantSweeps(1, 1)
	})
}

// ibsim's console changes a LID with no trap, and only flags the switch.
func TestAChangeThatNoLinkExplainsIsSoughtBehindTheSwitch(t *testing.T) {
	onRunning(t, "", sm.Config{}, func(t *testing.T, r *running) {
		c := r.Client("leaf1")
		info := get[mad.PortInfo](t, c, toNode2, 0)
		info.LID = 500
		info.State = 0
		info.PhysState = 0
		smtest.Check(t, c.Set(t.Context(), toNode2, 0, &info))
		flagged := 0
		r.port.OnReceive(func(d mad.Datagram) {
			smtest.Edit(d, func(info *mad.SwitchInfo) {
				if len(smtest.Path(d)) == 0 { // once for the light sweep, once for the partial one
					flagged++
					info.PortStateChange = flagged <= 2
				}
			})
		})
		time.Sleep(11 * time.Second)
		smtest.Check(t, r.actual().verdict(t).Err())
		r.wantSweeps(1, 1)
	})
}

func TestAPartialSweepKeepsTheMulticastTopThatJoinsRaised(t *testing.T) {
	onRunning(t, "", sm.Config{}, func(t *testing.T, r *running) {
		c, member := r.Client("node7"), r.ref("node7/mlx5_0:1").Node.Ports[1]
		for range 40 {
			group := mad.MCMemberRecord{PortGID: ib.MakeGID(ib.DefaultPrefix, member.GUID), JoinState: 1, QKey: 1, PKey: ib.DefaultPKey}
			smtest.Check(t, c.Administer(t.Context(), mad.MethodSet, &group, mad.MCMemberRecordMGID|mad.MCMemberRecordPortGID|mad.MCMemberRecordJoinState|
				mad.MCMemberRecordQKey|mad.MCMemberRecordPKey|mad.MCMemberRecordSL|mad.MCMemberRecordFlowLabel|mad.MCMemberRecordTrafficClass))
		}
		leaf := r.Fabric().Node(r.Peer(r.ref("node7/mlx5_0:1")).Node)
		before, _ := leaf.ViewSwitch()
		r.port.OnSend(func(mad.Datagram) {
			if now, _ := leaf.ViewSwitch(); now.MulticastTop != before.MulticastTop {
				t.Errorf("the top went from %v to %v", before.MulticastTop, now.MulticastTop)
			}
		})
		r.link("leaf4:4", false) // the highest LID goes, so every switch gets new settings
		if after, _ := leaf.ViewSwitch(); after.LinearTop == before.LinearTop || before.MulticastTop <= multicast.FirstTop {
			t.Errorf("the switch had %+v, and has %+v", before, after)
		}
	})
}

func TestAWriteThatFailsIsRetriedAtOnce(t *testing.T) {
	onRunning(t, tree8, sm.Config{}, func(t *testing.T, r *running) {
		time.Sleep(5 * time.Minute) // long enough for any back-off to have grown
		lost := false
		r.port.OnSend(func(d mad.Datagram) {
			if d.AttrID() == mad.AttrLinearForwardingTable && len(smtest.Path(d)) > 0 && !lost {
				lost = true
				smtest.Lose(d)
			}
		})
		smtest.Check(t, r.SetLink("leaf32:5", false))
		time.Sleep(2 * timeout)
		smtest.Check(t, r.actual().verdict(t).Err())
		if !lost {
			t.Error("no block was written")
		}
	})
}

func TestASecondFaultAtAnyMomentOfAPartialSweep(t *testing.T) {
	testenv.Slow(t)
	for name, fault := range map[string]func(*running) error{
		"cut": func(r *running) error { return r.SetLink("leaf1:7", false) },
		"reboot": func(r *running) error {
			return errors.Join(r.Inject(r.t.Context(), fault.Switch{Name: "spine2", Off: true}), r.Inject(r.t.Context(), fault.Switch{Name: "spine2"}))
		},
	} {
		for n, struck := 1, true; struck && !t.Failed(); n += stride() {
			onRunning(t, "", sm.Config{}, func(t *testing.T, r *running) {
				r.link("leaf3:8", false)
				sent := 0
				r.port.OnSend(func(mad.Datagram) {
					sent++
					if sent == n {
						smtest.Check(t, fault(r))
					}
				})
				r.link("leaf3:8", true)
				r.port.OnSend(nil)
				struck = sent >= n
				r.agreesWithAHeavySweep(r.Client("leaf1"))
				if t.Failed() {
					t.Logf("the %s came before SMP %d", name, n)
				}
			})
		}
	}
}

func TestFallsBackToAHeavySweep(t *testing.T) {
	for name, fault := range map[string]func(*running){
		"a switch on the way is silent": func(r *running) {
			smtest.LoseSMPs(r.t, r.Cluster, "spine1", fabric.Loss{Share: 1})
			smtest.Check(r.t, r.SetLink("leaf2:1", false))
		},
		"every switch has a change": func(r *running) {
			r.port.OnReceive(loseTraps)
			for _, n := range r.actual().nodes[1:] {
				smtest.Check(r.t, errors.Join(r.SetLink(n.ID+":2", false), r.SetLink(n.ID+":2", true)))
			}
			time.Sleep(11 * time.Second)
			r.port.OnReceive(nil)
		},
		"another manager is behind a new link": func(r *running) {
			r.link("leaf20:1", false)
			r.Manage(r.Open(r.Peer(r.ref("leaf20:1")).Node.ID), sm.Config{})
			r.link("leaf20:1", true)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onRunning(t, tree8, sm.Config{Priority: 1}, func(t *testing.T, r *running) {
				fault(r)
				settle(t, r.Rig, r.m, time.Minute)
				if s := r.m.Status(); s.Sweeps-s.Partial < 2 || s.Sweeps > 4 || !s.Up {
					t.Errorf("%+v", s)
				}
			})
		})
	}
}
