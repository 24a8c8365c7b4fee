// Package cm is the connection manager of one port. It agrees with a peer on
// the numbers and parameters of two reliable queue pairs, and later on their
// end. It knows nothing else of them, and works on any [mad.Port]. Alternate
// paths and the resolving of datagram services are not served.
//
// One goroutine does all its sending and calling back, in order and with no
// lock held. Methods only change state and wake it, so all but
// [Manager.Connect] and [Manager.Close] may be called under any lock, from a
// packet handler or from a callback. A callback must not wait for an
// application, nor close the manager or an owner of it.
package cm

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/life"
	"github.com/ibex-fabric/ibex/mad"
)

// maxConnections bounds those of one port, in any state. Past it Connect fails,
// and requests are rejected.
const maxConnections = 1 << 17

// A Manager makes and ends the connections of one port.
type Manager struct {
	object  life.Object
	port    mad.Port
	agent   mad.AgentID
	adapter ib.GUID

	mu         sync.Mutex
	cause      error              // why it has stopped
	wake       context.CancelFunc // ends the goroutine's wait for a message
	steps      []func()           // for the goroutine: at most a few for each connection
	listeners  map[ServiceID]*Listener
	conns      map[commID]*Conn
	byLocalQP  map[ib.QPN]*Conn
	byRemoteID map[onAdapter[commID]]*Conn // finds repeated requests
	byRemoteQP map[onAdapter[ib.QPN]]*Conn // finds stale connections
	lastID     commID
	stats      Stats
}

// onAdapter is a number that means something only with the adapter that gave it out.
type onAdapter[T comparable] struct {
	adapter ib.GUID
	number  T
}

// Stats say what a manager holds, and what has gone amiss since it started.
type Stats struct {
	Connections int    // in any state but time-wait
	TimeWait    int    // the connections that are over, but remembered
	Resent      uint64 // messages sent again for want of an answer
	Duplicates  uint64 // messages that had been answered or acknowledged
	Ignored     uint64 // messages that were malformed, not served, or fitted no connection
	Overflows   uint64 // requests rejected for a full backlog or table
	Stale       uint64 // connections ended because the peer had forgotten them
}

// Start runs a manager until it or its owner is closed, or its port fails. It
// takes the port over, and closes it even if it cannot start.
func Start(owner *life.Object, port mad.Port) (*Manager, error) {
	m, err := newManager(port)
	if err != nil {
		port.Close()
		return nil, fmt.Errorf("start the connection manager: %w", err)
	}
	if err := owner.Adopt(&m.object, life.Spec{Name: "connection manager", Release: m.release}); err != nil {
		return nil, err
	}
	// A child is closed before its owner's goroutine is waited for, and so can end it.
	err = m.object.Adopt(new(life.Object), life.Spec{Name: "connections", Release: func() { m.stop(m.object.Cause()) }})
	if err == nil {
		err = m.object.Go(m.run)
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

func newManager(port mad.Port) (*Manager, error) {
	self, err := port.Identify()
	if err != nil {
		return nil, err
	}
	// All messages of one exchange should bear its first one's transaction id. A
	// port that cannot be told so replaces the top half, which peers do not match by.
	if p, ok := port.(interface{ KeepTransactionIDs() }); ok {
		p.KeepTransactionIDs()
	}
	agent, err := port.Register(mad.Agent{Class: mad.ClassCM, Version: classVersion, Methods: []mad.Method{mad.MethodSend}})
	m := &Manager{
		port: port, agent: agent, adapter: self.NodeGUID, wake: func() {}, listeners: map[ServiceID]*Listener{},
		// A manager that starts again must not repeat the ids that peers remember.
		lastID: commID(rand.Uint32()),
	}
	m.newTables()
	return m, err
}

// newTables also gives back what a burst of connections took, as maps never shrink.
func (m *Manager) newTables() {
	m.conns, m.byLocalQP = map[commID]*Conn{}, map[ib.QPN]*Conn{}
	m.byRemoteID, m.byRemoteQP = map[onAdapter[commID]]*Conn{}, map[onAdapter[ib.QPN]]*Conn{}
}

// Close ends every connection, tells each peer once, and returns when the last
// callback has.
func (m *Manager) Close() { m.object.Close(ErrClosed) }

func (m *Manager) release() { m.port.Close() }

// Stats returns the manager's counts.
func (m *Manager) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	stats := m.stats
	stats.Connections = len(m.conns) - stats.TimeWait
	return stats
}

// stop leaves no connection and no timer, and so nothing that could add a step.
func (m *Manager) stop(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cause != nil {
		return
	}
	m.cause = cause
	for _, c := range m.conns {
		c.hangUp(cause, nil)
		c.enter(idle)
	}
	clear(m.listeners)
	m.wake()
}

func (m *Manager) run() {
	var in mad.Message
	for {
		ctx, running := m.catchUp()
		if !running {
			return
		}
		switch err := m.port.Receive(ctx, &in); {
		case err == nil:
			m.handle(in.Peer, in.Data)
		case ctx.Err() == nil:
			m.stop(err)
		}
	}
}

// catchUp takes the steps that are due, before another message can add to them.
// The context ends when there are more.
func (m *Manager) catchUp() (ctx context.Context, running bool) {
	m.mu.Lock()
	steps, running := m.steps, m.cause == nil
	m.steps = nil
	m.wake()
	ctx, m.wake = context.WithCancel(context.Background())
	m.mu.Unlock()
	for _, step := range steps {
		step()
	}
	return ctx, running
}

// later has the goroutine take a step. The caller holds the lock.
func (m *Manager) later(step func()) {
	m.steps = append(m.steps, step)
	m.wake()
}

func (m *Manager) send(to mad.Address, d mad.Datagram) {
	to.QP, to.QKey = ib.QP1, ib.GeneralQKey
	// What cannot be sent is lost, and a port that has failed says so in Receive.
	m.later(func() { _ = m.port.Send(&mad.Message{Agent: m.agent, Peer: to, Data: d}) })
}

// add gives a new connection its id.
func (m *Manager) add(c *Conn) error {
	if m.cause != nil {
		return m.cause
	}
	if len(m.conns) >= maxConnections {
		return fmt.Errorf("%w: a port has at most %d", ErrTooMany, maxConnections)
	}
	for m.lastID++; m.lastID == 0 || m.conns[m.lastID] != nil; {
		m.lastID++
	}
	c.manager, c.localID = m, m.lastID
	m.conns[c.localID] = c
	return nil
}
