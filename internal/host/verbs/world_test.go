package verbs_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/fabric/packet"
	"github.com/ibex-fabric/ibex/internal/host"
	. "github.com/ibex-fabric/ibex/internal/host/verbs" //nolint:revive // the tests read as programs do
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
	"github.com/ibex-fabric/ibex/internal/testutil/rawport"
	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/topology"
)

const (
	mtu       = 256
	allAccess = LocalWrite | RemoteWrite | RemoteRead | RemoteAtomic | MWBind
	qkey      = 0x1234
	firstPSN  = 1<<24 - 2                  // sequence numbers wrap at once
	timeout   = 67108864 * time.Nanosecond // code 14
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func ok(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		panic(err)
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func pattern(n int, seed byte) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i) ^ byte(i>>8)*31 ^ byte(i>>16)*7 ^ seed
	}
	return b
}

// A world is four hosts on a switch. The last is the wire: the test has its packets.
type world struct {
	*testing.T
	cluster *cluster.Cluster
	// staged gives each context a Memory, as a program has.
	staged bool
	alarms strings.Builder

	wire *rawport.Port
	mu   sync.Mutex
	sent map[ib.LID][]packet.Packet // to the wire, by sender
}

func inWorldOf(t *testing.T, staged bool, cfg cluster.Config, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, staged: staged, sent: map[ib.LID][]packet.Packet{}}
		cfg.Boot, cfg.NoIPoIB, cfg.Host.Alarms = 3, true, &w.alarms
		topo := must(topology.Load("torus:1,per-switch=4", topology.Options{}))
		w.cluster = must(cluster.Start(topo, cfg))
		defer w.cluster.Close()
		ok(w.cluster.Wait(t.Context()))
		w.wire = rawport.Attach(w.node("node4"), func(p packet.Packet) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.sent[p.SLID()] = append(w.sent[p.SLID()], p)
		})
		test(w)
		if w.alarms.Len() > 0 {
			t.Error(w.alarms.String())
		}
	})
}

// inBothWorlds runs a test for clients in this process, and for those that have a Memory.
func inBothWorlds(t *testing.T, test func(*world)) {
	t.Parallel()
	t.Run("bytes", func(t *testing.T) { inWorldOf(t, false, cluster.Config{}, test) })
	t.Run("memory", func(t *testing.T) { inWorldOf(t, true, cluster.Config{}, test) })
}

func (w *world) node(name string) *fabric.Node {
	return w.cluster.Fabric().Node(must(w.cluster.Names().Host(name)).Adapters[0].Node)
}

// do makes a request of a host, and lets the subnet settle.
func (w *world) do(name string, action host.Action) {
	ok(must(w.cluster.Host(name)).Do(w.Context(), host.Request{Action: action, Device: "mlx5_0"}))
	ok(w.cluster.Wait(w.Context()))
}

func (w *world) is(what string, err, want error) {
	w.Helper()
	if !errors.Is(err, want) {
		w.Errorf("%s: %v, want %v", what, err, want)
	}
}

// A space is a Memory made of the slices that a test has mapped.
type space struct {
	mu       sync.Mutex
	mappings map[uint64][]byte // by the top half of the address
	before   func()            // is called for each copy
	calls    []int             // their sizes
}

var errUnmapped = errors.New("bad address")

func (s *space) mapBytes(b []byte) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	index := uint64(len(s.mappings) + 1)
	s.mappings[index] = b
	return index << 32
}

func (s *space) unmap(addr uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mappings[addr>>32] = nil
}

func (s *space) setBefore(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.before = f
}

// stall blocks every copy until the result is called.
func (s *space) stall() (resume func()) {
	gate := make(chan struct{})
	s.setBefore(func() { <-gate })
	return sync.OnceFunc(func() { close(gate) })
}

func (s *space) access(addr uint64, n int, use func([]byte)) error {
	s.mu.Lock()
	before := s.before
	s.mu.Unlock()
	if before != nil {
		before()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, n)
	b, offset := s.mappings[addr>>32], int(uint32(addr))
	if offset+n > len(b) {
		return errUnmapped
	}
	use(b[offset:][:n])
	return nil
}

func (s *space) ReadAt(p []byte, addr uint64) error {
	return s.access(addr, len(p), func(b []byte) { copy(p, b) })
}

func (s *space) WriteAt(p []byte, addr uint64) error {
	return s.access(addr, len(p), func(b []byte) { copy(b, p) })
}

// A client is a context with a domain and a completion queue.
type client struct {
	*world
	context *Context
	space   *space // nil unless it is staged
	pd      *PD
	cq      *CQ
	lid     ib.LID

	mu     sync.Mutex
	events []Event
}

func (w *world) open(name string) *client {
	c := &client{world: w, lid: w.node(name).ViewPort(1).Info.LID}
	var memory Memory
	if w.staged {
		c.space = &space{mappings: map[uint64][]byte{}}
		memory = c.space
	}
	c.context = must(must(w.cluster.Host(name)).OpenContext("", "test", memory))
	w.Cleanup(c.context.Close)
	ok(c.context.OnEvent(func(e Event) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.events = append(c.events, e)
	}))
	c.pd = must(c.context.AllocPD())
	c.cq = must(c.context.CreateCQ(CQInit{Depth: 4096}))
	return c
}

func (c *client) tryRegister(pd *PD, b []byte, access Access) (*MR, error) {
	if c.space == nil {
		return pd.RegBytes(b, access)
	}
	addr := c.space.mapBytes(b)
	return pd.RegMR(addr, uint64(len(b)), addr, access)
}

func (c *client) register(b []byte, access Access) *MR { return must(c.tryRegister(c.pd, b, access)) }

// list registers slices for all uses.
func (c *client) list(buffers ...[]byte) (list []SGE) {
	for _, b := range buffers {
		list = append(list, c.register(b, allAccess).SGE())
	}
	return list
}

func (c *client) address() AHAttr { return AHAttr{Port: 1, Address: mad.Address{LID: c.lid}} }

func pollAll(cq *CQ) []wc.Completion {
	synctest.Wait()
	var all []wc.Completion
	for one := make([]wc.Completion, 1); cq.Poll(one) > 0; {
		all = append(all, one[0])
	}
	return all
}

// want takes all completions, which must have these statuses.
func (c *client) want(statuses ...wc.Status) []wc.Completion {
	c.Helper()
	all := pollAll(c.cq)
	var got []wc.Status
	for _, done := range all {
		got = append(got, done.Status)
		if (done.Status == wc.Success) != (done.Cause == nil) || done.Cause != nil && wc.StatusOf(done.Cause) != done.Status {
			c.Errorf("a completion of %v has the cause %v", done.Status, done.Cause)
		}
	}
	if !slices.Equal(got, statuses) {
		c.Fatalf("completed with %v, want %v: %+v", got, statuses, all)
	}
	return all
}

func (c *client) wantEvents(types ...EventType) []Event {
	c.Helper()
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	all := c.events
	c.events = nil
	if !slices.EqualFunc(all, types, func(e Event, t EventType) bool { return e.Type == t }) {
		c.Errorf("the events are %+v, want %v", all, types)
	}
	return all
}

// An end is a queue pair.
type end struct {
	*client
	*QP
}

func (c *client) create(qpType QPType, change ...func(*QPInit)) *end {
	init := QPInit{
		Type: qpType, SendCQ: c.cq, RecvCQ: c.cq, SigAll: true,
		Cap: QPCap{MaxSendWR: 256, MaxRecvWR: 256, MaxSendSGE: 4, MaxRecvSGE: 4, MaxInlineData: 64},
	}
	for _, f := range change {
		f(&init)
	}
	return &end{c, must(c.pd.CreateQP(init))}
}

func attrTo(lid ib.LID, qpn ib.QPN, change ...func(*QPAttr)) QPAttr {
	attr := QPAttr{
		Port: 1, QKey: qkey, Access: allAccess, AH: AHAttr{Port: 1, Address: mad.Address{LID: lid}}, PathMTU: ib.MTU256, DestQPN: qpn,
		RQPSN: firstPSN, SQPSN: firstPSN, Timeout: 14, RetryCnt: 7, RNRRetry: 7, MinRNRTimer: 14, MaxRdAtomic: 2, MaxDestRdAtomic: 2,
	}
	for _, f := range change {
		f(&attr)
	}
	return attr
}

func connect(a, b *end, change ...func(*QPAttr)) (_, _ *end) {
	ok(a.Activate(attrTo(b.lid, b.Number(), change...)), b.Activate(attrTo(a.lid, a.Number(), change...)))
	return a, b
}

// pair connects two new clients across the switch.
func (w *world) pair(qpType QPType, change ...func(*QPAttr)) (a, b *end) {
	return connect(w.open("node1").create(qpType), w.open("node2").create(qpType), change...)
}

// wired connects two new clients by way of the wire, so that the test carries their packets.
func (w *world) wired(qpType QPType, change ...func(*QPAttr)) (a, b *end) {
	w.sent = map[ib.LID][]packet.Packet{}
	return w.pair(qpType, append(change, func(attr *QPAttr) { attr.AH.LID = w.wire.LID() })...)
}

func (e *end) tryPost(wr SendWR) error {
	w := fabric.NewWork()
	defer w.Run()
	return e.PostSend(w, &wr)
}

func (e *end) post(requests ...SendWR) {
	w := fabric.NewWork()
	defer w.Run()
	for _, wr := range requests {
		ok(e.PostSend(w, &wr))
	}
}

func (e *end) expect(id uint64, buffers ...[]byte) {
	ok(e.PostRecv(&RecvWR{ID: id, SGEs: e.list(buffers...)}))
}

func (e *end) moveTo(state State) { ok(e.Modify(QPAttr{State: state}, MaskState)) }

func (e *end) wantState(state State, cause error) {
	e.Helper()
	synctest.Wait()
	if got := must(e.Query()).State; got != state || !errors.Is(e.Err(), cause) {
		e.Errorf("the state is %v (%v), want %v (%v)", got, e.Err(), state, cause)
	}
}

// at aims a request at remote memory.
func at(remote SGE, wr SendWR) SendWR {
	wr.RKey, wr.RemoteAddr = remote.Key, remote.Addr
	return wr
}

// takeNow returns the packets that have reached the wire since it was last called.
func (e *end) takeNow() []packet.Packet {
	e.world.mu.Lock()
	defer e.world.mu.Unlock()
	sent := e.sent[e.lid]
	e.sent[e.lid] = nil
	return sent
}

func (e *end) take() []packet.Packet {
	synctest.Wait()
	return e.takeNow()
}

func (e *end) inject(h packet.Header, payload []byte) {
	h.ToQP = e.Number()
	ok(e.wire.Send(e.lid, h, payload))
	synctest.Wait()
}

func (e *end) give(packets ...packet.Packet) {
	for _, p := range packets {
		e.inject(p.Header(), p.Payload())
	}
}

// exchange carries packets until neither end has any, and returns b's.
func exchange(a, b *end) (answers []packet.Packet) {
	for {
		there := a.take()
		b.give(there...)
		back := b.take()
		a.give(back...)
		answers = append(answers, back...)
		if len(there)+len(back) == 0 {
			return answers
		}
	}
}

// wantPackets compares the opcode and sequence number of each, and an acknowledgement's syndrome and MSN.
func (w *world) wantPackets(packets []packet.Packet, want string) []packet.Packet {
	w.Helper()
	var words []string
	for _, p := range packets {
		h := p.Header()
		word := fmt.Sprintf("%x@%x", uint8(h.Service)|uint8(h.Op), h.PSN)
		if h.Syndrome != 0 {
			word += fmt.Sprintf("/%x/%d", uint8(h.Syndrome), h.MSN)
		}
		words = append(words, word)
	}
	if got := strings.Join(words, " "); got != want {
		w.Fatalf("packets\n got %s\nwant %s", got, want)
	}
	return packets
}

// A ring is a client's own queues, as a program has them.
type ring struct {
	mu       sync.Mutex
	sends    []SendWR
	released int
	receives []RecvWR
}

type receiveRing struct{ *ring }

func (r *ring) use(init *QPInit) { init.SendQueue, init.ReceiveQueue = r, receiveRing{r} }

func (r *ring) with(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *ring) Next(wr *SendWR) (found bool) {
	r.with(func() {
		if found = len(r.sends) > 0; found {
			*wr, r.sends = r.sends[0], r.sends[1:]
			wr.SGEs, wr.Bytes = slices.Clone(wr.SGEs), slices.Clone(wr.Bytes)
		}
	})
	return found
}

func (r *ring) IsRung() (is bool) {
	r.with(func() { is = len(r.sends) > 0 })
	return is
}

func (r *ring) Release(n int) { r.with(func() { r.released += n }) }

func (r receiveRing) Next(wr *RecvWR) (found bool) {
	r.with(func() {
		if found = len(r.receives) > 0; found {
			*wr, r.receives = r.receives[0], r.receives[1:]
		}
	})
	return found
}

func (r receiveRing) Len() (n int) {
	r.with(func() { n = len(r.receives) })
	return n
}

const posterWait = 5 * time.Millisecond

func (r *ring) post(e *end, requests ...SendWR) error {
	r.with(func() { r.sends = append(r.sends, requests...) })
	if len(requests) > 0 {
		pause, skipped := e.SkipDoorbell()
		if pause != nil {
			waitBriefly(pause.Run, pause.Stop)
		}
		if skipped {
			return nil
		}
	}
	turn, err := e.Doorbell()
	if turn != nil {
		waitBriefly(turn.Run, turn.Stop)
	}
	return err
}

// waitBriefly waits as a program's call does.
func waitBriefly(run, stop func()) {
	done := make(chan struct{})
	go func() {
		run()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(posterWait):
		stop()
	}
}
