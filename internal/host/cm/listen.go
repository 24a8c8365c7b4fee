package cm

import (
	"cmp"
	"fmt"

	"github.com/ibex-fabric/ibex/mad"
)

// A Listener is given the requests for one service.
type Listener struct {
	manager *Manager
	service ServiceID
	limit   int
	arrived func(*Conn)
	backlog map[*Conn]struct{} // guarded by the manager's lock
}

// Listen has arrived called for each new request for a service. It or anyone
// else must in time call the connection's Accept, Reject or Close. While backlog
// connections are not yet established, further requests are rejected.
func (m *Manager) Listen(service ServiceID, backlog int, arrived func(*Conn)) (*Listener, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.cause
	switch {
	case backlog < 1:
		err = fmt.Errorf("%w: a backlog of %d", mad.ErrInvalid, backlog)
	case m.listeners[service] != nil:
		err = ErrServiceInUse
	}
	if err != nil {
		return nil, fmt.Errorf("listen for service %v: %w", service, err)
	}
	l := &Listener{manager: m, service: service, limit: backlog, arrived: arrived, backlog: map[*Conn]struct{}{}}
	m.listeners[service] = l
	return l, nil
}

// Close frees the service, and rejects the requests that have no answer yet.
// One of them may still be on its way to the callback.
func (l *Listener) Close() {
	m := l.manager
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.listeners[l.service] == l {
		delete(m.listeners, l.service)
	}
	for c := range l.backlog {
		if c.state == reqReceived {
			c.reject(ErrClosed, ReasonNoListener, nil)
		}
	}
}

func (m *Manager) onREQ(from mad.Address, tid uint64, r *req) {
	key := onAdapter[commID]{r.Adapter, r.LocalID}
	if c := m.byRemoteID[key]; c != nil {
		c.answerAgain()
		return
	}
	l := m.listeners[r.Service]
	reason := flaw(r, l)
	c := &Conn{
		passive: true, service: r.Service, to: from, path: r.path(from), remote: r.end(), remoteID: r.LocalID, adapter: r.Adapter,
		tid: tid, patience: duration(min(max(r.LocalResponseTime, responseTime), maxResponseTime)), retries: int(r.MaxCMRetries),
	}
	if reason == 0 && (len(l.backlog) >= l.limit || m.add(c) != nil) {
		m.stats.Overflows++
		reason = ReasonNoResources
	}
	if reason != 0 {
		m.send(from, r.refusal(tid, reason))
		return
	}
	if r.Alternate != (reqPath{}) {
		c.failover = failoverUnsupported
	}
	// A stale request is remembered too, or a late copy would end the connection that its retry made.
	m.byRemoteID[key] = c
	c.enter(reqReceived)
	if c.claimRemoteQP() {
		c.listener, l.backlog[c] = l, struct{}{}
		m.later(func() { l.arrived(c) })
	}
}

// flaw returns why a request can never succeed, or zero.
func flaw(r *req, l *Listener) Reason {
	switch {
	case l == nil:
		return ReasonNoListener
	case r.Transport != transportRC || r.ExtendedTransport != 0:
		return ReasonBadTransport
	case !validMTU(r.MTU):
		return ReasonBadMTU
	case !connectable(r.QP):
		return ReasonUnsupported
	}
	return 0
}

// Accept answers a request, and does not wait. The queue pair must be ready to
// receive. If the request has been withdrawn, the error says why.
func (c *Conn) Accept(local End, events Events) error {
	m := c.manager
	m.mu.Lock()
	defer m.mu.Unlock()
	r := &rep{
		LocalID: c.localID, RemoteID: c.remoteID, Adapter: m.adapter,
		QP: local.QP, PSN: local.ReceivePSN, ResponderResources: local.ResponderResources, InitiatorDepth: local.InitiatorDepth,
		RNRRetries: local.RNRRetries, FlowControl: local.FlowControl, Failover: c.failover,
	}
	if err := cmp.Or(c.expect(reqReceived), local.check(len(r.Private)), m.checkFree(local.QP)); err != nil {
		return fmt.Errorf("accept for service %v: %w", c.service, err)
	}
	copy(r.Private[:], local.Private)
	c.events, c.localQP, m.byLocalQP[local.QP] = events, local.QP, c
	c.enter(repSent)
	c.ask(attrREP, r)
	return nil
}

// Reject refuses a connection that has been neither accepted nor confirmed.
// Private data past 148 bytes is cut off.
func (c *Conn) Reject(reason Reason, private []byte) {
	c.manager.mu.Lock()
	defer c.manager.mu.Unlock()
	if c.state == reqReceived || c.state == repReceived {
		c.reject(ErrClosed, reason, private)
	}
}

// DataArrived says that an accepted connection's queue pair has had a packet,
// which shows that the peer is ready even if its RTU is lost.
func (c *Conn) DataArrived() {
	c.manager.mu.Lock()
	defer c.manager.mu.Unlock()
	c.establish()
}

func (c *Conn) establish() {
	if c.state != repSent {
		return
	}
	c.enter(established)
	if c.events.Established != nil {
		c.manager.later(c.events.Established)
	}
}
