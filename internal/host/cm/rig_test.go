package cm_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/cm"
	"github.com/ibex-fabric/ibex/internal/host/gsi"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/mad"
)

const (
	service cm.ServiceID = 0x1234
	try                  = 4096 << 16 * time.Nanosecond
)

// A pair is two hosts of an active subnet, each with a manager.
type pair struct {
	*testing.T
	cluster *cluster.Cluster
	a, b    *side

	mu   sync.Mutex
	sent []mad.Datagram
	fate func(name string, send func()) // decides what becomes of each message
}

type side struct {
	*cm.Manager
	pair *pair
	host *host.Host
	name string
	self mad.Identity
}

// inPair also checks that, given time, managers whose connections have all ended hold nothing.
func inPair(t *testing.T, test func(*pair)) {
	synctest.Test(t, func(t *testing.T) {
		c := smtest.Must(cluster.Start(smtest.Load(t, "fattree:radix=4,levels=2"), cluster.Config{Manager: sm.Config{LMC: 1}}))(t)
		defer c.Close()
		p := &pair{T: t, cluster: c}
		p.ok(c.Wait(t.Context()))
		p.a, p.b = p.start("node1"), p.start("node8")
		test(p)
		time.Sleep(5 * time.Minute)
		for _, s := range []*side{p.a, p.b} {
			if timers, entries := s.Held(); timers+entries+s.Stats().TimeWait != 0 {
				t.Errorf("%s is left with %d timers, %d entries and %+v", s.name, timers, entries, s.Stats())
			}
		}
	})
}

func (p *pair) ok(err error) {
	p.Helper()
	smtest.Check(p, err)
}

func (p *pair) is(err, want error) {
	p.Helper()
	if !errors.Is(err, want) {
		p.Fatalf("got the error %v, want %v", err, want)
	}
}

func (p *pair) isRejection(err error, want cm.Reason) (private []byte) {
	p.Helper()
	r, ok := errors.AsType[*cm.Rejection](err)
	if !ok || r.Reason != want {
		p.Fatalf("got the error %v, want a rejection: %v", err, want)
	}
	return r.Private
}

func (p *pair) start(name string) *side {
	h := smtest.Must(p.cluster.Host(name))(p)
	domain := smtest.Must(h.OpenContext("", "test", nil))(p)
	port := smtest.Must(h.OpenPort("", 0, "test"))(p)
	defer port.Close()
	self := smtest.Must(port.Identify())(p)
	tapped := tappedPort{h.RDMACM().Ports()[0].Hardware, p}
	return &side{smtest.Must(cm.New(domain.Object(), tapped))(p), p, h, name, self}
}

func (s *side) do(action host.Action) {
	s.pair.ok(s.pair.cluster.Inject(context.Background(), fault.Power{Name: s.name, Action: action}))
}

// restart reboots a host without a word to its peers.
func (p *pair) restart(s *side) *side {
	p.setFate(func(string, func()) {})
	s.do(host.Reboot)
	p.ok(p.cluster.Wait(p.Context()))
	p.setFate(nil)
	p.messages()
	return p.start(s.name)
}

// A tappedPort has all that a manager sends pass through its pair.
type tappedPort struct {
	cm.Port
	pair *pair
}

func (t tappedPort) OpenMAD(holder string) (mad.Port, error) {
	port, err := t.Port.OpenMAD(holder)
	if err != nil {
		return nil, err
	}
	return tap{port.(*gsi.Port), t.pair}, nil
}

type tap struct {
	*gsi.Port
	pair *pair
}

func (t tap) Send(m *mad.Message) error {
	p := t.pair
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sent = append(p.sent, m.Data)
	if p.fate == nil {
		return t.Port.Send(m)
	}
	p.fate(cm.Name(m.Data), func() { _ = t.Port.Send(m) })
	return nil
}

func (p *pair) setFate(fate func(name string, send func())) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fate = fate
}

// lose drops all messages of one kind.
func (p *pair) lose(kind string) {
	p.setFate(func(name string, send func()) {
		if name != kind {
			send()
		}
	})
}

// messages returns the names of what has been sent since it was last called.
func (p *pair) messages() string {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	var names []string
	for _, d := range p.sent {
		names = append(names, cm.Name(d))
	}
	p.sent = nil
	return strings.Join(names, " ")
}

func (p *pair) saw(want string) {
	p.Helper()
	if got := p.messages(); got != want {
		p.Fatalf("the messages were %q, want %q", got, want)
	}
}

// An end is a connection with the events that it has had. The channels have
// room for an event too many.
type end struct {
	*cm.Conn
	established chan struct{}
	ended       chan error
}

func newEnd() *end { return &end{established: make(chan struct{}, 2), ended: make(chan error, 2)} }

// events answer a DREQ at once.
func (e *end) events() cm.Events {
	return cm.Events{Established: func() { e.established <- struct{}{} }, Ended: func(err error) {
		e.Close()
		e.ended <- err
	}}
}

func (e *end) accept(c *cm.Conn, local cm.ConnParams) error {
	e.Conn = c
	if err := c.SetEvents(e.events()); err != nil {
		return err
	}
	return c.Accept(local)
}

func (s *side) pathTo(peer *side) cm.Path {
	return cm.PathOf(&mad.PathRecord{
		SLID: s.self.LID, DLID: peer.self.LID, PKey: ib.DefaultPKey, MTU: ib.MTU2048, LifeTime: 12,
		SGID: ib.MakeGID(ib.DefaultPrefix, s.self.PortGUID), DGID: ib.MakeGID(ib.DefaultPrefix, peer.self.PortGUID),
	}, 0)
}

// request has the short tries of streams.
func (s *side) request(peer *side, qp ib.QPN) cm.Request {
	return cm.Request{Service: service, Path: s.pathTo(peer), Local: cm.ConnParams{QP: qp}, ResponseTimeout: 16}
}

// ask connects, and leaves the confirming to its caller.
func (s *side) ask(ctx context.Context, peer *side, qp ib.QPN) (e *end, err error) {
	e = newEnd()
	e.Conn, err = s.Dial(ctx, s.request(peer, qp))
	if err != nil {
		return nil, err
	}
	return e, e.SetEvents(e.events())
}

func (s *side) dial(peer *side, qp ib.QPN) *end {
	s.pair.Helper()
	e := smtest.Must(s.ask(s.pair.Context(), peer, qp))(s.pair)
	s.pair.ok(e.SendRTU())
	return e
}

// askAside gives the outcome of a request that is left to run.
func (s *side) askAside(ctx context.Context, peer *side, qp ib.QPN) <-chan error {
	result := make(chan error, 1)
	go func() {
		e, err := s.ask(ctx, peer, qp)
		if err == nil {
			err = e.SendRTU()
		}
		result <- err
	}()
	synctest.Wait()
	return result
}

// listen leaves the deciding to its caller.
func (s *side) listen() (*cm.Listener, <-chan *cm.Conn) {
	requests := make(chan *cm.Conn, 100)
	return smtest.Must(s.Listen(service, func(c *cm.Conn) { requests <- c }))(s.pair), requests
}

// serve accepts all requests, with queue pairs from 100 up.
func (s *side) serve(expected int) <-chan *end {
	accepted, next := make(chan *end, expected+100), ib.QPN(100)
	smtest.Must(s.Listen(service, func(c *cm.Conn) {
		e := newEnd()
		if e.accept(c, cm.ConnParams{QP: next}) == nil {
			accepted <- e
		}
		next++
	}))(s.pair)
	return accepted
}

// connected returns the ends of an established connection from a to b.
func (p *pair) connected() (active, passive *end) {
	accepted := p.b.serve(1)
	active, passive = p.a.dial(p.b, 7), <-accepted
	<-passive.established
	p.saw("REQ REP RTU")
	return active, passive
}
