// Package routing turns the graph of a subnet into unicast forwarding tables,
// and checks such tables. It does no I/O.
package routing

import "github.com/ibex-fabric/ibex/ib"

// A Graph is the switches of one subnet, with the end ports cabled to them.
type Graph struct {
	Switches []Switch
}

// A Switch is a vertex of the graph.
type Switch struct {
	GUID ib.GUID
	// Ports is indexed by port number. Ports[0] is the end port of the switch itself.
	Ports []Port
}

// A Port says what lies behind a port of a switch. The zero Port has nothing.
type Port struct {
	Kind PortKind
	// Peer and PeerPort are the other end of a Trunk; Peer indexes Graph.Switches.
	PeerPort uint8
	Peer     int32
	// LID and LMC are the addresses of a Host or a Service.
	LID  ib.LID
	LMC  uint8
	Rate ib.Rate
}

// A PortKind is what lies behind a port.
type PortKind uint8

// The kinds of port.
const (
	Unused  PortKind = iota
	Trunk            // a switch, perhaps the same one
	Host             // an adapter or a router, whose traffic is to be balanced
	Service          // the switch itself or its aggregation node, which need only be reached
)

// Tables are indexed by switch, then by LID, and give the output port or
// mad.NoRoute. All have the same length: whole blocks of 64, up to the top LID.
type Tables [][]uint8
