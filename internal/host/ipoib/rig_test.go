package ipoib_test

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/ipoib"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/internal/sm/partition"
	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type world struct {
	testing.TB
	*cluster.Cluster
	stacks map[string]*bareStack
}

func start(t testing.TB, spec string, cfg cluster.Config) *world {
	w := &world{t, must(cluster.Start(must(topology.Load(spec, topology.Options{})), cfg)), map[string]*bareStack{}}
	t.Cleanup(func() {
		w.Close()
		for _, h := range w.Started() {
			if broken := h.Recorder().Broken(); len(broken) > 0 {
				t.Errorf("%s: %q", h.Name(), broken)
			}
		}
	})
	w.ok(w.Wait(t.Context()))
	return w
}

// inBubble runs a test on the default cluster, where time costs nothing.
func inBubble(t *testing.T, cfg cluster.Config, test func(*world)) {
	synctest.Test(t, func(t *testing.T) { test(start(t, "", cfg)) })
}

func partitions(text string) sm.Config {
	return sm.Config{Partitions: must(partition.Parse("test", strings.NewReader(text), partition.Options{}))}
}

func (w *world) ok(errs ...error) {
	w.Helper()
	if err := errors.Join(errs...); err != nil {
		w.Fatal(err)
	}
}

// then checks some changes, and lets the subnet settle.
func (w *world) then(errs ...error) {
	w.Helper()
	w.ok(errs...)
	w.ok(w.Wait(w.Context()))
}

func (w *world) host(name string) *host.Host { return must(w.Host(name)) }

// status takes a name such as "node1 ib0".
func (w *world) status(name string) ipoib.Status {
	hostName, wanted, _ := strings.Cut(name, " ")
	for _, s := range w.host(hostName).Network().Interfaces() {
		if s.Name == wanted {
			return s
		}
	}
	return ipoib.Status{}
}

// groupsOf asks the SA which groups have an interface's port as a member.
func (w *world) groupsOf(name string) (groups []string) {
	client := mad.NewClient(must(w.host("node8").OpenPort("", 0, "test")))
	defer client.Close()
	client.SMKey = 1
	hostName, _, _ := strings.Cut(name, " ")
	device, _ := w.host(hostName).Device(w.status(name).Device)
	for _, r := range must(mad.Query(w.Context(), client, mad.MCMemberRecord{}, 0)) {
		if r.PortGID.GUID() == device.Ports[0].GUIDs[0] {
			groups = append(groups, r.MGID.String())
		}
	}
	return groups
}

// A bareStack has no protocols: tests write and read its packets.
type bareStack struct {
	mu    sync.Mutex
	edges map[string]*bareEdge
}

type bareEdge struct {
	ipoib.Link
	out, in chan []byte
	closed  chan struct{}
	mu      sync.Mutex
	changes []bool // of the carrier
}

func (s *bareStack) Attach(l ipoib.Link) (ipoib.Edge, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.edges[l.Name] = &bareEdge{Link: l, out: make(chan []byte), in: make(chan []byte, 1024), closed: make(chan struct{})}
	return s.edges[l.Name], nil
}

func (e *bareEdge) Read(packets [][]byte, sizes []int, offset int) (int, error) {
	select {
	case packet := <-e.out:
		sizes[0] = copy(packets[0][offset:], packet)
		return 1, nil
	case <-e.closed:
		return 0, os.ErrClosed
	}
}

func (e *bareEdge) Write(packets [][]byte, offset int) (int, error) {
	for _, packet := range packets {
		if !bytes.Equal(packet[offset:], ipoib.GroupQuery) {
			e.in <- bytes.Clone(packet[offset:])
		}
	}
	return len(packets), nil
}

func (e *bareEdge) SetCarrier(on bool) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.changes = append(e.changes, on)
	return nil
}

func (e *bareEdge) carrierChanges() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.changes)
}

func (*bareEdge) BatchSize() int   { return 1 }
func (*bareEdge) SetMTU(int) error { return nil }
func (e *bareEdge) Close() error   { close(e.closed); return nil }

// edge gives a host a bare stack if it has none, and returns one of its edges.
func (w *world) edge(name string) *bareEdge {
	hostName, wanted, _ := strings.Cut(name, " ")
	if w.stacks[hostName] == nil {
		w.stacks[hostName] = &bareStack{edges: map[string]*bareEdge{}}
		must(w.host(hostName).Network().Use(w.stacks[hostName]))
		w.ok(w.host(hostName).Network().Wait(w.Context()))
	}
	s := w.stacks[hostName]
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.edges[wanted]
}

// ipPacket has just enough of a header for IPoIB.
func ipPacket(to netip.Addr, protocol byte, payload []byte) []byte {
	if to.Is4() {
		return append(append([]byte{0x45, 9: protocol, 15: 0}, to.AsSlice()...), payload...)
	}
	return append(append([]byte{0x60, 6: protocol, 23: 0}, to.AsSlice()...), payload...)
}

// arrived takes what has come within some seconds.
func (e *bareEdge) arrived() (packets [][]byte) {
	time.Sleep(3 * time.Second)
	for len(e.in) > 0 {
		packets = append(packets, <-e.in)
	}
	return packets
}

// reaches sends one packet to one of the addresses of an interface.
func (w *world) reaches(from, to string, address int) bool {
	source, sink := w.edge(from), w.edge(to)
	packet := ipPacket(sink.Addresses[address].Addr(), 253, []byte(time.Now().String()))
	source.out <- packet
	select {
	case got := <-sink.in:
		return bytes.Equal(got, packet)
	case <-time.After(3 * time.Second):
		return false
	}
}

func (w *world) mustTalk(a, b string) {
	w.Helper()
	for address := range 3 {
		if !w.reaches(a, b, address) || !w.reaches(b, a, address) {
			w.Fatalf("address %d does not pass between\n%+v and\n%+v", address, w.status(a), w.status(b))
		}
	}
}
