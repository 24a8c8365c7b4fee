// Package topology is the graph of a fabric: its nodes and cables. It reads and
// writes the text of ibnetdiscover, and generates common shapes.
package topology

import "github.com/ibex-fabric/ibex/ib"

// A Topology is a set of nodes and the cables between them. It may hold
// several subnets.
type Topology struct {
	// Nodes are in the order of the file or the generator.
	Nodes []*Node
}

// A Node is a switch, an adapter or a router.
type Node struct {
	// ID names the node in its file, such as "S-0002c90300000001". It is unique.
	ID          string
	Type        ib.NodeType
	GUID        ib.GUID
	SystemGUID  ib.GUID
	VendorID    uint32
	DeviceID    uint16
	Description string
	// EnhancedPort0 says that a switch's port 0 is a full end port.
	EnhancedPort0 bool
	// Ports is indexed by port number. Ports[0] is a switch's own port, which has
	// its GUID and LID and no cable; on other nodes it is unused.
	Ports []Port
}

// A Port is one port of a node, and the cable in it.
type Port struct {
	// GUID, LID and LMC belong to end ports: those of an adapter or a router, and
	// port 0 of a switch. The LID is as the file gave it, valid or not.
	GUID ib.GUID
	LID  ib.LID
	LMC  uint8
	// Peer is the node at the other end, or nil if there is no cable.
	Peer     *Node
	PeerPort uint8
	// Link is the same at both ends of a cable.
	Link ib.Link
}
