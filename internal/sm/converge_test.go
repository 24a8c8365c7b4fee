package sm_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/madport/smp"
	"github.com/ibex-fabric/ibex/internal/madport/walk"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/topology"
)

const fullMKey = 0x1234

// fullConfig leaves no table as it comes from the factory.
func fullConfig(t *testing.T) sm.Config {
	lanes := sm.LaneSettings{HighLimit: 3}
	lanes.SLToVL.VLs = [16]uint8{3, 2, 1, 0, 15, 9}
	lanes.Arbitration[0].Entries[0], lanes.Arbitration[2].Entries[1] = 0x0140, 0x0220
	return sm.Config{
		LMC: 1, MKey: fullMKey, MKeyProtection: 2, Partitions: rulesOf(t, "a=1: ALL=full; b=2: NODE2;"),
		QoS: &sm.QoS{Adapters: lanes, SwitchPorts: lanes, SwitchPort0: lanes, Wildcards: true},
	}
}

// stateOf reads all that a manager sets, from the fabric itself.
func stateOf(t *testing.T, rig *smtest.Rig) map[string]string {
	t.Helper()
	w := smtest.Must(smp.Open(rig.Open("leaf2"), smp.Config{}))(t)
	w.UseKeys([]uint64{fullMKey})
	run := func() error { return w.Run(t.Context()) }
	f := smtest.Must(walk.Walk(w, run, walk.Options{}))(t)
	state := map[string]string{}
	read := func(p *walk.Port, attr mad.AttrID, modifier uint32) {
		f.Ask(w, p, &smp.Op{Method: mad.MethodGet, Attr: attr, Done: func(_ smp.Request, data []byte, err error) {
			state[fmt.Sprintf("%v: %#x %#x", p, attr, modifier)] = fmt.Sprintf("%x %v", data, err)
		}}, modifier)
	}
	for p := range f.Ports {
		number := uint32(p.Number)
		state[p.String()] = fmt.Sprintf("%+v", *f.Info(p))
		read(p, mad.AttrPKeyTable, number<<16)
		read(p, mad.AttrSLToVLTable, 1<<8|number)
		read(p, mad.AttrVLArbitrationTable, 1<<16|number)
		read(p, mad.AttrVLArbitrationTable, 3<<16|number)
		if number == 0 {
			read(p, mad.AttrSwitchInfo, 0)
			for block := range uint32(p.Node.Switch.LinearTop)/64 + 1 {
				read(p, mad.AttrLinearForwardingTable, block)
			}
		}
	}
	smtest.Check(t, errors.Join(run(), errors.Join(f.Problems...)))
	return state
}

// endsAsACleanStart compares what becomes of a fabric under trouble with a start that has none.
func endsAsACleanStart(t *testing.T, spec string, rounds int, trouble func(t *testing.T, round int, rig *smtest.Rig, port *smtest.Tap, cfg sm.Config) *sm.Manager) {
	t.Helper()
	var clean map[string]string
	var lids map[ib.GUID]sm.LIDRange
	onCluster(t, spec, func(t *testing.T, rig *smtest.Rig) {
		cfg := fullConfig(t)
		cfg.LIDs = new(sm.LIDCache)
		settle(t, rig, rig.Up(rig.Open("leaf1"), cfg), time.Second)
		clean, lids = stateOf(t, rig), cfg.LIDs.All()
	})
	for round := range rounds {
		onCluster(t, spec, func(t *testing.T, rig *smtest.Rig) {
			// Which LID a port gets depends on who was there first, unless it is on record.
			cfg := fullConfig(t)
			cfg.LIDs = new(sm.LIDCache)
			for guid, r := range lids {
				smtest.Check(t, cfg.LIDs.Add(guid, r))
			}
			m := trouble(t, round, rig, rig.Open("leaf1"), cfg)
			settle(t, rig, m, 10*time.Minute)
			if diff := cmp.Diff(clean, stateOf(t, rig)); diff != "" || m.Status().Err != nil {
				t.Errorf("round %d: %v\n%s", round, m.Status().Err, diff)
			}
		})
	}
}

func TestASwitchLosesPowerBetweenItsTablesAndItsActivation(t *testing.T) {
	// The moments are before the first port is armed, and before the first is activated.
	// The power is back at once, or only after the rest has been routed without the switch.
	for _, spec := range []string{"", "fattree:radix=4,levels=3"} {
		endsAsACleanStart(t, spec, 8, func(t *testing.T, round int, rig *smtest.Rig, port *smtest.Tap, cfg sm.Config) *sm.Manager {
			name, moment, brief, struck := []string{"spine1", "leaf3"}[round%2], ib.PortArmed+ib.PortState(round/2%2), round < 4, false
			port.OnSend(func(d mad.Datagram) {
				smtest.Edit(d, func(info *mad.PortInfo) {
					if d.Method() == mad.MethodSet && info.State == moment && !struck {
						struck = true
						smtest.Check(t, errors.Join(rig.Inject(t.Context(), fault.Switch{Name: name, Off: true}), rig.Inject(t.Context(), fault.Switch{Name: name, Off: !brief})))
					}
				})
			})
			m := rig.Up(port, cfg)
			if !struck {
				t.Error("the moment never came")
			}
			settle(t, rig, m, time.Minute)
			smtest.Check(t, rig.Inject(t.Context(), fault.Switch{Name: name}))
			return m
		})
	}
}

func TestLosingOneSMPInTwentyEndsInTheSameState(t *testing.T) {
	endsAsACleanStart(t, "", 4+16/stride(), func(t *testing.T, round int, rig *smtest.Rig, port *smtest.Tap, cfg sm.Config) *sm.Manager {
		smtest.LoseSMPs(t, rig.Cluster, "", fabric.Loss{Share: 0.05, Replies: round%2 == 1, Seed: uint64(round)})
		if round%4 >= 2 { // then whole requests fail, as some do in any large fabric
			cfg.Retries = 1
		}
		start := time.Now()
		m := rig.Manage(port, cfg)
		settle(t, rig, m, 10*time.Minute)
		if time.Since(start) < timeout {
			t.Error("hardly anything was lost")
		}
		smtest.LoseSMPs(t, rig.Cluster, "", fabric.Loss{})
		return m
	})
}

func TestFaultsThatAreMendedLeaveNoTraceInTheRoutes(t *testing.T) {
	endsAsACleanStart(t, tree8, 1, func(t *testing.T, _ int, rig *smtest.Rig, port *smtest.Tap, cfg sm.Config) *sm.Manager {
		r := &running{Rig: rig, t: t, m: rig.Up(port, cfg)}
		for _, up := range []bool{false, true} {
			for _, cable := range []string{"leaf9:5", "leaf20:6", "spine3:7", "leaf4:1"} {
				r.link(cable, up)
			}
		}
		return r.m
	})
}

func TestASilentAgentIsAdoptedWithAllItsTables(t *testing.T) {
	endsAsACleanStart(t, "", 2, func(t *testing.T, round int, rig *smtest.Rig, port *smtest.Tap, cfg sm.Config) *sm.Manager {
		name := []string{"node2/mlx5_0", "spine2"}[round]
		smtest.LoseSMPs(t, rig.Cluster, name, fabric.Loss{Share: 1})
		m := rig.Up(port, cfg)
		settle(t, rig, m, time.Minute)
		if s := m.Status(); !s.Up || s.EndPorts != 21 || !errors.Is(s.Err, mad.ErrTimeout) {
			t.Errorf("while %s is silent: %+v", name, s)
		}
		smtest.LoseSMPs(t, rig.Cluster, name, fabric.Loss{})
		return m
	})
}

func TestNodesThatRebootGetAllBack(t *testing.T) {
	endsAsACleanStart(t, "", 2, func(t *testing.T, round int, rig *smtest.Rig, port *smtest.Tap, cfg sm.Config) *sm.Manager {
		m := rig.Up(port, cfg)
		if round == 1 { // no trap tells of it, so no sweep sees them gone
			port.OnReceive(loseTraps)
			defer port.OnReceive(nil)
		}
		smtest.Check(t, rig.Inject(t.Context(), fault.Power{Name: "node2", Action: host.Reboot}))
		smtest.Check(t, rig.Inject(t.Context(), fault.Switch{Name: "leaf4", Off: true}))
		smtest.Check(t, rig.Inject(t.Context(), fault.Switch{Name: "leaf4"}))
		return m
	})
}

func TestAHostThatMovesTakesItsLIDAndPartitionsAlong(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		m, c := rig.Up(rig.Open("leaf1"), sm.Config{Partitions: rulesOf(t, "b=2: NODE2=full;")}), rig.Client("leaf1")
		before := lidsSeenFrom(t, rig, "node1")
		at := func(name string) (sw, adapter topology.PortRef) {
			sw = smtest.Must(rig.Names().Port(name))(t)
			smtest.Check(t, rig.SetLink(name, false))
			return sw, rig.Peer(sw)
		}
		port2, node2 := at("leaf1:2")
		port3, other := at("leaf1:3")
		smtest.Check(t, errors.Join(rig.Connect(port2, other), rig.Connect(port3, node2)))
		settle(t, rig, m, time.Second)
		if diff := cmp.Diff(before, lidsSeenFrom(t, rig, "node1")); diff != "" {
			t.Error(diff)
		}
		was, is := get[mad.PKeyTable](t, c, mad.Route{}, 2<<16), get[mad.PKeyTable](t, c, mad.Route{}, 3<<16)
		if was.PKeys[1] != 0 || is.PKeys[1] != 0x8002 {
			t.Errorf("its old switch port passes %v, its new one %v", was.PKeys[1], is.PKeys[1])
		}
	})
}

func TestADuplicateGUIDIsNamedAndTheRestComesUp(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		twin := smtest.Must(rig.Names().Port("node7/mlx5_0:1"))(t)
		smtest.Check(t, rig.SetGUID(twin, node2GUID))
		s := rig.Up(rig.Open("leaf1"), sm.Config{}).Status()
		if !s.Up || s.EndPorts != 21 || !errors.Is(s.Err, walk.ErrDuplicateGUID) || !strings.Contains(s.Err.Error(), ib.GUID(node2GUID).String()) {
			t.Errorf("%+v", s)
		}
	})
}
