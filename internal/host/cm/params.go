package cm

import (
	"fmt"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/mad"
)

const (
	maxPSN      = 1<<24 - 1
	maxRetries  = 7
	maxExponent = 31
)

// An End is what one side of a connection tells the other.
type End struct {
	QP ib.QPN
	// ReceivePSN is the first sequence number that this side expects.
	ReceivePSN uint32
	// ResponderResources is how many RDMA reads it serves at once, and
	// InitiatorDepth how many it makes.
	ResponderResources, InitiatorDepth uint8
	// RNRRetries is for the other side's queue pair. 7 is without end.
	RNRRetries  uint8
	FlowControl bool
	// Private has up to 92 bytes in a request and 196 in a reply. It arrives
	// padded with zeros to that length.
	Private []byte
}

func connectable(qp ib.QPN) bool { return qp > ib.QP1 && qp < ib.MulticastQPN }

func validMTU(mtu ib.MTU) bool { return mtu >= ib.MTU256 && mtu <= ib.MTU4096 }

func (e *End) check(room int) error {
	switch {
	case !connectable(e.QP):
		return fmt.Errorf("%w: queue pair %d cannot be connected", mad.ErrInvalid, e.QP)
	case e.ReceivePSN > maxPSN:
		return fmt.Errorf("%w: sequence number %#x has more than 24 bits", mad.ErrInvalid, e.ReceivePSN)
	case e.RNRRetries > maxRetries:
		return fmt.Errorf("%w: %d RNR retries are more than %d", mad.ErrInvalid, e.RNRRetries, maxRetries)
	case len(e.Private) > room:
		return fmt.Errorf("%w: %d bytes of private data are more than %d", mad.ErrInvalid, len(e.Private), room)
	}
	return nil
}

// A Path is the way to the peer, as the local side sees it.
type Path struct {
	// Peer needs no QP, QKey or PathBits. Its GID goes in the request even if it is not Global.
	Peer     mad.Address
	LocalLID ib.LID
	LocalGID ib.GID
	PKey     ib.PKey
	MTU      ib.MTU
	Rate     ib.RateCode
	// AckTimeout and Retries are for both queue pairs. The timeout is 4.096 µs
	// times two to this power.
	AckTimeout, Retries uint8
}

// PathOf returns the path that the SA has described, for a port that has its
// P_Key at pkeyIndex.
func PathOf(r *mad.PathRecord, pkeyIndex uint16) Path {
	return Path{
		Peer: mad.Address{
			LID: r.DLID, SL: r.SL, PKeyIndex: pkeyIndex, Global: r.HopLimit > 1,
			GID: r.DGID, HopLimit: r.HopLimit, TrafficClass: r.TrafficClass, FlowLabel: r.FlowLabel,
		},
		LocalLID: r.SLID, LocalGID: r.SGID, PKey: r.PKey, MTU: r.MTU, Rate: r.Rate,
		AckTimeout: min(r.LifeTime+1, maxExponent), Retries: maxRetries,
	}
}

func (p *Path) check() error {
	switch {
	case !p.Peer.Global && !p.Peer.LID.IsUnicast():
		return fmt.Errorf("%w: LID %v is not a port's", mad.ErrInvalid, p.Peer.LID)
	case !validMTU(p.MTU):
		return fmt.Errorf("%w: no MTU has the code %d", mad.ErrInvalid, uint8(p.MTU))
	case p.AckTimeout > maxExponent || p.Retries > maxRetries:
		return fmt.Errorf("%w: a timeout of %d with %d retries is past %d or %d", mad.ErrInvalid, p.AckTimeout, p.Retries, maxExponent, maxRetries)
	}
	return nil
}

// A Request is what [Manager.Connect] asks for.
type Request struct {
	Service ServiceID
	Path    Path
	Local   End
	Events  Events
}

func (r *Request) message(id commID, adapter ib.GUID) *req {
	p, e := &r.Path, &r.Local
	m := &req{
		LocalID: id, Service: r.Service, Adapter: adapter,
		QP: e.QP, PSN: e.ReceivePSN, ResponderResources: e.ResponderResources, InitiatorDepth: e.InitiatorDepth,
		RNRRetries: e.RNRRetries, FlowControl: e.FlowControl,
		RemoteResponseTime: responseTime, LocalResponseTime: responseTime, MaxCMRetries: messageRetries,
		Transport: transportRC, Retries: p.Retries, PKey: p.PKey, MTU: p.MTU,
		Primary: reqPath{
			LocalLID: p.LocalLID, RemoteLID: p.Peer.LID, LocalGID: p.LocalGID, RemoteGID: p.Peer.GID,
			FlowLabel: p.Peer.FlowLabel, Rate: p.Rate, TrafficClass: p.Peer.TrafficClass, HopLimit: p.Peer.HopLimit,
			SL: p.Peer.SL, SubnetLocal: !p.Peer.Global, AckTimeout: p.AckTimeout,
		},
	}
	copy(m.Private[:], e.Private)
	return m
}

func (m *req) end() End {
	return End{m.QP, m.PSN, m.ResponderResources, m.InitiatorDepth, m.RNRRetries, m.FlowControl, m.Private[:]}
}

func (m *rep) end() End {
	return End{m.QP, m.PSN, m.ResponderResources, m.InitiatorDepth, m.RNRRetries, m.FlowControl, m.Private[:]}
}

// path turns the request's path round. The indexes in the local port's tables
// are those by which the request arrived, and so is the peer's LID if the
// request names none, as it does from beyond a router or on Ethernet.
func (m *req) path(from mad.Address) Path {
	p := &m.Primary
	if p.LocalLID.IsUnicast() {
		from.LID, from.SL = p.LocalLID, p.SL
	}
	from.QP, from.QKey = 0, 0
	from.Global, from.GID = !p.SubnetLocal, p.LocalGID
	from.HopLimit, from.TrafficClass, from.FlowLabel = p.HopLimit, p.TrafficClass, p.FlowLabel
	return Path{
		Peer: from, LocalLID: p.RemoteLID, LocalGID: p.RemoteGID, PKey: m.PKey, MTU: m.MTU, Rate: p.Rate,
		AckTimeout: p.AckTimeout, Retries: m.Retries,
	}
}
