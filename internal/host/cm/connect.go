package cm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/mad"
)

// A try that meets a stale connection ends that one, so the next can succeed.
// The pause is for a peer that frees the queue pair only after its DREQ is answered.
const (
	staleRetries = 3
	stalePause   = 10 * time.Millisecond
)

// Connect asks for a connection, and returns when the peer has accepted. The
// caller then makes its queue pair ready, and calls [Conn.Confirm] or [Conn.Close].
func (m *Manager) Connect(ctx context.Context, r Request) (*Conn, error) {
	// The peer takes packets only from the LID that the request names.
	if self, err := m.port.Identify(); err == nil {
		r.Path.Peer.PathBits = uint8(r.Path.LocalLID) & (1<<self.LMC - 1)
	}
	c, err := m.try(ctx, &r)
	for range staleRetries {
		if !errors.Is(err, ErrStale) {
			break
		}
		select {
		case <-time.After(stalePause):
		case <-ctx.Done():
		case <-m.object.Closing():
		}
		c, err = m.try(ctx, &r)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to service %v at LID %v: %w", r.Service, r.Path.Peer.LID, err)
	}
	return c, nil
}

func (m *Manager) try(ctx context.Context, r *Request) (*Conn, error) {
	if err := cmp.Or(ctx.Err(), r.Path.check(), r.Local.check(len(req{}.Private))); err != nil {
		return nil, err
	}
	c, err := m.request(r)
	if err != nil {
		return nil, err
	}
	select {
	case <-c.answered:
	case <-ctx.Done():
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if c.state == reqSent {
		c.hangUp(ctx.Err(), nil)
	}
	if c.err != nil {
		return nil, c.err
	}
	c.answered, c.events = nil, r.Events
	return c, nil
}

func (m *Manager) request(r *Request) (*Conn, error) {
	c := &Conn{
		service: r.Service, to: r.Path.Peer, path: r.Path, localQP: r.Local.QP, answered: make(chan struct{}),
		tid: rand.Uint64(), patience: duration(responseTime), retries: messageRetries,
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.checkFree(c.localQP); err != nil {
		return nil, err
	}
	if err := m.add(c); err != nil {
		return nil, err
	}
	m.byLocalQP[c.localQP] = c
	c.enter(reqSent)
	c.ask(attrREQ, r.message(c.localID, m.adapter))
	return c, nil
}

// Confirm tells the peer that the queue pair of a connection from
// [Manager.Connect] is ready, which establishes the connection.
func (c *Conn) Confirm() error {
	c.manager.mu.Lock()
	defer c.manager.mu.Unlock()
	if err := c.expect(repReceived); err != nil {
		return err
	}
	c.enter(established)
	c.sendRTU()
	return nil
}

// sendRTU keeps no copy: that would double the size of an established connection.
func (c *Conn) sendRTU() {
	c.manager.send(c.to, encode(attrRTU, c.tid, &receipt{LocalID: c.localID, RemoteID: c.remoteID}))
}

func (m *Manager) onREP(from mad.Address, tid uint64, r *rep) {
	c := m.conns[r.RemoteID]
	switch {
	case c == nil || c.passive || c.state != reqSent && c.remoteID != r.LocalID:
		m.stats.Ignored++
		m.send(from, r.refusal(tid))
	case c.state != reqSent:
		c.answerAgain()
	default:
		c.remote, c.remoteID, c.adapter = r.end(), r.LocalID, r.Adapter
		c.path.AckTimeout = max(c.path.AckTimeout, r.AckDelay)
		c.enter(repReceived)
		if !connectable(r.QP) {
			c.reject(fmt.Errorf("%w: the peer offered queue pair %d", mad.ErrInvalid, r.QP), ReasonUnsupported, nil)
		} else {
			c.claimRemoteQP()
		}
	}
}

// claimRemoteQP rejects the connection if the peer's queue pair belongs to
// another. Then the peer has forgotten that one, which is ended too.
func (c *Conn) claimRemoteQP() bool {
	m, key := c.manager, onAdapter[ib.QPN]{c.adapter, c.remote.QP}
	old := m.byRemoteQP[key]
	if old == nil {
		m.byRemoteQP[key] = c
		return true
	}
	m.stats.Stale++
	old.hangUp(ErrStale, nil)
	c.reject(ErrStale, ReasonStale, nil)
	return false
}
