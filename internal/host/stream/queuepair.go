package stream

import (
	"math/rand/v2"
	"net/netip"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/host/cm"
	"github.com/ibex-fabric/ibex/internal/host/verbs"
)

// A domain is what the connections of one adapter share. It goes with its adapter.
type domain struct {
	host     Host
	context  *verbs.Context
	pd       *verbs.PD
	receives *verbs.SRQ
}

func openDomain(h Host, device string) (*domain, error) {
	context, err := h.OpenContext(device, holder, nil)
	if err != nil {
		return nil, err
	}
	d := &domain{host: h, context: context}
	d.pd, err = context.AllocPD()
	if err == nil {
		d.receives, err = d.pd.CreateSRQ(verbs.SRQInit{SRQAttr: verbs.SRQAttr{MaxWR: verbs.MaxSRQWR}, Queue: pooledReceives{}})
	}
	if err != nil {
		context.Close()
		return nil, err
	}
	return d, nil
}

// newConn returns a connection whose queue pair has no peer yet, and what to tell the peer of it.
func (e *endpoint) newConn(local, remote netip.AddrPort) (*Conn, cm.ConnParams, error) {
	d := e.domain
	c := &Conn{pd: d.pd, port: e.port, local: local, remote: remote}
	c.in.changed.L = &c.mu
	c.out.changed.L = &c.mu
	c.out.credits = window
	err := d.host.CountCall(d.context.Device().Name(), "ibv_create_qp")
	if err != nil {
		return nil, cm.ConnParams{}, err
	}
	// Completions are polled as they come, so the queue stays as short as its use.
	c.cq, err = d.context.CreateCQ(verbs.CQInit{Depth: verbs.MaxCQE})
	if err != nil {
		return nil, cm.ConnParams{}, err
	}
	c.qp, err = d.pd.CreateQP(verbs.QPInit{
		Type: verbs.RC, SendCQ: c.cq, RecvCQ: c.cq, SRQ: d.receives,
		Cap:        verbs.QPCap{MaxSendWR: sendDepth + 1, MaxSendSGE: 1, MaxInlineData: maxInline}, // the one more is a fetch
		EarlyRetry: earlyRetry, CoalesceACKs: true, Notify: c.onCompletion, Released: c.onQPReleased,
	})
	if err != nil {
		_ = c.cq.Destroy() // nothing uses it
		return nil, cm.ConnParams{}, err
	}
	const noLimit = 7
	return c, cm.ConnParams{
		QP: c.qp.Number(), StartingPSN: rand.Uint32N(1 << 24), ResponderResources: 1, InitiatorDepth: 1, RNRRetryCount: noLimit, Private: protocolID,
	}, nil
}

// connect gives the queue pair the peer that the connection managers have agreed on.
func (c *Conn) connect(cmConn *cm.Conn, local cm.ConnParams) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cmConn = cmConn
	if c.err != nil {
		cmConn.CloseWith(disconnectData(c.err))
		return c.err
	}
	const oneMillisecond = 13
	path, remote := cmConn.Path(), cmConn.Remote()
	if remote.QP <= ib.QP1 || remote.QP == ib.MulticastQPN || !path.Peer.LID.IsUnicast() {
		return errProtocol
	}
	return c.qp.Activate(verbs.QPAttr{
		Port: c.port, PKeyIndex: path.Peer.PKeyIndex, Access: verbs.RemoteRead,
		AH: verbs.AHAttr{Address: path.Peer, Port: c.port}, PathMTU: path.MTU, DestQPN: remote.QP,
		RQPSN: local.StartingPSN, MaxDestRdAtomic: local.ResponderResources, MinRNRTimer: oneMillisecond,
		SQPSN: remote.StartingPSN, MaxRdAtomic: min(local.InitiatorDepth, remote.ResponderResources),
		Timeout: path.AckTimeout, RetryCnt: path.RetryCount, RNRRetry: remote.RNRRetryCount,
	})
}
