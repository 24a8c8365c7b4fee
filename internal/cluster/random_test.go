package cluster_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/cluster/view"
	"github.com/ibex-fabric/ibex/internal/control/console"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/names"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
	"github.com/ibex-fabric/ibex/topology"
)

// A shuffler changes a cluster at random. Changes may be refused; nothing may panic.
type shuffler struct {
	*world
	dice    *rand.Rand
	tracker *view.Tracker
	added   int
	steps   []string
	pinged  int
}

func pick[T any](dice *rand.Rand, list []T) T { return list[dice.IntN(len(list))] }

func (s *shuffler) node() *topology.Node { return pick(s.dice, s.Names().Nodes()) }

func (s *shuffler) name() string { return s.Names().Name(s.node()) }

// port mostly has a cable.
func (s *shuffler) port() string {
	ports := names.PortsOf(s.node())
	return s.Names().PortName(pick(s.dice, ports[:min(len(ports), 6)]))
}

// places are mostly switches, which stand for their free ports.
func (s *shuffler) places(count int) (list []string) {
	for range count {
		n := s.node()
		for try := 0; try < 3 && n.Type != ib.Switch; try++ {
			n = s.node()
		}
		list = append(list, s.Names().Name(n))
	}
	return list
}

func (s *shuffler) fresh() string {
	s.added++
	return fmt.Sprint("new", s.added)
}

func (s *shuffler) change() {
	ctx, name, port, to := s.Context(), s.name(), s.port(), s.places(s.dice.IntN(3))
	place := s.places(1)[0]
	power := pick(s.dice, []host.Action{host.Reboot, host.Reboot, host.Shutdown, host.Sleep, host.Wake})
	presence := pick(s.dice, []host.Action{host.Disable, host.Unplug})
	type change struct {
		what string
		do   func() error
	}
	c := pick(s.dice, []change{
		{"host add", func() error { return s.addHost(s.fresh(), to...) }},
		{"host add to one", func() error { return s.addHost(s.fresh(), place) }},
		{"switch add", func() error { return s.AddSwitch(cluster.NewNode{Name: s.fresh(), To: to, Ports: 6}) }},
		{"link add", func() error { return s.AddLink(name, place) }},
		{"link add from port", func() error { return s.AddLink(port, place) }},
		{"link move", func() error { return s.MoveLink(port, place) }},
		{"host move", func() error { return s.MoveHost(name, to) }},
		{"switch move", func() error { return s.MoveSwitch(name, to) }},
		{"link remove", func() error { return s.RemoveLink(port) }},
		{"host remove", func() error { return s.RemoveHost(name) }},
		{"switch remove", func() error { return s.RemoveSwitch(name) }},
		{"link down", func() error { return s.SetLink(port, false) }},
		{"switch off", func() error { return s.Inject(ctx, fault.Switch{Name: name, Off: true}) }},
		{"host " + string(power), func() error { return s.Inject(ctx, fault.Power{Name: name, Action: power}) }},
		{"hca " + string(presence), func() error { return s.Inject(ctx, fault.Adapter{Name: name, Action: presence}) }},
	})
	if c.do() == nil {
		s.steps = append(s.steps, fmt.Sprintf("%s (name %s, port %s, place %s, to %s)", c.what, name, port, place, to))
	}
}

// query asks one of each kind of question.
func (s *shuffler) query() {
	ctx, name, port := s.Context(), s.name(), s.port()
	var saved bytes.Buffer
	snapshot := must(s.Snapshot())
	must(snapshot.WriteTo(&saved))
	parsed := must(topology.Parse(&saved, "saved", topology.Options{}))
	// Only the cables that are out are missing from what is saved.
	status, counts := s.Status(), parsed.Counts()
	for _, f := range status.Faults {
		if f.Kind == "cut" {
			counts.Links++
		}
	}
	if status.Counts != counts {
		s.Fatalf("the status has %+v, and the saved fabric %+v", status.Counts, counts)
	}
	must(s.Counters(port))
	must(s.Capture(name, io.Discard, 0)).Stop()
	s.HostAddresses()
	s.tracker.Since(ctx, "")
	look := s.Look(ctx, view.FreshCounters)
	must(look.Route(name, port))
	s.ok(console.Run(s.Cluster, nil, "Dump", io.Discard))
	if s.dice.IntN(4) == 0 { // these start the host
		must(s.HostStatus(name))
		must(s.Host(""))
		_, _ = s.Addresses(ctx, name) // a switch has none
	}
}

// check holds a mended cluster to its saved topology, which knows nothing of the managers.
func (s *shuffler) check() {
	s.steps = append(s.steps, "mend and wait")
	s.ok(s.Mend(s.Context(), ""), s.waitFor(time.Minute))
	status := s.Status()
	if len(status.Faults) > 0 || !status.Settled {
		s.Fatalf("%+v", status)
	}
	mostHosts, mostManaged := 0, 0
	for _, subnet := range must(s.Snapshot()).Subnets() {
		managed := slices.ContainsFunc(status.Managers, func(m cluster.ManagerStatus) bool {
			at := must(s.Names().Port(m.Port))
			return slices.ContainsFunc(subnet.Switches, func(n *topology.Node) bool { return n.ID == at.Node.ID }) ||
				slices.ContainsFunc(subnet.EndPorts, func(p topology.PortRef) bool { return p.Node.ID == at.Node.ID && p.Port == at.Port })
		})
		hosts := map[string]bool{}
		for _, p := range subnet.EndPorts {
			hosts[must(s.Names().Host(p.Node.ID)).Name] = true
		}
		mostHosts = max(mostHosts, len(hosts))
		if managed {
			mostManaged = max(mostManaged, len(hosts))
			s.pingAll(subnet.EndPorts)
		}
	}
	if mostManaged != mostHosts {
		s.Fatalf("a part has %d hosts, but the best with a manager %d: %+v", mostHosts, mostManaged, status.Managers)
	}
}

func (s *shuffler) pingAll(ports []topology.PortRef) {
	var edges []*echoEdge
	for _, p := range ports {
		spec, adapter, err := s.Names().Adapter(p.Node.ID)
		s.ok(err)
		for _, i := range s.host(spec.Name).Network().Interfaces() {
			if i.Device == adapter.Device && i.Port == p.Port {
				edges = append(edges, s.edge(spec.Name, i.Name))
			}
		}
	}
	if len(edges) != len(ports) {
		s.Fatalf("%d ports have %d interfaces", len(ports), len(edges))
	}
	for _, from := range edges {
		for _, to := range edges {
			if from.stack == to.stack || !from.Addresses[0].Contains(to.Addresses[0].Addr()) {
				continue
			}
			s.pinged++
			if !s.pings(from, to) {
				s.Fatalf("%v gets no answer from %v: %+v", from.Addresses[0], to.Addresses[0], s.HostAddresses())
			}
		}
	}
}

// shrink removes every switch and host but the one that a cluster must keep.
func (s *shuffler) shrink() {
	for len(s.Names().Hosts())+s.Status().Switches > 1 {
		name := s.name()
		if s.RemoveHost(name) != nil {
			s.ok(s.RemoveSwitch(name))
		}
		s.steps = append(s.steps, "remove "+name)
		s.query()
		if s.dice.IntN(4) == 0 {
			s.check()
		}
	}
	for h := range s.stacks {
		if s.CheckHost(h) != nil {
			delete(s.stacks, h)
		}
	}
}

func (s *shuffler) round() {
	for range 40 {
		s.change()
		s.query()
		switch s.dice.IntN(8) {
		case 0:
			s.check()
		case 1, 2:
			s.steps = append(s.steps, "wait")
			s.ok(s.waitFor(time.Minute))
		}
	}
	s.check()
	s.shrink()
}

func shuffle(t *testing.T, seed uint64, test func(*shuffler)) {
	dice := rand.New(rand.NewPCG(seed, 0))
	specs := []string{"fattree:radix=8,leaves=3,spines=2,hosts=6", twoSubnets, "torus:1,per-switch=2", "torus:3,per-switch=1"}
	inBubble(t, specs[seed%uint64(len(specs))], cluster.Config{Boot: pick(dice, []int{-1, 2, 64})}, func(w *world) {
		s := &shuffler{world: w, dice: dice, tracker: view.NewTracker(w)}
		w.Cleanup(func() {
			for i := 0; w.Failed() && i < len(s.steps); i++ {
				w.Log(s.steps[i])
			}
		})
		test(s)
	})
}

func scaled(quick, long int) int {
	switch {
	case os.Getenv("IBEX_LONG") != "":
		return long
	case testenv.Race:
		return quick / 2
	}
	return quick
}

func TestHostsThatCablesJoinCanPingAfterAnyRewiring(t *testing.T) {
	for seed := range uint64(scaled(8, 400)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			shuffle(t, seed, func(s *shuffler) {
				s.check()
				s.round()
				s.round() // from nothing
				if s.pinged == 0 {
					s.Error("no two hosts were joined")
				}
			})
		})
	}
}

func TestMemoryIsFlatThroughAnyRewiring(t *testing.T) {
	shuffle(t, 0, func(s *shuffler) {
		// Each measure is of one new switch alone.
		measure := func(rounds int) int {
			for range rounds {
				s.round()
			}
			last := s.Names().Nodes()[0].ID
			s.ok(s.addSwitch(s.fresh()))
			if s.RemoveHost(last) != nil {
				s.ok(s.RemoveSwitch(last))
			}
			s.then()
			clear(s.stacks)
			s.tracker = view.NewTracker(s)
			s.steps = nil
			return heapInUse()
		}
		before, added := measure(2), s.added
		grown := measure(scaled(8, 200)) - before
		s.Logf("%d bytes stay of %d nodes", grown, s.added-added)
		if grown > 48<<10 {
			s.Error("that is a leak")
		}
	})
}
