// Package smtest runs the tests of discovery, the manager and the SA on an
// emulated cluster, and lets them watch and bend the MADs of one port.
package smtest

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/madport/smp"
	"github.com/ibex-fabric/ibex/internal/names"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/topology"
)

// Load returns the topology that spec names, or that it is the text of if it
// has several lines.
func Load(t testing.TB, spec string) *topology.Topology {
	t.Helper()
	if strings.Contains(spec, "\n") {
		return Must(topology.Parse(strings.NewReader(spec), t.Name(), topology.Options{}))(t)
	}
	return Must(topology.Load(spec, topology.Options{}))(t)
}

// Must turns a result into a function that returns it, or fails a test.
func Must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return v
	}
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A Rig is a cluster with no manager. All that it opens is closed with the test.
type Rig struct {
	*cluster.Cluster
	// Topology is the one that was given, with its cables. The cluster's nodes are copies of its own.
	Topology *topology.Topology
	t        testing.TB
}

// Start builds a cluster whose hosts send nothing of their own accord.
func Start(t testing.TB, topo *topology.Topology) *Rig {
	t.Helper()
	return start(t, topo, cluster.Config{NoManager: true, NoIPoIB: true})
}

// StartWithIPoIB builds a cluster whose hosts all run, and join their groups.
func StartWithIPoIB(t testing.TB, topo *topology.Topology) *Rig {
	t.Helper()
	return start(t, topo, cluster.Config{NoManager: true, Boot: len(topo.Nodes)})
}

func start(t testing.TB, topo *topology.Topology, cfg cluster.Config) *Rig {
	t.Helper()
	c := Must(cluster.Start(topo, cfg))(t)
	t.Cleanup(c.Close)
	return &Rig{Cluster: c, Topology: topo, t: t}
}

// Peer returns the other end of a port's cable, or zero.
func (r *Rig) Peer(at topology.PortRef) topology.PortRef {
	return r.Fabric().Node(at.Node).ViewPort(at.Port).Peer
}

// Open opens the first port of a host or a switch.
func (r *Rig) Open(host string) *Tap {
	r.t.Helper()
	port := Must(Must(r.Host(host))(r.t).OpenPort("", 0, r.t.Name()))(r.t)
	r.t.Cleanup(func() { Check(r.t, port.Close()) })
	return &Tap{Port: port}
}

// Client returns a client on the first port of a host or a switch.
func (r *Rig) Client(host string) *mad.Client {
	r.t.Helper()
	c := mad.NewClient(r.Open(host))
	r.t.Cleanup(func() { Check(r.t, c.Close()) })
	return c
}

// Manage starts a manager, and does not wait for it.
func (r *Rig) Manage(port mad.Port, cfg sm.Config) *sm.Manager {
	r.t.Helper()
	m := Must(sm.Start(port, cfg))(r.t)
	r.t.Cleanup(func() { Check(r.t, m.Close()) })
	return m
}

// Up starts a manager, and waits until it is idle.
func (r *Rig) Up(port mad.Port, cfg sm.Config) *sm.Manager {
	r.t.Helper()
	m := r.Manage(port, cfg)
	Check(r.t, m.WaitIdle(r.t.Context()))
	return m
}

// A Tap is a port whose messages a test can see and change.
type Tap struct {
	mad.Port
	// Lacks are features that the port is to deny having.
	Lacks mad.Features

	mu             sync.Mutex
	sent, received func(mad.Datagram)
}

// OnSend has f called with a copy of each datagram, which is then sent instead.
func (p *Tap) OnSend(f func(mad.Datagram)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sent = f
}

// OnReceive has f called with each datagram that arrives, but not with timeouts.
func (p *Tap) OnReceive(f func(mad.Datagram)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.received = f
}

func (p *Tap) hooks() (sent, received func(mad.Datagram)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sent, p.received
}

// Identify implements [mad.Port].
func (p *Tap) Identify() (mad.Identity, error) {
	self, err := p.Port.Identify()
	self.Features &^= p.Lacks
	return self, err
}

// Send implements [mad.Port].
func (p *Tap) Send(m *mad.Message) error {
	if f, _ := p.hooks(); f != nil {
		bent := *m
		bent.Data = append(mad.Datagram(nil), m.Data...)
		f(bent.Data)
		m = &bent
	}
	return p.Port.Send(m)
}

// Exchange implements [smp.Exchanger]. While a test watches, all goes through Send and Receive.
func (p *Tap) Exchange(smps []mad.Message) error {
	if sent, received := p.hooks(); sent == nil && received == nil {
		if port, ok := p.Port.(smp.Exchanger); ok {
			return port.Exchange(smps)
		}
	}
	for i := range smps {
		smps[i].Err = p.Send(&smps[i])
	}
	return nil
}

// Receive implements [mad.Port].
func (p *Tap) Receive(ctx context.Context, m *mad.Message) error {
	err := p.Port.Receive(ctx, m)
	if _, f := p.hooks(); err == nil && m.Err == nil && f != nil {
		f(m.Data)
	}
	return err
}

// Path returns the directed route of an SMP, and nil for any other datagram.
func Path(d mad.Datagram) []uint8 {
	if d.Class() != mad.ClassSubnetDirected {
		return nil
	}
	return mad.SMP(d).InitialPath()[1:][:mad.SMP(d).HopCount()]
}

// Lose sends a directed request one hop too far, through a port that does not
// exist, so that every try of it times out. Local requests are left alone.
func Lose(d mad.Datagram) {
	if hops := len(Path(d)); hops > 0 && !d.IsResponse() {
		d[7]++
		mad.SMP(d).InitialPath()[hops+1] = 254
	}
}

// Edit changes the attribute of an SMP, if it is of type A.
func Edit[A any, P interface {
	*A
	mad.Attribute
}](d mad.Datagram, change func(P)) {
	attr := P(new(A))
	if d.Class().IsSubnet() && d.AttrID() == attr.AttrID() {
		attr.Decode(d.Data())
		change(attr)
		attr.Encode(d.Data())
	}
}

// LoseSMPs gives a port, a node or a host, or with no name all nodes, any loss that
// the fabric can have, which is more than a fault can say.
func LoseSMPs(t testing.TB, c *cluster.Cluster, name string, loss fabric.Loss) {
	t.Helper()
	selected := names.Selection{Nodes: c.Names().Nodes()}
	if name != "" {
		selected = Must(c.Names().Select(name))(t)
	}
	for _, at := range selected.Ports() {
		c.Fabric().Node(at.Node).SetLoss(at.Port, loss)
	}
}
