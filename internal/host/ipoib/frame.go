package ipoib

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/ibex-fabric/ibex/ib"
)

// An etherType says what follows the header of a frame.
type etherType uint16

const (
	typeIPv4 etherType = 0x0800
	typeARP  etherType = 0x0806
	typeIPv6 etherType = 0x86dd

	// headerSize is that of the type, and of two bytes that are reserved.
	headerSize = 4
)

var (
	be           = binary.BigEndian
	errMalformed = errors.New("malformed frame")
)

func appendHeader(buf []byte, t etherType) []byte {
	return append(be.AppendUint16(buf, uint16(t)), 0, 0)
}

func splitFrame(frame []byte) (t etherType, payload []byte, err error) {
	if len(frame) < headerSize {
		return 0, nil, errMalformed
	}
	return etherType(be.Uint16(frame)), frame[headerSize:], nil
}

// ipOf returns the type and the destination of an IP packet, or no type if it is none.
func ipOf(packet []byte) (etherType, netip.Addr) {
	switch {
	case len(packet) >= 20 && packet[0]>>4 == 4:
		return typeIPv4, netip.AddrFrom4([4]byte(packet[16:]))
	case len(packet) >= 40 && packet[0]>>4 == 6:
		return typeIPv6, netip.AddrFrom16([16]byte(packet[24:]))
	}
	return 0, netip.Addr{}
}

// A HardwareAddress is the link-layer address of an interface.
type HardwareAddress struct {
	// Flags offer connected mode, which ibex neither offers nor takes up.
	Flags uint8
	QP    ib.QPN
	GID   ib.GID
}

const hardwareSize = 20

func (a HardwareAddress) append(buf []byte) []byte {
	return append(be.AppendUint32(buf, uint32(a.Flags)<<24|uint32(a.QP)), a.GID[:]...)
}

func hardwareOf(b []byte) HardwareAddress {
	return HardwareAddress{Flags: b[0], QP: ib.QPN(be.Uint32(b) & 0xffffff), GID: ib.GID(b[4:])}
}

// String is as "ip link" shows it.
func (a HardwareAddress) String() string { return net.HardwareAddr(a.append(nil)).String() }

// An arp is an ARP packet for IPv4 over InfiniBand.
type arp struct {
	operation          uint16
	sender, target     HardwareAddress
	senderIP, targetIP netip.Addr
}

const (
	arpRequest = 1
	arpReply   = 2

	// arpPrelude has the hardware type 32, the protocol, and the sizes of their addresses.
	arpPrelude = "\x00\x20\x08\x00\x14\x04"
	arpSize    = len(arpPrelude) + 2 + 2*(hardwareSize+4)
)

func (a *arp) frame() []byte {
	buf := appendHeader(make([]byte, 0, headerSize+arpSize), typeARP)
	buf = be.AppendUint16(append(buf, arpPrelude...), a.operation)
	buf = append(a.sender.append(buf), a.senderIP.AsSlice()...)
	return append(a.target.append(buf), a.targetIP.AsSlice()...)
}

func parseARP(b []byte) (arp, error) {
	if len(b) < arpSize || string(b[:len(arpPrelude)]) != arpPrelude {
		return arp{}, errMalformed
	}
	return arp{
		operation: be.Uint16(b[6:]),
		sender:    hardwareOf(b[8:]), senderIP: netip.AddrFrom4([4]byte(b[28:])),
		target: hardwareOf(b[32:]), targetIP: netip.AddrFrom4([4]byte(b[52:])),
	}, nil
}

var (
	limitedBroadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})
	allHosts         = netip.AddrFrom4([4]byte{224, 0, 0, 1})
	allNodes         = netip.IPv6LinkLocalAllNodes()
)

// groupOf maps a multicast address, or the limited broadcast, to its group in a
// partition, as section 4 of RFC 4391 has it. The scope is always the subnet.
func groupOf(ip netip.Addr, pkey ib.PKey) ib.GID {
	gid, bytes := ib.GID{0xff, 0x12, 0x60, 0x1b}, ip.As16()
	be.PutUint16(gid[4:], uint16(pkey.Full()))
	if ip.Is6() {
		copy(gid[6:], bytes[6:])
		return gid
	}
	gid[2] = 0x40
	copy(gid[12:], bytes[12:])
	if ip != limitedBroadcast {
		gid[12] &= 0x0f
	}
	return gid
}

// nameOf is the name of a port's interface for a partition, as Linux gives it.
func nameOf(index int, pkey ib.PKey) string {
	if pkey.Full() == ib.DefaultPKey {
		return fmt.Sprintf("ib%d", index)
	}
	return fmt.Sprintf("ib%d.%04x", index, uint16(pkey.Full()))
}
