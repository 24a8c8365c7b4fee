package stream

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"github.com/ibex-fabric/ibex/internal/host/cm"
	"github.com/ibex-fabric/ibex/internal/host/ipoib"
	"github.com/ibex-fabric/ibex/mad"
)

// errNoStreams sends a dial on to TCP.
var errNoStreams = errors.New("no stream can be had")

// Dial connects to HOST:PORT, where HOST is a name or an IP address. It returns
// a [*Conn], or a TCP connection if the peer has no listener for streams there.
func (p *Provider) Dial(ctx context.Context, address string) (net.Conn, error) {
	remote, err := p.host.Network().ParseAddress("tcp", address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	switch c, err := p.dial(ctx, remote); {
	case err == nil:
		return c, nil
	case errors.Is(err, errNoStreams):
		return p.host.Network().Dial(ctx, "tcp", address)
	default:
		return nil, &net.OpError{Op: "dial", Net: network, Addr: net.TCPAddrFromAddrPort(remote), Err: err}
	}
}

func (p *Provider) dial(ctx context.Context, remote netip.AddrPort) (*Conn, error) {
	if ip := remote.Addr(); !ip.IsValid() || ip.IsLoopback() || ip.IsUnspecified() {
		return nil, errNoStreams
	}
	route, err := p.resolve(ctx, remote.Addr())
	if err != nil {
		return nil, err
	}
	e, local, err := p.origin(&route)
	if errors.Is(err, mad.ErrMethodInUse) {
		err = errNoStreams // a program is the connection manager of this port
	}
	if err != nil {
		return nil, err
	}
	c, end, err := e.newConn(local, remote)
	if err != nil {
		return nil, err
	}
	request := cm.Request{
		Service: cm.TCPService(remote.Port()), Path: cm.PathOf(&route.Path, route.PKeyIndex), Local: end, Events: cm.Events{Ended: c.ended},
	}
	request.Local.Private = cm.IPPrivate(local, remote.Addr(), greeting)
	request.Path.AckTimeout = max(request.Path.AckTimeout, minTimeout)
	session, err := e.manager.Connect(ctx, request)
	if err == nil {
		err = c.connect(session, end)
	}
	switch {
	case errors.Is(err, cm.ErrNoListener), err == nil && !greets(session.Remote().Private):
		err = errNoStreams
	case err == nil:
		err = session.Confirm()
	}
	if err != nil {
		c.ended(err)
		return nil, explain(err)
	}
	return c, nil
}

func (p *Provider) resolve(ctx context.Context, ip netip.Addr) (ipoib.Route, error) {
	n := p.host.Network()
	// The host may just have started, with its interfaces still to come up.
	settled := n.Settled() == nil
	route, err := n.Resolve(ctx, ip)
	if !settled && errors.Is(err, ipoib.ErrUnreachable) && n.Wait(ctx) == nil {
		return n.Resolve(ctx, ip)
	}
	return route, err
}

// The ports that dials come from. They only label a connection, which its queue pairs identify.
const (
	firstPort = 1024
	ports     = 1<<16 - firstPort
)

func (p *Provider) origin(route *ipoib.Route) (*endpoint, netip.AddrPort, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e, err := p.endpoint(Port{route.Device, route.Port})
	p.lastPort = (p.lastPort + 1) % ports
	return e, netip.AddrPortFrom(route.Source, 1<<16-1-p.lastPort), err
}
