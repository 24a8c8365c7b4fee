package stream

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/ibex-fabric/ibex/internal/host/access"
	"github.com/ibex-fabric/ibex/internal/host/cm"
	"github.com/ibex-fabric/ibex/internal/host/gsi"
	"github.com/ibex-fabric/ibex/internal/host/ipoib"
	"github.com/ibex-fabric/ibex/internal/host/rc"
)

const (
	// holder has no subscription, so a removal never waits for streams.
	holder = "streams"
	// network is what errors call a stream.
	network = "stream"
)

// A Host is what streams need of their machine.
type Host interface {
	// EndPorts returns the ports of the adapters that are present.
	EndPorts() []Port
	OpenDomain(device, holder string) (*access.Domain, error)
	OpenPort(device string, port uint8, holder string) (*gsi.Port, error)
	Network() *ipoib.Network
}

// A Port is one of an adapter's.
type Port struct {
	Device string
	Number uint8
}

// A Provider dials and listens for one host. It uses a port only from the first
// dial through it, or while the adapter is present and something has listened.
type Provider struct {
	host Host

	mu        sync.Mutex
	closed    bool
	endpoints map[Port]*endpoint
	listeners map[uint16][]*Listener // by port number: several if their addresses differ
	lastPort  uint16
}

// An endpoint is the provider's share of one port. It goes with its adapter.
type endpoint struct {
	port     uint8
	domain   *access.Domain
	manager  *cm.Manager
	services map[uint16]*cm.Listener // guarded by the provider's lock
}

// NewProvider returns the provider of a host, which must call Refresh for each
// adapter that it adds, and Close at its end.
func NewProvider(h Host) *Provider {
	return &Provider{host: h, endpoints: map[Port]*endpoint{}, listeners: map[uint16][]*Listener{}}
}

// Close closes the listeners. Connections have gone with their adapters.
func (p *Provider) Close() {
	p.mu.Lock()
	p.closed = true
	var all []*Listener
	for _, listeners := range p.listeners {
		all = append(all, listeners...)
	}
	p.mu.Unlock()
	for _, l := range all {
		l.Close()
	}
}

// Refresh has every listener heard on every port that is present.
func (p *Provider) Refresh() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.listeners) == 0 {
		return
	}
	for _, port := range p.host.EndPorts() {
		// This fails if the adapter is going, or a program is the port's connection manager. TCP is still heard.
		_, _ = p.endpoint(port)
	}
}

// endpoint returns that of a port, with all services on it. The caller holds the lock.
func (p *Provider) endpoint(port Port) (*endpoint, error) {
	e := p.endpoints[port]
	if e == nil || e.domain.Object().Cause() != nil {
		var err error
		if e, err = p.openEndpoint(port); err != nil {
			return nil, err
		}
		p.endpoints[port] = e
	}
	for number := range p.listeners {
		if e.services[number] == nil {
			service, err := e.manager.Listen(cm.TCPService(number), backlog, func(session *cm.Conn) { p.arrived(e, session) })
			if err != nil {
				return nil, err
			}
			e.services[number] = service
		}
	}
	return e, nil
}

func (p *Provider) openEndpoint(port Port) (*endpoint, error) {
	domain, err := p.host.OpenDomain(port.Device, holder)
	if err != nil {
		return nil, err
	}
	e := &endpoint{port: port.Number, domain: domain, services: map[uint16]*cm.Listener{}}
	mads, err := p.host.OpenPort(port.Device, port.Number, holder)
	if err == nil {
		// As the domain's oldest child, the manager is still there to send the connections' farewells.
		e.manager, err = cm.Start(domain.Object(), mads)
	}
	if err != nil {
		domain.Close()
		return nil, err
	}
	return e, nil
}

func (p *Provider) add(l *Listener) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return net.ErrClosed
	}
	p.listeners[l.address.Port()] = append(p.listeners[l.address.Port()], l)
	return nil
}

func (p *Provider) remove(l *Listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	number := l.address.Port()
	p.listeners[number] = slices.DeleteFunc(p.listeners[number], func(other *Listener) bool { return other == l })
	if len(p.listeners[number]) > 0 {
		return
	}
	delete(p.listeners, number)
	for _, e := range p.endpoints {
		if service := e.services[number]; service != nil {
			service.Close()
			delete(e.services, number)
		}
	}
}

func (p *Provider) listenerOf(address netip.AddrPort) *Listener {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.listeners[address.Port()] {
		if own := l.address.Addr(); own == address.Addr() || own.IsUnspecified() && (own.Is6() || address.Addr().Is4()) {
			return l
		}
	}
	return nil
}

// newConn returns a connection whose queue pair has no peer yet, and what to tell the peer of it.
func (e *endpoint) newConn(local, remote netip.AddrPort) (*Conn, cm.End, error) {
	c := &Conn{domain: e.domain, local: local, remote: remote}
	c.in.changed.L, c.out.changed.L, c.out.credits = &c.mu, &c.mu, window
	var err error
	c.qp, err = e.domain.CreateRC(access.RCConfig{
		Port: e.port, Rights: rc.RemoteRead, Released: c.released,
		// One more request is a fetch. Messages are polled as they come, but on any number of goroutines.
		Config: rc.Config{SendDepth: sendDepth + 1, ReceiveDepth: 4 * sendDepth, Shared: sharedReceive, Notify: c.notified},
	})
	if err != nil {
		return nil, cm.End{}, err
	}
	const noLimit = 7
	return c, cm.End{
		QP: c.qp.Number(), ReceivePSN: rand.Uint32N(1 << 24), ResponderResources: 1, InitiatorDepth: 1, RNRRetries: noLimit, Private: greeting,
	}, nil
}

// connect gives the queue pair the peer that the managers have agreed on.
func (c *Conn) connect(session *cm.Conn, local cm.End) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session = session; c.err != nil {
		session.CloseWith(farewell(c.err))
		return c.err
	}
	const oneMillisecond = 13
	path, remote := session.Path(), session.Remote()
	return c.qp.Connect(path.Peer,
		rc.Inbound{Peer: remote.QP, MTU: path.MTU, PSN: local.ReceivePSN, Reads: local.ResponderResources, RNRTimer: oneMillisecond},
		rc.Outbound{
			PSN: remote.ReceivePSN, Reads: min(local.InitiatorDepth, remote.ResponderResources),
			Timeout: path.AckTimeout, Retries: path.Retries, RNRRetries: remote.RNRRetries, Early: earlyRetry,
		})
}
