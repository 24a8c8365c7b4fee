package sm_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
	"github.com/ibex-fabric/ibex/mad"
)

// timeout is all the tries of one request, at the defaults.
const timeout = 800 * time.Millisecond

// stride is the step through cases that come in hundreds.
func stride() int {
	if testenv.Race {
		return 11
	}
	return 1
}

func TestFollowsTraps(t *testing.T) {
	for _, on := range []string{"leaf1", "node1"} {
		onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
			port := rig.Open(on)
			m := rig.Up(port, sm.Config{})
			var repressed atomic.Int32
			port.OnSend(func(d mad.Datagram) {
				if d.Method() == mad.MethodTrapRepress {
					repressed.Add(1)
					if !m.Status().Busy {
						t.Error("a trap was repressed before the manager was busy")
					}
				}
			})
			for _, step := range []struct {
				port     string
				up       bool
				endPorts int
			}{
				{"leaf3:1", false, 21}, {"leaf2:7", false, 21}, {"leaf2:8", false, 16}, {"leaf3:1", true, 17}, {"leaf2:7", true, 22},
			} {
				sweeps := m.Status().Sweeps
				smtest.Check(t, rig.SetLink(step.port, step.up))
				settle(t, rig, m, time.Second)
				if s := m.Status(); s.EndPorts != step.endPorts || s.Sweeps != sweeps+1 {
					t.Errorf("after %+v and %d sweeps the manager knows %d end ports", step, s.Sweeps-sweeps, s.EndPorts)
				}
			}
			if repressed.Load() == 0 {
				t.Error("no trap was repressed")
			}
		})
	}
}

func TestLightSweepCatchesALostTrap(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		port := rig.Open("leaf1")
		m := rig.Up(port, sm.Config{})
		port.OnReceive(loseTraps)
		smtest.Check(t, rig.SetLink("leaf3:1", false))
		for _, want := range []int{22, 21} {
			time.Sleep(6 * time.Second)
			if got := m.Status().EndPorts; got != want {
				t.Errorf("the manager knows %d end ports, want %d", got, want)
			}
		}
	})
}

func TestItsOwnPortGoesAndComesBackBlank(t *testing.T) {
	for spec, on := range map[string]string{"": "node1", backToBack: "a"} {
		onCluster(t, spec, func(t *testing.T, rig *smtest.Rig) {
			cable, c := rig.Topology.Hosts()[0].Adapters[0].Node.ID+":1", rig.Client(on)
			m := rig.Up(rig.Open(on), sm.Config{})
			before := lidsSeenFrom(t, rig, on)
			smtest.Check(t, rig.SetLink(cable, false))
			forgetAddresses(t, c, mad.Route{})
			time.Sleep(15 * time.Second)
			if s := m.Status(); s.EndPorts != 1 || s.Busy {
				t.Errorf("with its link down: %+v", s)
			}
			smtest.Check(t, rig.SetLink(cable, true))
			settle(t, rig, m, 15*time.Second)
			if diff := cmp.Diff(before, lidsSeenFrom(t, rig, on)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestASilentNodeIsAdoptedWhenItAnswers(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		port := rig.Open("leaf1")
		port.OnSend(func(d mad.Datagram) {
			if bytes.Equal(smtest.Path(d), toNode2.Path) {
				smtest.Lose(d)
			}
		})
		m := rig.Up(port, sm.Config{})
		c := rig.Client("leaf1")
		if s := m.Status(); s.EndPorts != 21 || !errors.Is(s.Err, mad.ErrTimeout) {
			t.Errorf("status %+v", s)
		}
		for number, want := range map[uint32]ib.PortState{2: ib.PortInit, 3: ib.PortActive} {
			if got := get[mad.PortInfo](t, c, mad.Route{}, number).State; got != want {
				t.Errorf("port %d is %v, want %v", number, got, want)
			}
		}
		sweeps := m.Status().Sweeps
		time.Sleep(time.Minute)
		if m.Status().Sweeps != sweeps {
			t.Errorf("%d more heavy sweeps while nothing changed", m.Status().Sweeps-sweeps)
		}
		port.OnSend(nil)
		settle(t, rig, m, 15*time.Second)
		smtest.Check(t, m.Status().Err)
	})
}

func TestANodeThatAnswersWronglyIsLeftOutOnce(t *testing.T) {
	for want, damage := range map[string]func(*mad.NodeInfo){
		"duplicate GUID":    func(info *mad.NodeInfo) { info.NodeGUID = 0x0002c90301000011 },
		"names port 9 of 1": func(info *mad.NodeInfo) { info.LocalPort = 9 },
	} {
		onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
			port := rig.Open("leaf1")
			port.OnReceive(func(d mad.Datagram) {
				if bytes.Equal(smtest.Path(d), toNode2.Path) {
					smtest.Edit(d, damage)
				}
			})
			m := rig.Up(port, sm.Config{})
			time.Sleep(15 * time.Second)
			if s := m.Status(); s.EndPorts != 21 || s.Sweeps != 2 || !strings.Contains(fmt.Sprint(s.Err), want) {
				t.Errorf("want %q after a sweep and its retry: %+v", want, s)
			}
		})
	}
}

func TestASwitchThatRefusesItsTableCarriesNoTraffic(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		port := rig.Open("leaf1")
		port.OnSend(func(d mad.Datagram) {
			if d.AttrID() == mad.AttrLinearForwardingTable && bytes.Equal(smtest.Path(d), toLeaf3.Path) {
				d[20] = 0xff // a block that it does not have
			}
		})
		m := rig.Up(port, sm.Config{})
		state := get[mad.PortInfo](t, rig.Client("leaf1"), toLeaf3, 1).State
		if err := m.Status().Err; state != ib.PortInit || !errors.Is(err, mad.StatusInvalidValue) {
			t.Errorf("its port is %v; error %v", state, err)
		}
		time.Sleep(time.Minute)
		if m.Status().Sweeps > 20 {
			t.Errorf("%d sweeps in a minute: no back-off", m.Status().Sweeps)
		}
		port.OnSend(nil)
		settle(t, rig, m, 15*time.Second)
	})
}

// atEverySMP runs a fault before the nth SMP of a manager's start, for every n.
func atEverySMP(t *testing.T, prepare, fault func(*testing.T, *smtest.Rig), within time.Duration) {
	t.Helper()
	for n, struck := 1, true; struck && !t.Failed(); n += stride() {
		struck = false
		onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
			port, sent := rig.Open("leaf1"), 0
			prepare(t, rig)
			port.OnSend(func(mad.Datagram) {
				sent++
				if sent == n {
					struck = true
					fault(t, rig)
				}
			})
			defer func() {
				if t.Failed() {
					t.Logf("the fault came before SMP %d", n)
				}
			}()
			start := time.Now()
			m := rig.Up(port, sm.Config{})
			port.OnSend(nil)
			settle(t, rig, m, within)
			if took := time.Since(start); took > within || m.Status().Err != nil {
				t.Errorf("took %v of the fake clock, and ended with %v", took, m.Status().Err)
			}
		})
	}
}

func fresh(*testing.T, *smtest.Rig) {}

func TestACableIsCutAtAnyMoment(t *testing.T) {
	testenv.Slow(t)
	atEverySMP(t, fresh, func(t *testing.T, rig *smtest.Rig) {
		smtest.Check(t, rig.SetLink("leaf1:7", false))
	}, 3*timeout)
}

func TestASwitchLosesPowerAtAnyMoment(t *testing.T) {
	testenv.Slow(t)
	reboot := func(t *testing.T, rig *smtest.Rig) {
		smtest.Check(t, rig.Inject(t.Context(), fault.Switch{Name: "spine1", Off: true}))
		smtest.Check(t, rig.Inject(t.Context(), fault.Switch{Name: "spine1"}))
	}
	atEverySMP(t, fresh, reboot, 3*timeout)
	atEverySMP(t, func(t *testing.T, rig *smtest.Rig) {
		smtest.Check(t, rig.Up(rig.Open("leaf2"), sm.Config{}).Close())
	}, reboot, 3*timeout)
}

// A sweep that writes both the top and the addresses of a switch could hide a loss
// of power just before. The table has two blocks here, so that one stays the same.
func TestASwitchLosesPowerJustBeforeItsTopIsRaised(t *testing.T) {
	onCluster(t, "fattree:radix=12,levels=2", func(t *testing.T, rig *smtest.Rig) {
		smtest.Check(t, rig.SetLink("leaf9:1", false))
		port, struck := rig.Open("leaf1"), false
		m := rig.Up(port, sm.Config{})
		port.OnReceive(func(d mad.Datagram) {
			if bytes.Equal(smtest.Path(d), toSpine1.Path) && !struck {
				smtest.Edit(d, func(info *mad.PortInfo) { info.GIDPrefix = 0 })
			}
		})
		port.OnSend(func(d mad.Datagram) {
			if d.Method() == mad.MethodSet && d.AttrID() == mad.AttrSwitchInfo && bytes.Equal(smtest.Path(d), toSpine1.Path) && !struck {
				struck = true
				smtest.Check(t, rig.Inject(t.Context(), fault.Switch{Name: "spine1", Off: true}))
				smtest.Check(t, rig.Inject(t.Context(), fault.Switch{Name: "spine1"}))
			}
		})
		smtest.Check(t, rig.SetLink("leaf9:1", true))
		settle(t, rig, m, 3*timeout)
		if !struck {
			t.Error("the top was never raised")
		}
	})
}

func TestATrapCutsShortTheWaitForAVanishedSwitch(t *testing.T) {
	onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
		port, cut := rig.Open("leaf1"), false
		m := rig.Up(port, sm.Config{})
		port.OnSend(func(d mad.Datagram) {
			if len(smtest.Path(d)) == 3 && !cut {
				cut = true
				smtest.Check(t, rig.SetLink("leaf1:7", false))
			}
		})
		start := time.Now()
		m.Sweep()
		smtest.Check(t, m.WaitIdle(t.Context()))
		if took := time.Since(start); took > timeout/8 || !cut {
			t.Errorf("took %v of the fake clock", took)
		}
		settle(t, rig, m, time.Second)
	})
}

func TestConvergesWhenRequestsFail(t *testing.T) {
	for seed := range uint64(20 / stride()) {
		onCluster(t, "", func(t *testing.T, rig *smtest.Rig) {
			port, random := rig.Open("node1"), rand.New(rand.NewPCG(seed, 0))
			port.OnSend(func(d mad.Datagram) {
				if random.IntN(100) == 0 {
					smtest.Lose(d)
				}
			})
			m := rig.Manage(port, sm.Config{})
			settle(t, rig, m, 10*time.Minute)
		})
	}
}

func TestSettlesAfterRandomFaults(t *testing.T) {
	for seed := range uint64(40 / stride()) {
		onCluster(t, "fattree:radix=4,levels=3", func(t *testing.T, rig *smtest.Rig) {
			random, cfg := rand.New(rand.NewPCG(seed, 1)), sm.Config{LIDs: new(sm.LIDCache)}
			port := rig.Open("leaf1")
			m := rig.Manage(port, cfg)
			for range 60 {
				n := rig.Topology.Nodes[random.IntN(20)]
				smtest.Check(t, rig.SetLink(fmt.Sprint(n.ID, ":", 1+random.IntN(4)), random.IntN(4) > 0))
				switch random.IntN(10) {
				case 0:
					smtest.Check(t, m.Close())
					port = rig.Open(n.ID)
					m = rig.Manage(port, cfg)
				case 1:
					smtest.Check(t, rig.Inject(t.Context(), fault.Switch{Name: n.ID, Off: true}))
					smtest.Check(t, rig.Inject(t.Context(), fault.Switch{Name: n.ID}))
					if _, err := port.Identify(); err != nil {
						<-m.Done()
						port = rig.Open(n.ID)
						m = rig.Manage(port, cfg)
					}
				case 2:
					synctest.Wait()
				case 3:
					settle(t, rig, m, 15*time.Second)
				case 4:
					time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
				}
			}
			settle(t, rig, m, 15*time.Second)
		})
	}
}
