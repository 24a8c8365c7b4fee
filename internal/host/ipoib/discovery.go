package ipoib

import (
	"net/netip"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// A discovery is an IPv6 neighbour solicitation or advertisement (RFC 4861).
type discovery struct {
	kind             header.ICMPv6Type
	flags            uint8
	from, to, target netip.Addr
	// hardware is the sender's of a solicitation, and the target's of an
	// advertisement. It is zero if it was left out.
	hardware HardwareAddress
}

const (
	flagSolicited = 0x40
	flagOverride  = 0x20

	// The option of an address has two bytes of padding before it: RFC 4391, 9.3.
	optionSize    = 4 + hardwareSize
	discoverySize = 24 // without options
)

func (d *discovery) optionType() uint8 {
	if d.kind == header.ICMPv6NeighborSolicit {
		return 1
	}
	return 2
}

func stackAddress(ip netip.Addr) tcpip.Address { return tcpip.AddrFromSlice(ip.AsSlice()) }

func checksumOf(ip header.IPv6) uint16 {
	return header.ICMPv6Checksum(header.ICMPv6ChecksumParams{Header: ip.Payload(), Src: ip.SourceAddress(), Dst: ip.DestinationAddress()})
}

func (d *discovery) frame() []byte {
	buf := append(appendHeader(nil, typeIPv6), make([]byte, header.IPv6MinimumSize)...)
	buf = append(append(buf, byte(d.kind), 0, 0, 0, d.flags, 0, 0, 0), d.target.AsSlice()...)
	if d.hardware != (HardwareAddress{}) {
		buf = d.hardware.append(append(buf, d.optionType(), optionSize/8, 0, 0))
	}
	ip := header.IPv6(buf[headerSize:])
	ip.Encode(&header.IPv6Fields{
		PayloadLength: uint16(len(ip) - header.IPv6MinimumSize), TransportProtocol: header.ICMPv6ProtocolNumber,
		HopLimit: header.NDPHopLimit, SrcAddr: stackAddress(d.from), DstAddr: stackAddress(d.to),
	})
	header.ICMPv6(ip.Payload()).SetChecksum(checksumOf(ip))
	return buf
}

// isDiscovery reports whether an IPv6 packet is for parseDiscovery rather than the IP stack.
func isDiscovery(packet []byte) bool {
	if len(packet) <= header.IPv6MinimumSize || header.IPv6(packet).TransportProtocol() != header.ICMPv6ProtocolNumber {
		return false
	}
	kind := header.ICMPv6Type(packet[header.IPv6MinimumSize])
	return kind == header.ICMPv6NeighborSolicit || kind == header.ICMPv6NeighborAdvert
}

func parseDiscovery(ip header.IPv6) (discovery, error) {
	if !ip.IsValid(len(ip)) || ip.PayloadLength() < discoverySize || ip.HopLimit() != header.NDPHopLimit {
		return discovery{}, errMalformed
	}
	icmp := header.ICMPv6(ip.Payload())
	d := discovery{
		kind: icmp.Type(), flags: icmp[4], target: netip.AddrFrom16([16]byte(icmp[8:])),
		from: netip.AddrFrom16(ip.SourceAddress().As16()), to: netip.AddrFrom16(ip.DestinationAddress().As16()),
	}
	if icmp.Code() != 0 || icmp.Checksum() != checksumOf(ip) {
		return discovery{}, errMalformed
	}
	for options := icmp[discoverySize:]; len(options) > 0; options = options[8*int(options[1]):] {
		if len(options) < 2 || options[1] == 0 || len(options) < 8*int(options[1]) {
			return discovery{}, errMalformed
		}
		if options[0] == d.optionType() && options[1] == optionSize/8 {
			d.hardware = hardwareOf(options[4:])
		}
	}
	return d, nil
}

// solicitedNode returns the group in which an address is asked for.
func solicitedNode(ip netip.Addr) netip.Addr {
	return netip.AddrFrom16(header.SolicitedNodeAddr(stackAddress(ip)).As16())
}
