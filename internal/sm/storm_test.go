package sm_test

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
	"github.com/ibex-fabric/ibex/mad"
)

const quietTime = 10 * time.Second

func (r *running) wantHeldOut(want ...string) {
	r.t.Helper()
	var got []string
	for _, c := range r.m.Status().HeldOut {
		near := smtest.Must(r.Names().Node(c.Ends[0].Switch.String()))(r.t)
		got = append(got, fmt.Sprintf("%s:%d %s", near.Description, c.Ends[0].Port, c.Reason))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Errorf("held out (-want +got):\n%s", diff)
	}
}

func (r *running) bounce(cable string, times int) {
	for range times {
		for _, up := range []bool{false, true} {
			smtest.Check(r.t, r.SetLink(cable, up))
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func TestACableThatFlapsIsHeldOutUntilItIsQuiet(t *testing.T) {
	onRunning(t, "", sm.Config{}, func(t *testing.T, r *running) {
		clean := r.actual().tables
		r.bounce("leaf3:7", 1)
		r.wantHeldOut()
		smtest.Check(t, r.Fabric().Settled())
		r.bounce("leaf3:7", 2)
		for range 3 {
			time.Sleep(quietTime - time.Second)
			r.wantHeldOut("leaf3:7 flapping")
			smtest.Check(t, r.actual().verdict(t).Err())
			if state := r.state("leaf3:7"); state != ib.PortInit {
				t.Errorf("the link is %v", state)
			}
			// So short a flap leaves the link as it was.
			r.port.OnReceive(loseTraps)
			smtest.Check(t, r.SetLink("leaf3:7", false))
			smtest.Check(t, r.SetLink("leaf3:7", true))
			synctest.Wait()
			r.port.OnReceive(nil)
		}
		start := time.Now()
		time.Sleep(100 * time.Millisecond)
		settle(t, r.Rig, r.m, time.Minute)
		r.wantHeldOut()
		if took := time.Since(start); took < quietTime || took > quietTime+time.Second || !cmp.Equal(clean, r.actual().tables) {
			t.Errorf("it was back after %v, with the tables from before: %v", took, cmp.Equal(clean, r.actual().tables))
		}
		if s := r.m.Status(); s.Sweeps-s.Partial != 1 {
			t.Errorf("%+v", s)
		}
	})
}

func TestNoCableIsHeldOutWithoutAQuietTime(t *testing.T) {
	onRunning(t, "", sm.Config{QuietTime: -1}, func(t *testing.T, r *running) {
		r.bounce("leaf3:7", 5)
		r.wantHeldOut()
		smtest.Check(t, r.Fabric().Settled())
	})
}

func TestAHeldCableIsUsedIfItIsTheOnlyWay(t *testing.T) {
	for _, heavy := range []bool{false, true} {
		onRunning(t, "", sm.Config{}, func(t *testing.T, r *running) {
			wantAll := func() {
				t.Helper()
				if heavy {
					r.m.Sweep()
				}
				time.Sleep(100 * time.Millisecond)
				if a := r.actual(); len(a.nodes) != 6 || a.verdict(t).Err() != nil || r.m.Status().EndPorts != 22 {
					t.Errorf("%d switches are joined; %v; %+v", len(a.nodes), a.verdict(t).Err(), r.m.Status())
				}
			}
			r.bounce("leaf3:7", 3)
			smtest.Check(t, r.SetLink("leaf3:8", false))
			wantAll()
			r.wantHeldOut()
			r.bounce("leaf3:8", 3)
			r.bounce("leaf3:7", 1)
			wantAll()
			r.wantHeldOut("leaf3:7 flapping")
			r.bounce("leaf3:1", 5) // a host's own
			wantAll()
		})
	}
}

func TestRoutesLeaveACableThatKeepsReportingErrors(t *testing.T) {
	onRunning(t, "", sm.Config{}, func(t *testing.T, r *running) {
		at, clean := r.ref("leaf3:7"), r.actual().tables
		lid := r.Fabric().Node(at.Node).ViewPort(0).Info.LID
		for range 20 { // no host can speak for a switch
			notice := mad.Notice{Generic: true, Trap: mad.TrapLinkIntegrity, IssuerLID: lid}
			(&mad.ThresholdDetails{LID: lid, Port: 7}).Encode(notice.Details[:])
			r.trap("node8", notice)
		}
		for errors := range uint64(10) {
			r.wantHeldOut()
			smtest.Check(t, r.SetCounters("leaf3:7", map[string]uint64{"LocalLinkIntegrityErrors": errors + 1}, nil))
			time.Sleep(time.Second)
		}
		r.wantHeldOut("leaf3:7 errors")
		if a := r.actual(); a.load(t, at) != 0 || a.load(t, r.ref("spine1:3")) != 0 || a.verdict(t).Err() != nil {
			t.Errorf("%d routes are left on it; %v", a.load(t, at), a.verdict(t).Err())
		}
		time.Sleep(quietTime)
		r.wantHeldOut()
		if !cmp.Equal(clean, r.actual().tables) {
			t.Error("the tables are not those from before")
		}
	})
}

// startStorm has a share of the cables of a tree of 8-port switches flap, and counts them.
// Each switch keeps its first cable up, so that hosts stay joined.
func (r *running) startStorm(share float64) (flapping int) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, n := range r.Topology.Nodes {
		for port, p := range n.Ports {
			if port > 5 && p.Peer != nil && p.Peer.Type == ib.Switch && n.GUID < p.Peer.GUID && random.Float64() < share*4/3 {
				flapping++
				smtest.Check(r.t, r.DamageLink(fmt.Sprint(n.ID, ":", port), func(d *fabric.Damage) { d.Flap = time.Second }))
			}
		}
	}
	return flapping
}

func TestHostsComeUpInAStorm(t *testing.T) {
	testenv.Slow(t)
	for _, share := range []float64{0.03, 0.25} {
		synctest.Test(t, func(t *testing.T) {
			rig := smtest.StartWithIPoIB(t, smtest.Load(t, "fattree:radix=8,levels=3"))
			r := &running{Rig: rig, t: t, home: rig.Names().Nodes()[0]}
			r.m = rig.Up(rig.Open(r.home.ID), sm.Config{})
			settle(t, rig, r.m, time.Minute)
			clean := r.actual().tables
			flapping := r.startStorm(share)
			for i := range 6 {
				time.Sleep(1500 * time.Millisecond)
				name, start := fmt.Sprint("node", 20*i+7), time.Now()
				smtest.Check(t, r.Inject(t.Context(), fault.Power{Name: name, Action: host.Reboot}))
				for !smtest.Must(r.HostStatus(name))(t).Interfaces[0].Carrier && time.Since(start) < time.Minute {
					time.Sleep(10 * time.Millisecond)
				}
				if took := time.Since(start); took > time.Second {
					t.Errorf("with %d cables flapping, %s had its carrier after %v", flapping, name, took)
				}
			}
			if s := r.m.Status(); flapping == 0 || len(s.HeldOut) < flapping*9/10 || !s.Up {
				t.Errorf("%d of %d cables are held out; up: %v", len(s.HeldOut), flapping, s.Up)
			}
			smtest.Check(t, r.Mend(t.Context(), ""))
			settle(t, rig, r.m, quietTime+2*time.Second)
			if !cmp.Equal(clean, r.actual().tables) {
				t.Error("the tables are not those of a clean start")
			}
		})
	}
}

func TestASlowSAIsNotAskedByAllHostsAtOnce(t *testing.T) {
	testenv.SlowUnderRace(t)
	synctest.Test(t, func(t *testing.T) {
		rig := smtest.StartWithIPoIB(t, smtest.Load(t, "fattree:radix=26,levels=2"))
		port, stalled := rig.Open("leaf1"), make(chan struct{})
		var asked atomic.Int32
		port.OnReceive(func(d mad.Datagram) {
			if d.Class() == mad.ClassSA {
				asked.Add(1)
			}
		})
		port.OnSend(func(d mad.Datagram) {
			if d.Class() == mad.ClassSA {
				<-stalled
			}
		})
		m := rig.Manage(port, sm.Config{})
		time.Sleep(400 * time.Millisecond)
		if got := asked.Load(); got != 256 {
			t.Errorf("%d of %d hosts have asked", got, len(rig.Names().Hosts()))
		}
		time.Sleep(3 * time.Second)
		close(stalled)
		settle(t, rig, m, time.Minute)
	})
}
