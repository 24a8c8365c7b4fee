package ipoib

import (
	"net"
	"net/netip"
	"os"
	"syscall"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
)

// A promise is a TCP listener on every address, which holds its port until
// something else starts the in-process stack.
type promise struct {
	network *Network
	port    uint16
	kept    chan struct{} // closed once the rest is set
	inner   net.Listener
	err     error
}

// ListenLater is Listen for TCP on every address, except that it does not start the
// in-process stack: the first IP packet for the host does. Until then it costs
// nothing, and works under testing/synctest.
func (n *Network) ListenLater(port uint16) (net.Listener, error) {
	p, err := n.promise(port)
	if err != nil {
		return nil, failed("listen", "tcp", err)
	}
	return p, nil
}

func (n *Network) promise(port uint16) (net.Listener, error) {
	if err := n.object.Enter(); err != nil {
		return nil, err
	}
	defer n.object.Leave()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.local != nil {
		return n.listenOnAll(port)
	}
	const firstEphemeral = 32768
	for free := uint16(firstEphemeral); port == 0 && free != 0; free++ {
		if n.promises[free] == nil {
			port = free
		}
	}
	if port == 0 || n.promises[port] != nil {
		return nil, os.NewSyscallError("bind", syscall.EADDRINUSE)
	}
	if n.promises == nil {
		n.promises = map[uint16]*promise{}
	}
	n.promises[port] = &promise{network: n, port: port, kept: make(chan struct{})}
	return n.promises[port], nil
}

func (n *Network) listenOnAll(port uint16) (net.Listener, error) {
	return n.listenTCP(socketAddress{localStack: n.local, full: tcpip.FullAddress{Port: port}, protocol: ipv6.ProtocolNumber})
}

// keepPromises binds them in a new stack, before anything else can. The caller holds mu.
func (n *Network) keepPromises() {
	for _, p := range n.promises {
		p.settle(n.listenOnAll(p.port))
	}
}

func (p *promise) settle(inner net.Listener, err error) {
	delete(p.network.promises, p.port)
	p.inner, p.err = inner, err
	close(p.kept)
}

func (p *promise) Addr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.IPv6Unspecified(), p.port))
}

func (p *promise) Accept() (net.Conn, error) {
	select {
	case <-p.kept:
	case <-p.network.object.Closing():
		return nil, failed("accept", "tcp", net.ErrClosed)
	}
	if p.err != nil {
		return nil, failed("accept", "tcp", p.err)
	}
	return p.inner.Accept()
}

func (p *promise) Close() error {
	p.network.mu.Lock()
	if p.network.promises[p.port] == p {
		p.settle(nil, net.ErrClosed)
	}
	p.network.mu.Unlock()
	if p.err != nil {
		return nil
	}
	return p.inner.Close()
}
