package cm

import (
	"encoding/binary"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/mad"
)

func (m *Manager) handle(from mad.Address, d mad.Datagram) {
	msg := decode(d)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cause != nil {
		return
	}
	switch msg := msg.(type) {
	case *req:
		m.onREQ(from, d.TID(), msg)
	case *rep:
		m.onREP(from, d.TID(), msg)
	case *mra:
		m.onMRA(msg)
	case *rej:
		m.onREJ(msg)
	case *dreq:
		m.onDREQ(from, d.TID(), msg)
	case *receipt:
		m.onReceipt(d.AttrID(), msg)
	default:
		m.stats.Ignored++
	}
}

// find returns the connection that a message names by our id and the sender's.
// Before the REP we know only our own.
func (m *Manager) find(ours, theirs commID) *Conn {
	if c := m.conns[ours]; c != nil && (c.state == reqSent || c.remoteID == theirs) {
		return c
	}
	return nil
}

// answerAgain serves a REQ or a REP that the peer has repeated.
func (c *Conn) answerAgain() {
	m := c.manager
	m.stats.Duplicates++
	switch {
	case c.state == reqReceived || c.state == repReceived:
		r := &mra{LocalID: c.localID, RemoteID: c.remoteID, About: aboutREP, ServiceTime: serviceTime}
		if c.passive {
			r.About = aboutREQ
		}
		c.say(attrMRA, r)
	case c.state == established && !c.passive:
		c.sendRTU()
	case c.last != nil:
		m.send(c.to, c.last)
	}
}

// onMRA lengthens the present try. The tries that are left still bound the wait.
func (m *Manager) onMRA(r *mra) {
	c := m.find(r.RemoteID, r.LocalID)
	if c == nil || (c.state != reqSent || r.About != aboutREQ) && (c.state != repSent || r.About != aboutREP) {
		m.stats.Ignored++
		return
	}
	c.startTimer(duration(min(r.ServiceTime, maxServiceTime)) + c.patience)
}

func (m *Manager) onREJ(r *rej) {
	c := m.find(r.RemoteID, r.LocalID)
	if c == nil && r.Reason == ReasonTimeout {
		c = m.byRemoteID[onAdapter[commID]{ib.GUID(binary.BigEndian.Uint64(r.Info[:])), r.LocalID}]
	}
	switch {
	case c == nil:
		m.stats.Ignored++
	case c.state == timeWait:
		m.stats.Duplicates++
	default:
		c.abandon(&Rejection{Reason: r.Reason, Private: r.Private[:]})
	}
}

// onDREQ answers even for a connection that it does not know: the DREP may have
// been lost, or this end may have started again.
func (m *Manager) onDREQ(from mad.Address, tid uint64, r *dreq) {
	switch c := m.find(r.RemoteID, r.LocalID); {
	case c == nil:
		m.stats.Ignored++
	case c.state == reqSent || c.state == reqReceived || c.localQP != r.RemoteQP:
		m.stats.Ignored++
		return
	case c.state == timeWait:
		m.stats.Duplicates++
	default:
		// Only an established peer disconnects, so this stands for a lost RTU too.
		c.establish()
		c.end(&Disconnection{Private: r.Private[:]}, timeWait)
	}
	m.send(from, r.reply(tid))
}

func (m *Manager) onReceipt(id mad.AttrID, r *receipt) {
	switch c := m.find(r.RemoteID, r.LocalID); {
	case c == nil:
		m.stats.Ignored++
	case id == attrRTU && c.state == repSent:
		c.establish()
	case id == attrDREP && c.state == dreqSent:
		c.enter(timeWait)
	default:
		m.stats.Duplicates++
	}
}
