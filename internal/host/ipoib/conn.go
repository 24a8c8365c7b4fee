package ipoib

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
)

// gVisor's sockets fail in words alone. These give them the errors that programs
// test for with errors.Is.

var errnos = map[string]syscall.Errno{
	new(tcpip.ErrConnectionRefused).String():  syscall.ECONNREFUSED,
	new(tcpip.ErrConnectionReset).String():    syscall.ECONNRESET,
	new(tcpip.ErrConnectionAborted).String():  syscall.ECONNABORTED,
	new(tcpip.ErrClosedForSend).String():      syscall.EPIPE,
	new(tcpip.ErrTimeout).String():            syscall.ETIMEDOUT,
	new(tcpip.ErrPortInUse).String():          syscall.EADDRINUSE,
	new(tcpip.ErrBadLocalAddress).String():    syscall.EADDRNOTAVAIL,
	new(tcpip.ErrNetworkUnreachable).String(): syscall.ENETUNREACH,
	new(tcpip.ErrHostUnreachable).String():    syscall.EHOSTUNREACH,
	new(tcpip.ErrMessageTooLong).String():     syscall.EMSGSIZE,
}

func standard(err error) error {
	var op *net.OpError
	if !errors.As(err, &op) {
		return err
	}
	if errno, ok := errnos[op.Err.Error()]; ok {
		op.Err = errno
	} else if op.Timeout() {
		op.Err = os.ErrDeadlineExceeded
	}
	return op
}

// A socket is closed by its user, or with its network.
type socket struct {
	network *Network
	closed  atomic.Bool
}

func (s *socket) explain(op string, err error) error {
	switch {
	case err == nil:
		return nil
	case s.closed.Load() || s.network.object.Cause() != nil:
		return &net.OpError{Op: op, Net: "ip", Err: net.ErrClosed}
	}
	return standard(err)
}

type tcpConn struct {
	*gonet.TCPConn
	socket
}

func (c *tcpConn) Read(b []byte) (int, error) {
	n, err := c.TCPConn.Read(b)
	return n, c.explain("read", err)
}

func (c *tcpConn) Write(b []byte) (int, error) {
	n, err := c.TCPConn.Write(b)
	return n, c.explain("write", err)
}

func (c *tcpConn) Close() error {
	c.closed.Store(true)
	return c.TCPConn.Close()
}

type tcpListener struct {
	*gonet.TCPListener
	socket
}

func (n *Network) listenTCP(s *localStack, at tcpip.FullAddress, protocol tcpip.NetworkProtocolNumber) (net.Listener, error) {
	l, err := gonet.ListenTCP(s.Stack, at, protocol)
	if err != nil {
		return nil, standard(err)
	}
	return &tcpListener{l, socket{network: n}}, nil
}

func (l *tcpListener) Accept() (net.Conn, error) {
	c, err := l.TCPListener.Accept()
	if err != nil {
		return nil, l.explain("accept", err)
	}
	return &tcpConn{c.(*gonet.TCPConn), socket{network: l.network}}, nil
}

func (l *tcpListener) Close() error {
	l.closed.Store(true)
	return l.TCPListener.Close()
}

type udpConn struct {
	*gonet.UDPConn
	socket
	isIPv6 bool
}

func (n *Network) openUDP(a socketAddress, local, remote *tcpip.FullAddress) (*udpConn, error) {
	c, err := gonet.DialUDP(a.Stack, local, remote, a.protocol)
	return &udpConn{c, socket{network: n}, a.protocol == ipv6.ProtocolNumber}, standard(err)
}

func (c *udpConn) Read(b []byte) (int, error) {
	n, _, err := c.ReadFrom(b)
	return n, err
}

func (c *udpConn) ReadFrom(b []byte) (int, net.Addr, error) {
	n, from, err := c.UDPConn.ReadFrom(b)
	return n, from, c.explain("read", err)
}

func (c *udpConn) Write(b []byte) (int, error) { return c.WriteTo(b, nil) }

func (c *udpConn) WriteTo(b []byte, to net.Addr) (int, error) {
	if to != nil {
		udp, ok := to.(*net.UDPAddr)
		if !ok {
			return 0, &net.OpError{Op: "write", Net: "udp", Addr: to, Err: syscall.EINVAL}
		}
		// Package net keeps IPv4 in 16 bytes, which gVisor would take for IPv6.
		if short := udp.IP.To4(); short != nil && !c.isIPv6 {
			to = &net.UDPAddr{IP: short, Port: udp.Port}
		} else {
			to = &net.UDPAddr{IP: udp.IP.To16(), Port: udp.Port}
		}
	}
	n, err := c.UDPConn.WriteTo(b, to)
	return n, c.explain("write", err)
}

func (c *udpConn) Close() error {
	c.closed.Store(true)
	return c.UDPConn.Close()
}
