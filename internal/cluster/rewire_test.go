package cluster_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/ipoib"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
)

func (w *world) reboot(name string) error {
	return w.Inject(w.Context(), fault.Power{Name: name, Action: host.Reboot})
}

func (w *world) addHost(name string, to ...string) error {
	return w.AddHost(cluster.NewNode{Name: name, To: to})
}

func (w *world) addSwitch(name string, to ...string) error {
	return w.AddSwitch(cluster.NewNode{Name: name, To: to})
}

func (w *world) wantManagers(ports string) {
	w.Helper()
	if got := w.managers(); got != ports {
		w.Fatalf("managers run on %q, want %q", got, ports)
	}
}

func (w *world) wantAddress(name, address string) {
	w.Helper()
	if got := w.address(name).String(); got != address {
		w.Fatalf("%s has %s, want %s", name, got, address)
	}
	if s := w.host(name).Network().Interfaces()[0]; s.Addresses[0].Addr().String() != address {
		w.Fatalf("%s is known as %s, but has %+v", name, address, s)
	}
}

func TestHostsOutliveTheLastSwitch(t *testing.T) {
	inBubble(t, "torus:1,per-switch=2", cluster.Config{}, func(w *world) {
		w.then(w.RemoveSwitch("sw0"), w.reboot("node1"), w.addHost("lone"))
		w.wantManagers("")
		w.then(w.AddLink("node1", "node2"))
		w.mustPing("node1", "node2")
		w.then(w.addSwitch("fresh", "lone"), w.MoveLink("node2", "fresh"), w.AddLink("node2", "fresh"))
		w.wantManagers("fresh:0")
		w.mustPing("lone", "node1")
		w.mustPing("lone", "node2")
	})
}

func TestAClusterThatBeganWithNoCableGetsAManager(t *testing.T) {
	inBubble(t, "Hca 1 \"a\"\n\nHca 1 \"b\"\n", cluster.Config{}, func(w *world) {
		w.then(w.addSwitch("sw", "a", "b"))
		w.mustPing("a", "b")
	})
}

func TestANewPortGetsAnAddressOfTheSubnetThatItIsCabledTo(t *testing.T) {
	for name, add := range map[string]func(*world){
		"directly":         func(w *world) { w.ok(w.addHost("b3", "swB")) },
		"by a new switch":  func(w *world) { w.ok(w.addSwitch("more", "swB"), w.addHost("b3", "more")) },
		"by a later cable": func(w *world) { w.ok(w.addHost("b3")); w.edge("b3", "ib0"); w.ok(w.AddLink("b3", "swB")) },
		"by a later uplink": func(w *world) {
			w.ok(w.addSwitch("more"), w.addHost("b3", "more"), w.AddLink("more", "swB"))
		},
		"while the switch is off": func(w *world) {
			w.ok(w.Inject(w.Context(), fault.Switch{Name: "swB", Off: true}), w.addHost("b3", "swB"), w.Inject(w.Context(), fault.Switch{Name: "swB"}))
		},
		"while the subnets are joined": func(w *world) {
			w.then(w.AddLink("swA:8", "swB:8"), w.addHost("b3", "swB"))
			w.ok(w.RemoveLink("swA:8"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, twoSubnets, cluster.Config{}, func(w *world) {
				add(w)
				w.then()
				w.wantAddress("b3", "10.255.0.3")
				w.mustPing("b1", "b3")
				w.wantManagers("swA:0 swB:0")
			})
		})
	}
}

func TestASparePortJoinsTheSubnetThatItIsCabledTo(t *testing.T) {
	inBubble(t, twoSubnets, cluster.Config{}, func(w *world) {
		w.then(w.AddLink("a1:2", "swB"))
		if !w.pings(w.edge("b1", "ib0"), w.edge("a1", "ib1")) {
			w.Errorf("a1 is %+v", must(w.HostStatus("a1")))
		}
		// Its name stands for its first port that has a cable now.
		w.then(w.RemoveLink("a1:1"))
		if got := w.address("a1").String(); got != "10.255.0.3" {
			w.Errorf("a1 is %s", got)
		}
	})
}

func TestTheStackInTheProcessFollowsANewAddress(t *testing.T) {
	w := start(t, twoSubnets, cluster.Config{})
	w.ok(w.addHost("b3"))
	listener := must(w.host("b3").Network().Listen("tcp", ":80"))
	w.then(w.AddLink("b3", "swB"))
	w.ok(must(w.host("b1").Network().Dial(w.Context(), "tcp", "b3:80")).Close(), listener.Close())
}

func TestAddressesStayWithTheirHosts(t *testing.T) {
	inBubble(t, twoSubnets, cluster.Config{}, func(w *world) {
		var known []string
		defer w.WatchAddresses(func(all []ipoib.Name) {
			known = nil
			for _, n := range all {
				known = append(known, fmt.Sprint(n.Host, "-", n.Interface, " ", n.Addresses[0]))
			}
		})()
		w.ok(w.MoveHost("a2", []string{"swB"}), w.RemoveHost("b1"), w.addHost("b1", "swB"), w.RemoveHost("b2"))
		if want := []string{"a1-ib0 10.0.0.1", "a1-ib1 10.0.0.3", "a2-ib0 10.0.0.2", "b1-ib0 10.255.0.3"}; !slices.Equal(known, want) {
			w.Errorf("a watcher knows %q, want %q", known, want)
		}
	})
}

// Each takes one of the four cables of spine1, which has the manager of the default cluster.
var waysToLoseACable = map[string]func(w *world, port string) error{
	"removed":   removeLink,
	"taken out": func(w *world, port string) error { return w.SetLink(port, false) },
	"cleared":   func(w *world, port string) error { return w.ClearPort(must(w.Names().Port(port))) },
}

func (w *world) cutOffSpine1(lose func(*world, string) error) {
	for port := range 4 {
		w.ok(lose(w, fmt.Sprint("spine1:", port+1)))
	}
}

func (w *world) firstPort(name string) cluster.PortStatus {
	return must(w.HostStatus(name)).Nodes[0].Ports[0]
}

func TestTheManagerMovesToThePartWithMostHosts(t *testing.T) {
	for name, lose := range waysToLoseACable {
		t.Run(name, func(t *testing.T) {
			inBubble(t, "", cluster.Config{}, func(w *world) {
				lid := w.firstPort("node1").LID
				w.cutOffSpine1(lose)
				w.then(w.reboot("node1"))
				w.wantManagers("spine2:0")
				if now := w.firstPort("node1"); now.State != ib.PortActive || now.LID != lid {
					w.Errorf("node1 is %+v, and had LID %v", now, lid)
				}
				w.mustPing("node1", "node8")
				w.then(w.Mend(w.Context(), ""))
				w.wantManagers("spine2:0")
			})
		})
	}
}

func TestTheManagerMovesOnlyForMoreHosts(t *testing.T) {
	inBubble(t, oneSwitch, cluster.Config{}, func(w *world) {
		w.then(w.addSwitch("mid", "sw0"), w.addSwitch("far", "mid"), w.addHost("f1", "far"), w.addHost("f2", "far"))
		w.then(w.Inject(w.Context(), fault.Switch{Name: "mid", Off: true}))
		w.wantManagers("sw0:0")
		// No fault of a host moves it.
		w.then(w.Inject(w.Context(), fault.Power{Name: "node1", Action: host.Shutdown}), w.SetLink("node2", false), w.RemoveLink("mid:1"))
		w.wantManagers("sw0:0")
		w.then(w.addHost("f3", "far"))
		w.wantManagers("far:0")
		w.mustPing("f1", "f3")
	})
}

func TestAManagerThatWasPlacedStaysWhenItIsCutOff(t *testing.T) {
	inBubble(t, "", cluster.Config{ManagerOn: "spine1"}, func(w *world) {
		w.cutOffSpine1(removeLink)
		w.then(w.reboot("node1"))
		w.wantManagers("spine1:0")
		if now := w.firstPort("node1"); now.State != ib.PortInit {
			w.Errorf("node1 is %+v", now)
		}
	})
}

func TestTheManagerMovesOnceTheBetterPartCanRunIt(t *testing.T) {
	inBubble(t, "Hca 1 \"a\"\n[1] \"b\"[1]\n\nHca 1 \"b\"\n[1] \"a\"[1]\n", cluster.Config{}, func(w *world) {
		w.ok(w.Inject(w.Context(), fault.Power{Name: "a", Action: host.Shutdown}), w.Inject(w.Context(), fault.Power{Name: "b", Action: host.Shutdown}))
		w.then(w.addSwitch("lone"))
		w.wantManagers("lone:0")
		w.then(w.Mend(w.Context(), ""))
		w.mustPing("a", "b")
	})
}

func TestEachSubnetKeepsItsManager(t *testing.T) {
	inBubble(t, twoSubnets, cluster.Config{}, func(w *world) {
		w.ok(w.addSwitch("more", "swA"))
		for i := range 3 {
			w.ok(w.addHost(fmt.Sprint("m", i), "more"))
		}
		w.then(w.RemoveLink("more:1"))
		w.wantManagers("swB:0 more:0")
		w.mustPing("b1", "b2")
		w.mustPing("m0", "m2")
	})
}

func heapInUse() int {
	time.Sleep(time.Minute) // timers let go of what they were set for
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestNodesThatComeAndGoLeaveNothing(t *testing.T) {
	cycles := 100
	if testenv.Race {
		cycles = 20
	}
	inBubble(t, oneSwitch, cluster.Config{}, func(w *world) {
		churn := func(from, to int) int {
			for i := from; i < to; i++ {
				name := fmt.Sprint("h", i)
				w.then(w.AddSwitch(cluster.NewNode{Name: "s" + name, Ports: 254, To: []string{"sw0"}}), w.addHost(name, "s"+name))
				must(w.host("node1").Network().Resolve(w.Context(), w.address(name)))
				w.then(w.RemoveHost(name), w.RemoveSwitch("s"+name))
			}
			return heapInUse()
		}
		// A leak shows in every round. The spare MAD buffers grow only in one that has the most MADs under way yet.
		heap := []int{churn(0, 40)} // the flight recorders fill
		for round := range 3 {
			from := 40 + round*cycles
			heap = append(heap, churn(from, from+cycles))
			if heap[round+1]-heap[round] <= 48<<10 {
				return
			}
		}
		w.Errorf("the heap grew with every %d cycles: %d bytes", cycles, heap)
	})
}

func removeLink(w *world, port string) error { return w.RemoveLink(port) }
