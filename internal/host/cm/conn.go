package cm

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/mad"
)

// Times are exponents, as on the wire.
const (
	responseTime   = 16 // 268 ms for each try
	messageRetries = 15
	serviceTime    = 20 // 4.3 s, which an MRA asks for
	// A peer cannot make a try last longer than 17 s, or 69 s by an MRA.
	maxResponseTime = 22
	maxServiceTime  = 24
)

// A state is one of the specification's. Those that follow an MRA differ only
// in how long a try lasts, and a DREQ is answered as it arrives.
//
//	idle --Connect--> reqSent -----REP---> repReceived --Confirm------> established
//	idle --REQ------> reqReceived -Accept-> repSent -----RTU or data--> established
//
//	established --Close--> dreqSent --DREP, DREQ or no answer--> timeWait --> idle
//	established --DREQ-----------------------------------------> timeWait
//
// A REJ, sent or received, leads to timeWait, or from reqSent to idle.
type state uint8

const (
	idle state = iota
	reqSent
	repReceived
	reqReceived
	repSent
	established
	dreqSent
	timeWait
)

// Events are a connection's callbacks. Either may be nil.
type Events struct {
	// Established tells the side that accepted that the peer is ready.
	Established func()
	// Ended is called once for each Connect or Accept that succeeded. If the
	// peer disconnected, it is answered after Ended has returned.
	Ended func(error)
}

// A Conn is one end of a connection. While established it has no timer running.
type Conn struct {
	manager  *Manager
	localID  commID
	passive  bool
	failover uint8 // the answer to an alternate path
	service  ServiceID
	to       mad.Address // where messages go

	// These do not change once a client has the connection.
	path     Path
	remote   End
	remoteID commID
	adapter  ib.GUID // the peer's

	// The manager's lock guards the rest.
	state    state
	err      error // why it ended
	events   Events
	localQP  ib.QPN
	listener *Listener     // while it is in that one's backlog
	answered chan struct{} // closed when it leaves reqSent, and nil once Connect has returned it
	tid      uint64
	last     mad.Datagram // the message to repeat
	patience time.Duration
	retries  int // for each message
	retried  int
	timer    *time.Timer
}

// Remote returns what the peer has said of itself.
func (c *Conn) Remote() End { return c.remote }

// Path returns the way to the peer.
func (c *Conn) Path() Path { return c.path }

// Service returns the service that was asked for.
func (c *Conn) Service() ServiceID { return c.service }

// Close disconnects, or rejects a connection that is not established. The
// exchange goes on without the caller. It can overtake data that the peer has
// not yet acknowledged.
func (c *Conn) Close() { c.CloseWith(nil) }

// CloseWith is Close with private data, which the peer finds in its
// [Disconnection] or [Rejection]. What does not fit, past 220 or 148 bytes, is cut off.
func (c *Conn) CloseWith(private []byte) {
	c.manager.mu.Lock()
	defer c.manager.mu.Unlock()
	c.hangUp(ErrClosed, private)
}

// hangUp ends the connection from this side, as its state requires.
func (c *Conn) hangUp(why error, private []byte) {
	switch c.state {
	case reqSent:
		c.reject(why, ReasonTimeout, private)
	case reqReceived, repReceived, repSent:
		c.reject(why, ReasonConsumer, private)
	case established:
		c.end(why, dreqSent)
		c.tid = rand.Uint64()
		m := &dreq{LocalID: c.localID, RemoteID: c.remoteID, RemoteQP: c.remote.QP}
		copy(m.Private[:], private)
		c.ask(attrDREQ, m)
	}
}

func (c *Conn) reject(why error, reason Reason, private []byte) {
	m := &rej{LocalID: c.localID, RemoteID: c.remoteID, About: aboutOther, Reason: reason}
	copy(m.Private[:], private)
	if reason == ReasonTimeout {
		// The peer's id may be unknown here, so it looks ours up, by the adapter.
		m.InfoLength = uint8(len(binary.BigEndian.AppendUint64(m.Info[:0], uint64(c.manager.adapter))))
	}
	switch c.state {
	case reqReceived:
		m.About = aboutREQ
	case repReceived:
		m.About = aboutREP
	}
	c.abandon(why)
	c.say(attrREJ, m)
}

// abandon ends a connection for a REJ. If no client ever had it, its queue pair
// has sent nothing, and can be offered again at once.
func (c *Conn) abandon(why error) {
	if c.answered != nil {
		c.end(why, idle)
	} else {
		c.end(why, timeWait)
	}
}

// end tells the client, the first time.
func (c *Conn) end(why error, next state) {
	if c.err == nil {
		c.err = why
		if ended := c.events.Ended; ended != nil {
			c.manager.later(func() { ended(why) })
		}
		c.events = Events{}
	}
	c.enter(next)
}

// enter changes the state, and lets go of what the new one has no use for.
func (c *Conn) enter(next state) {
	m, before := c.manager, c.state
	c.state, c.last = next, nil
	c.stopTimer()
	switch before {
	case reqSent:
		close(c.answered)
	case timeWait:
		m.stats.TimeWait--
	}
	if c.listener != nil && next != reqReceived && next != repSent {
		delete(c.listener.backlog, c)
		c.listener = nil
	}
	if c.err != nil {
		forget(m.byRemoteQP, onAdapter[ib.QPN]{c.adapter, c.remote.QP}, c)
	}
	switch next {
	case timeWait:
		m.stats.TimeWait++
		// Long enough for the last packets to die, and for the peer to repeat itself.
		c.startTimer(duration(min(c.path.AckTimeout, maxResponseTime)) + 2*c.patience)
	case idle:
		forget(m.conns, c.localID, c)
		forget(m.byLocalQP, c.localQP, c)
		forget(m.byRemoteID, onAdapter[commID]{c.adapter, c.remoteID}, c)
		if len(m.conns) == 0 {
			m.newTables()
		}
	}
}

// forget takes c out of an index, unless another has its place.
func forget[K comparable](index map[K]*Conn, key K, c *Conn) {
	if index[key] == c {
		delete(index, key)
	}
}

// expect returns the error of a call that needs the connection in some state.
func (c *Conn) expect(s state) error {
	if c.err == nil && c.state != s {
		return fmt.Errorf("%w: the connection is not waiting for that answer", mad.ErrInvalid)
	}
	return c.err
}

func (m *Manager) checkFree(qp ib.QPN) error {
	if m.byLocalQP[qp] != nil {
		return fmt.Errorf("queue pair %d: %w", qp, ErrQPInUse)
	}
	return nil
}

// say sends a message, and keeps it for a peer that repeats itself.
func (c *Conn) say(id mad.AttrID, m message) {
	c.last = encode(id, c.tid, m)
	c.manager.send(c.to, c.last)
}

// ask sends a message until the state changes, or its tries are used up.
func (c *Conn) ask(id mad.AttrID, m message) {
	c.say(id, m)
	c.retried = 0
	c.startTimer(c.patience)
}

func (c *Conn) startTimer(d time.Duration) {
	c.stopTimer()
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		m := c.manager
		if m.object.Enter() != nil {
			return
		}
		defer m.object.Leave()
		m.mu.Lock()
		defer m.mu.Unlock()
		if c.timer == timer {
			c.expire()
		}
	})
	c.timer = timer
}

func (c *Conn) stopTimer() {
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
}

func (c *Conn) expire() {
	switch {
	case c.state == timeWait:
		c.enter(idle)
	case c.retried < c.retries:
		c.retried++
		c.manager.stats.Resent++
		c.manager.send(c.to, c.last)
		c.startTimer(c.patience)
	case c.state == dreqSent:
		c.enter(timeWait)
	default:
		c.reject(fmt.Errorf("%w to %d tries", mad.ErrTimeout, c.retried+1), ReasonTimeout, nil)
	}
}
