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
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/topology"
)

// A running subnet has its manager on the first switch.
type running struct {
	*smtest.Rig
	t    *testing.T
	home *topology.Node
	port *smtest.Tap
	m    *sm.Manager
}

func onRunning(t *testing.T, spec string, cfg sm.Config, test func(*testing.T, *running)) {
	t.Helper()
	onCluster(t, spec, func(t *testing.T, rig *smtest.Rig) {
		r := &running{Rig: rig, t: t, home: rig.Names().Nodes()[0]}
		r.port = rig.Open(r.home.ID)
		r.m = rig.Up(r.port, cfg)
		test(t, r)
	})
}

func (r *running) link(port string, up bool) {
	r.t.Helper()
	smtest.Check(r.t, r.SetLink(port, up))
	settle(r.t, r.Rig, r.m, time.Minute)
}

func (r *running) actual() *actual { return actualFrom(r.Rig, r.home) }

func (r *running) ref(port string) topology.PortRef { return smtest.Must(r.Names().Port(port))(r.t) }

func (r *running) wantSweeps(heavy, partial int) {
	r.t.Helper()
	if s := r.m.Status(); s.Sweeps-s.Partial != heavy || s.Partial != partial {
		r.t.Errorf("%d heavy and %d partial sweeps, want %d and %d", s.Sweeps-s.Partial, s.Partial, heavy, partial)
	}
}

// agreesWithAHeavySweep fails if reading the whole fabric brings anything to light.
func (r *running) agreesWithAHeavySweep(c *mad.Client) {
	r.t.Helper()
	smtest.Check(r.t, errors.Join(r.actual().verdict(r.t).Err(), r.m.Status().Err))
	before, sent := recordsOf(r.t, c), recordOf(r.port)
	r.m.Sweep()
	smtest.Check(r.t, r.m.WaitIdle(r.t.Context()))
	if sets := sent.take(mad.MethodSet); len(sets) > 0 {
		r.t.Errorf("a heavy sweep had to write %v", countByAttribute(sets))
	}
	if after := recordsOf(r.t, c); !slices.Equal(before, after) {
		r.t.Fatalf("a heavy sweep changed the SA's records:\n%s", cmp.Diff(before, after))
	}
}

// forbidLoops follows the tables before each write to them, and so after the one before.
func (r *running) forbidLoops() {
	r.port.OnSend(func(d mad.Datagram) {
		if d.Method() != mad.MethodSet || d.AttrID() != mad.AttrLinearForwardingTable {
			return
		}
		if loops := r.actual().verdict(r.t).Looping; loops.Routes > 0 {
			r.t.Errorf("between two writes, routes go in a circle: %+v", loops)
		}
	})
}

// strike causes or mends a fault at random, sparing the manager's switch.
func (r *running) strike(random *rand.Rand) {
	r.t.Helper()
	n, on := r.Topology.Nodes[1+random.IntN(len(r.Topology.Nodes)-1)], random.IntN(3) > 0
	switch kind := random.IntN(4); {
	case kind > 1:
		if number := 1 + random.IntN(len(n.Ports)-1); n.Ports[number].Peer != nil {
			smtest.Check(r.t, r.SetLink(fmt.Sprint(n.ID, ":", number), on && kind == 2))
			smtest.Check(r.t, r.SetLink(fmt.Sprint(n.ID, ":", number), on))
		}
	case n.Type == ib.Switch:
		smtest.Check(r.t, r.Inject(r.t.Context(), fault.Switch{Name: n.ID, Off: true}))
		smtest.Check(r.t, r.Inject(r.t.Context(), fault.Switch{Name: n.ID, Off: !on && kind != 0}))
	default:
		smtest.Check(r.t, r.Inject(r.t.Context(), fault.Power{Name: n.ID, Action: host.Reboot}))
	}
}

// trap sends the manager a notice from a host.
func (r *running) trap(from string, notice mad.Notice) {
	port := r.Open(from)
	msg := mad.Message{Agent: smtest.Must(port.Register(mad.Agent{Class: mad.ClassSubnet, Version: 1}))(r.t), Data: make(mad.Datagram, mad.Size)}
	msg.Peer = mad.SMP(msg.Data).Init(mad.Route{LID: smtest.Must(port.Identify())(r.t).SMLID}, 0, mad.MethodTrap, mad.AttrNotice, 0)
	notice.Encode(msg.Data.Data())
	smtest.Check(r.t, port.Send(&msg))
	synctest.Wait()
}
