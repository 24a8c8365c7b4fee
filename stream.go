package ibex

import (
	"context"
	"net"

	"github.com/ibex-fabric/ibex/internal/host/stream"
)

// ErrPeerRemoved ends a stream whose other end has lost its adapter. At that end
// the error is [mad.ErrRemoved].
var ErrPeerRemoved = stream.ErrPeerRemoved

// DialStream connects to HOST:PORT over a reliable connection, with RDMA for
// large writes. HOST is a name or an IP address. If the peer has no listener from
// [Host.ListenStream] there, the connection is TCP over IPoIB: [TransportOf] tells.
//
// Either kind has a method CloseWrite, as a [net.TCPConn] has. A stream lives
// through a reroute, and through a sleep of less than 16 s. The removal of an
// adapter ends it at both ends, and does not wait for it to be closed.
func (h *Host) DialStream(ctx context.Context, address string) (net.Conn, error) {
	return h.inner.Streams().Dial(ctx, address)
}

// ListenStream listens on [HOST]:PORT, for streams and for TCP connections alike.
// With no host it takes every address, and with port 0 any port that is free. The
// listener outlives the removal of adapters, and reboots.
func (h *Host) ListenStream(address string) (net.Listener, error) {
	l, err := h.inner.Streams().Listen(address)
	if err != nil {
		return nil, err
	}
	return l, nil
}

// A Transport is what carries a connection.
type Transport string

// The transports.
const (
	TransportRC  Transport = "rc" // InfiniBand's reliable connected transport
	TransportTCP Transport = "tcp"
)

// TransportOf says what carries a connection that a [Host] has dialled or accepted.
func TransportOf(c net.Conn) Transport {
	if _, ok := c.(*stream.Conn); ok {
		return TransportRC
	}
	return TransportTCP
}
