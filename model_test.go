package ibex_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ibex-fabric/ibex"
	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/topology"
)

// The model says what each handle and subscriber should see, and shares nothing
// with the product but its words.
type model struct {
	cluster     *ibex.Cluster
	hosts       []*modelHost
	handles     []*modelHandle
	subscribers []*modelSubscriber
}

type modelHost struct {
	*ibex.Host
	off, asleep bool
	adapters    []*modelAdapter
}

type modelAdapter struct {
	host                     *modelHost
	device                   string
	disabled, unplugged, cut bool
	present                  bool
	life                     int // counts removals
}

func (a *modelAdapter) name() string { return a.host.Name() + "/" + a.device }
func (a *modelAdapter) linked() bool { return a.present && !a.host.asleep && !a.cut }

type modelHandle struct {
	client  *mad.Client
	adapter *modelAdapter
	life    int
	dead    error
}

type modelSubscriber struct {
	*ibex.Subscription
	host *modelHost // nil for all
	due  map[string][]ibex.EventKind
}

func (m *model) expect(a *modelAdapter, kinds ...ibex.EventKind) {
	for _, s := range m.subscribers {
		if s.host == nil || s.host == a.host {
			s.due[a.name()] = append(s.due[a.name()], kinds...)
		}
	}
}

// alter changes an adapter's state, and expects what its port goes through.
func (m *model) alter(a *modelAdapter, change func()) {
	was := a.linked()
	change()
	if was && !a.linked() {
		m.expect(a, ibex.PortDown)
	} else if !was && a.linked() {
		m.expect(a, ibex.PortInit, ibex.PortArmed, ibex.PortActive)
	}
}

func (m *model) remove(a *modelAdapter, orderly bool) {
	if !a.present {
		return
	}
	if orderly {
		m.expect(a, ibex.AdapterRemoving)
	}
	m.alter(a, func() { a.present = false })
	a.life++
	m.expect(a, ibex.AdapterRemoved)
}

func (m *model) addWanted(h *modelHost) {
	for _, a := range h.adapters {
		if !h.off && !h.asleep && !a.present && !a.disabled && !a.unplugged {
			m.expect(a, ibex.AdapterAdded, ibex.PortDown)
			m.alter(a, func() { a.present = true })
		}
	}
}

func (m *model) shutdown(h *modelHost) {
	for _, a := range h.adapters {
		m.remove(a, true)
	}
	h.off, h.asleep = true, false
}

func (m *model) setAsleep(h *modelHost, asleep bool) {
	was := h.asleep
	for _, a := range h.adapters {
		if h.asleep = was; a.present && was && !asleep {
			m.expect(a, ibex.AdapterResumed)
		}
		if m.alter(a, func() { h.asleep = asleep }); a.present && !was && asleep {
			m.expect(a, ibex.AdapterSuspended)
		}
	}
	m.addWanted(h)
}

func (m *model) changePower(t *rapid.T) {
	ctx, h := context.Background(), rapid.SampledFrom(m.hosts).Draw(t, "host")
	var err error
	refused := false
	switch action := rapid.SampledFrom([]string{"sleep", "wake", "shutdown", "boot", "reboot"}).Draw(t, "action"); action {
	case "sleep", "wake":
		err = map[string]func(context.Context) error{"sleep": h.Sleep, "wake": h.Wake}[action](ctx)
		if refused = h.off; !refused {
			m.setAsleep(h, action == "sleep")
		}
	case "shutdown":
		err = h.Shutdown(ctx)
		m.shutdown(h)
	case "boot":
		if err, refused = h.Boot(ctx), h.asleep; !refused {
			h.off = false
		}
	case "reboot":
		err = h.Reboot(ctx)
		m.shutdown(h)
		h.off = false
	}
	if m.addWanted(h); refused != errors.Is(err, ibex.ErrPower) || !refused && err != nil {
		t.Fatalf("got %v; want a refusal: %v", err, refused)
	}
}

func (m *model) anyAdapter(t *rapid.T) *modelAdapter {
	return rapid.SampledFrom(rapid.SampledFrom(m.hosts).Draw(t, "host").adapters).Draw(t, "adapter")
}

func (m *model) changeAdapter(t *rapid.T) {
	ctx, a := context.Background(), m.anyAdapter(t)
	var err error
	switch rapid.SampledFrom([]string{"disable", "enable", "unplug", "plug", "cut", "mend"}).Draw(t, "action") {
	case "disable":
		err, a.disabled = a.host.Disable(ctx, a.device), true
		m.remove(a, true)
	case "enable":
		err, a.disabled = a.host.Enable(ctx, a.device), false
	case "unplug":
		err, a.unplugged = a.host.Unplug(ctx, a.device), true
		m.remove(a, false)
	case "plug":
		err, a.unplugged = a.host.Plug(ctx, a.device), false
	case "cut":
		err = m.cluster.LinkDown(a.name() + ":1")
		m.alter(a, func() { a.cut = true })
	case "mend":
		err = m.cluster.LinkUp(a.name() + ":1")
		m.alter(a, func() { a.cut = false })
	}
	if m.addWanted(a.host); err != nil {
		t.Fatal(err)
	}
}

func (m *model) open(t *rapid.T) {
	a := m.anyAdapter(t)
	port, err := a.host.OpenPort(a.device, 1)
	if (err == nil) != a.present || err != nil && !errors.Is(err, mad.ErrRemoved) {
		t.Fatalf("open %s, present %v: %v", a.name(), a.present, err)
	}
	if err == nil {
		m.handles = append(m.handles, &modelHandle{client: mad.NewClient(port), adapter: a, life: a.life})
	}
}

func (m *model) close(t *rapid.T) {
	if len(m.handles) == 0 {
		t.Skip("nothing is open")
	}
	h := rapid.SampledFrom(m.handles).Draw(t, "handle")
	if h.client.Close(); h.dead == nil {
		h.dead = mad.ErrClosed
	}
}

func (m *model) subscribe(t *rapid.T) {
	s := &modelSubscriber{host: rapid.SampledFrom(append(m.hosts[:len(m.hosts):len(m.hosts)], nil)).Draw(t, "host"), due: map[string][]ibex.EventKind{}}
	for _, h := range m.hosts {
		for _, a := range h.adapters {
			if a.present && (s.host == nil || s.host == h) {
				s.due[a.name()] = []ibex.EventKind{ibex.AdapterAdded, map[bool]ibex.EventKind{true: ibex.PortActive, false: ibex.PortDown}[a.linked()]}
				if h.asleep {
					s.due[a.name()] = append(s.due[a.name()], ibex.AdapterSuspended)
				}
			}
		}
	}
	if s.host == nil {
		s.Subscription = m.cluster.Events()
	} else {
		s.Subscription = s.host.Events()
	}
	m.subscribers = append(m.subscribers, s)
}

func (m *model) check(t *rapid.T) {
	if err := m.cluster.Wait(context.Background()); err != nil {
		t.Fatal(err)
	}
	endPorts := 6
	for _, h := range m.hosts {
		var present, listed []string
		for _, a := range h.adapters {
			if a.present {
				present = append(present, a.device)
			}
			if a.linked() {
				endPorts++
			}
		}
		for _, a := range h.Adapters() {
			listed = append(listed, a.Device)
		}
		if !slices.Equal(listed, present) {
			t.Fatalf("%s lists %v, want %v", h.Name(), listed, present)
		}
	}
	for _, h := range m.handles {
		h.check(t, endPorts)
	}
	for _, s := range m.subscribers {
		s.check(t)
	}
}

func (h *modelHandle) check(t *rapid.T, endPorts int) {
	ctx, a := context.Background(), h.adapter
	if h.dead == nil && h.life != a.life {
		h.dead = mad.ErrRemoved
	}
	want := h.dead
	if want == nil && a.host.asleep {
		want = mad.ErrTimeout
	}
	if err := h.client.Get(ctx, mad.Route{}, 0, new(mad.NodeInfo)); !errors.Is(err, want) {
		t.Fatalf("a local SMP on %s: %v, want %v", a.name(), err, want)
	}
	records, err := mad.Query(ctx, h.client, mad.NodeRecord{}, 0)
	if works := want == nil && a.linked(); (err == nil) != works || works && len(records) != endPorts {
		t.Fatalf("the SA, from %s: %d records, %v; want it to work: %v, with %d", a.name(), len(records), err, works, endPorts)
	}
}

func (s *modelSubscriber) check(t *rapid.T) {
	done, cancel := context.WithCancel(context.Background())
	cancel()
	settings := []ibex.EventKind{ibex.LIDChange, ibex.SMChange, ibex.SubnetTimeoutChange, ibex.ClientReregister, ibex.PKeyChange}
	heard := map[string][]ibex.EventKind{}
	for e, err := s.Next(done); !errors.Is(err, context.Canceled); e, err = s.Next(done) {
		if err != nil {
			t.Fatal(err)
		}
		if e.Device != "switch0" && !slices.Contains(settings, e.Kind) {
			heard[e.Host+"/"+e.Device] = append(heard[e.Host+"/"+e.Device], e.Kind)
		}
	}
	for name, kinds := range s.due {
		if len(kinds) == 0 {
			delete(s.due, name)
		}
	}
	if fmt.Sprint(heard) != fmt.Sprint(s.due) {
		t.Fatalf("heard %v\n want %v", heard, s.due)
	}
	clear(s.due)
}

func TestHandlesAndSubscribersFollowTheModel(t *testing.T) {
	// -rapid.seed=N tries others.
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" && seed.Value.Set("1") != nil {
		t.Fatal("cannot set the seed")
	}
	plan := must(topology.Load("fattree:radix=4,levels=2,hosts=2,adapters=3", topology.Options{}))
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := &model{cluster: must(ibex.Start(plan, ibex.Options{Parallel: rapid.Bool().Draw(t, "parallel")}))}
			defer m.end(t)
			for _, name := range m.cluster.Hosts() {
				h := &modelHost{Host: must(m.cluster.Host(name))}
				for _, a := range h.Adapters() {
					h.adapters = append(h.adapters, &modelAdapter{host: h, device: a.Device, present: true})
				}
				m.hosts = append(m.hosts, h)
			}
			t.Repeat(map[string]func(*rapid.T){
				"power": m.changePower, "adapter": m.changeAdapter, "open": m.open, "close": m.close, "subscribe": m.subscribe, "": m.check,
			})
		})
	})
}

func (m *model) end(t *rapid.T) {
	if err := m.cluster.Close(); err != nil {
		t.Error(err)
	}
	for _, h := range m.handles {
		h.client.Close()
	}
}
