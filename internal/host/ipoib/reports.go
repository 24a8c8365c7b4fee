package ipoib

import (
	"net/netip"

	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// groupQuery returns a general query of IGMPv3, to be answered within 100 ms. Linux
// drops its reports while there is no carrier, and repeats only those of MLD unasked.
func groupQuery() []byte {
	ip := make(header.IPv4, header.IPv4MinimumSize+header.IGMPv3QueryMinimumSize)
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip)), TTL: header.IGMPTTL, Protocol: uint8(header.IGMPProtocolNumber),
		SrcAddr: header.IPv4Any, DstAddr: header.IPv4AllSystems,
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	query := header.IGMP(ip.Payload())
	query.SetType(header.IGMPMembershipQuery)
	query.SetMaxRespTime(1)
	query.SetChecksum(header.IGMPCalculateChecksum(query))
	return ip
}

// readReport calls note with each group that an outgoing IP packet joins or
// leaves, if it is a report of IGMP or MLD. A TUN device tells of groups in no other way.
func readReport(packet []byte, note func(group netip.Addr, listens bool)) {
	kind, _ := ipOf(packet)
	switch {
	case kind == typeIPv4 && header.IPv4(packet).TransportProtocol() == header.IGMPProtocolNumber:
		message := packet[min(len(packet), int(header.IPv4(packet).HeaderLength())):]
		if len(message) < 8 {
			return
		}
		switch t := header.IGMPType(message[0]); t {
		case header.IGMPv1MembershipReport, header.IGMPv2MembershipReport, header.IGMPLeaveGroup:
			note(netip.AddrFrom4([4]byte(message[4:])), t != header.IGMPLeaveGroup)
		case header.IGMPv3MembershipReport:
			readRecords(message[8:], 4, note)
		}
	case kind == typeIPv6 && len(packet) > 42 && packet[6] == 0 && packet[40] == byte(header.ICMPv6ProtocolNumber):
		// MLD always comes after hop-by-hop options.
		message := packet[min(len(packet), 48+8*int(packet[41])):]
		if len(message) < 24 {
			return
		}
		switch t := header.ICMPv6Type(message[0]); t {
		case header.ICMPv6MulticastListenerReport, header.ICMPv6MulticastListenerDone:
			note(netip.AddrFrom16([16]byte(message[8:])), t != header.ICMPv6MulticastListenerDone)
		case header.ICMPv6MulticastListenerV2Report:
			readRecords(message[8:], 16, note)
		}
	}
}

// readRecords reads those of IGMPv3 and MLDv2, which differ only in the size of
// an address. Sources are the IP stack's to filter: wanting any is a join.
func readRecords(records []byte, size int, note func(netip.Addr, bool)) {
	const isInclude, toInclude, blockSources = 1, 3, 6
	for len(records) >= 4+size {
		kind, sources := records[0], int(be.Uint16(records[2:]))
		if group, _ := netip.AddrFromSlice(records[4:][:size]); kind != blockSources {
			note(group, sources > 0 || kind != isInclude && kind != toInclude)
		}
		records = records[min(len(records), 4+size*(1+sources)+4*int(records[1])):]
	}
}
