package cm

import (
	"fmt"
	"net/netip"

	"github.com/ibex-fabric/ibex/mad"
)

// A ServiceID is what a listener is found by.
type ServiceID uint64

func (s ServiceID) String() string { return fmt.Sprintf("%#016x", uint64(s)) }

const (
	tcpServices  ServiceID = 0x0106 << 16 // the IP range, and TCP's protocol number
	ipHeaderSize           = 36
	ipv4Offset             = 12 // zeros come before it, not IPv6's mapping prefix
)

// TCPService returns the service that stands for a TCP port, as in Linux's rdma_cm.
func TCPService(port uint16) ServiceID { return tcpServices | ServiceID(port) }

// IPPrivate returns the private data of a request for a [TCPService]: the
// addresses, which must be of one family, and then up to 56 bytes of data.
func IPPrivate(from netip.AddrPort, to netip.Addr, data []byte) []byte {
	h := ipHeader{IPVersion: 6, SourcePort: from.Port(), Source: from.Addr().As16(), Destination: to.As16()}
	if to.Unmap().Is4() {
		h.IPVersion = 4
		clear(h.Source[:ipv4Offset])
		clear(h.Destination[:ipv4Offset])
	}
	private := make([]byte, ipHeaderSize, ipHeaderSize+len(data))
	h.Encode(private)
	return append(private, data...)
}

// IP returns the addresses and the data of a request that a listener was given.
func (c *Conn) IP() (from, to netip.AddrPort, data []byte, err error) {
	if !c.passive || c.service != TCPService(uint16(c.service)) {
		return from, to, nil, fmt.Errorf("%w: the connection did not arrive for a TCP port", mad.ErrInvalid)
	}
	var h ipHeader
	h.Decode(c.remote.Private)
	source, destination := netip.AddrFrom16(h.Source), netip.AddrFrom16(h.Destination)
	switch {
	case h.Version != 0 || h.IPVersion != 4 && h.IPVersion != 6:
		return from, to, nil, fmt.Errorf("%w: the request's address header has version %#x, for IP version %d", mad.ErrInvalid, h.Version, h.IPVersion)
	case h.IPVersion == 4:
		source, destination = netip.AddrFrom4([4]byte(h.Source[ipv4Offset:])), netip.AddrFrom4([4]byte(h.Destination[ipv4Offset:]))
	}
	return netip.AddrPortFrom(source, h.SourcePort), netip.AddrPortFrom(destination, uint16(c.service)), c.remote.Private[ipHeaderSize:], nil
}
