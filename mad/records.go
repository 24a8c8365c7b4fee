package mad

import "github.com/ibex-fabric/ibex/ib"

// NodeRecord describes one end port of a node.
//
//wire:record 108 AttrNodeRecord
type NodeRecord struct {
	LID         ib.LID   `wire:"0,16"`
	Info        NodeInfo `wire:"32,320"`
	Description string   `wire:"352,512"`
}

// PortInfoRecord is the PortInfo of any port, as the manager last read it.
//
//wire:record 68 AttrPortInfoRecord
type PortInfoRecord struct {
	EndPortLID ib.LID   `wire:"0,16"`
	Port       uint8    `wire:"16,8"`
	Options    uint8    `wire:"24,8"`
	Info       PortInfo `wire:"32,512"`
}

// LinkRecord is one direction of a cable.
//
//wire:record 8 AttrLinkRecord
type LinkRecord struct {
	FromLID  ib.LID `wire:"0,16"`
	FromPort uint8  `wire:"16,8"`
	ToPort   uint8  `wire:"24,8"`
	ToLID    ib.LID `wire:"32,16"`
}

// PathRecord says how one port can reach another.
//
//wire:record 64 AttrPathRecord
type PathRecord struct {
	ServiceID        uint64      `wire:"0,64,parts=2"`
	DGID             ib.GID      `wire:"64,128"`
	SGID             ib.GID      `wire:"192,128"`
	DLID             ib.LID      `wire:"320,16"`
	SLID             ib.LID      `wire:"336,16"`
	RawTraffic       bool        `wire:"352,1"`
	FlowLabel        uint32      `wire:"356,20"`
	HopLimit         uint8       `wire:"376,8"`
	TrafficClass     uint8       `wire:"384,8"`
	Reversible       bool        `wire:"392,1"`
	NumPaths         uint8       `wire:"393,7"`
	PKey             ib.PKey     `wire:"400,16"`
	QoSClass         uint16      `wire:"416,12"`
	SL               uint8       `wire:"428,4"`
	MTUSelector      Selector    `wire:"432,2"`
	MTU              ib.MTU      `wire:"434,6"`
	RateSelector     Selector    `wire:"440,2"`
	Rate             ib.RateCode `wire:"442,6"`
	LifeTimeSelector Selector    `wire:"448,2"`
	LifeTime         uint8       `wire:"450,6"`
	Preference       uint8       `wire:"456,8"`
}

// MCMemberRecord is a multicast group, or a port's membership of one.
//
//wire:record 52 AttrMCMemberRecord
type MCMemberRecord struct {
	MGID             ib.GID      `wire:"0,128"`
	PortGID          ib.GID      `wire:"128,128"`
	QKey             ib.QKey     `wire:"256,32"`
	MLID             ib.LID      `wire:"288,16"`
	MTUSelector      Selector    `wire:"304,2"`
	MTU              ib.MTU      `wire:"306,6"`
	TrafficClass     uint8       `wire:"312,8"`
	PKey             ib.PKey     `wire:"320,16"`
	RateSelector     Selector    `wire:"336,2"`
	Rate             ib.RateCode `wire:"338,6"`
	LifeTimeSelector Selector    `wire:"344,2"`
	LifeTime         uint8       `wire:"346,6"`
	SL               uint8       `wire:"352,4"`
	FlowLabel        uint32      `wire:"356,20"`
	HopLimit         uint8       `wire:"376,8"`
	Scope            uint8       `wire:"384,4"`
	JoinState        uint8       `wire:"388,4"`
	ProxyJoin        bool        `wire:"392,1"`
}

// ServiceRecord advertises a service. Each element of its data is a component
// of its own.
//
//wire:record 176 AttrServiceRecord
type ServiceRecord struct {
	ID   uint64  `wire:"0,64"`
	GID  ib.GID  `wire:"64,128"`
	PKey ib.PKey `wire:"192,16"`
	// Lease is in seconds; all ones never ends.
	Lease  uint32    `wire:"224,32"`
	Key    [16]uint8 `wire:"256,128"`
	Name   string    `wire:"384,512"`
	Data8  [16]uint8 `wire:"896,128,parts=16"`
	Data16 [8]uint16 `wire:"1024,128,parts=8"`
	Data32 [4]uint32 `wire:"1152,128,parts=4"`
	Data64 [2]uint64 `wire:"1280,128,parts=2"`
}

// InformInfoRecord is a subscription.
//
//wire:record 64 AttrInformInfoRecord
type InformInfoRecord struct {
	SubscriberGID ib.GID     `wire:"0,128"`
	Enum          uint16     `wire:"128,16"`
	Info          InformInfo `wire:"192,288"`
}

// SMInfoRecord is the SMInfo of a manager in the subnet.
//
//wire:record 32 AttrSMInfoRecord
type SMInfoRecord struct {
	LID  ib.LID `wire:"0,16"`
	Info SMInfo `wire:"32,168"`
}

// SwitchInfoRecord is the SwitchInfo of a switch.
//
//wire:record 24 AttrSwitchInfoRecord
type SwitchInfoRecord struct {
	LID  ib.LID     `wire:"0,16"`
	Info SwitchInfo `wire:"32,160,nomask"`
}

// LinearForwardingTableRecord is a block of a switch's unicast routes.
//
//wire:record 72 AttrLinearForwardingTableRecord
type LinearForwardingTableRecord struct {
	LID   ib.LID                `wire:"0,16"`
	Block uint16                `wire:"16,16"`
	Table LinearForwardingTable `wire:"64,512,nomask"`
}

// MulticastForwardingTableRecord is a block of a switch's multicast routes.
//
//wire:record 72 AttrMulticastForwardingTableRecord
type MulticastForwardingTableRecord struct {
	LID      ib.LID                   `wire:"0,16"`
	Position uint8                    `wire:"16,4"`
	Block    uint16                   `wire:"23,9"`
	Table    MulticastForwardingTable `wire:"64,512,nomask"`
}

// GUIDInfoRecord is a block of a port's GUIDs, each a component of its own.
//
//wire:record 72 AttrGUIDInfoRecord
type GUIDInfoRecord struct {
	LID   ib.LID     `wire:"0,16"`
	Block uint8      `wire:"16,8"`
	GUIDs [8]ib.GUID `wire:"64,512,skip=1,parts=8"`
}

// PKeyTableRecord is a block of a port's partitions.
//
//wire:record 72 AttrPKeyTableRecord
type PKeyTableRecord struct {
	LID   ib.LID    `wire:"0,16"`
	Block uint16    `wire:"16,16"`
	Port  uint8     `wire:"32,8"`
	Table PKeyTable `wire:"64,512,nomask"`
}

// SLToVLTableRecord maps service levels to lanes between two ports of a node.
//
//wire:record 16 AttrSLToVLTableRecord
type SLToVLTableRecord struct {
	LID     ib.LID      `wire:"0,16"`
	InPort  uint8       `wire:"16,8"`
	OutPort uint8       `wire:"24,8"`
	Table   SLToVLTable `wire:"64,64,nomask"`
}

// VLArbitrationTableRecord is a block of a port's lane weights.
//
//wire:record 72 AttrVLArbitrationTableRecord
type VLArbitrationTableRecord struct {
	LID   ib.LID             `wire:"0,16"`
	Port  uint8              `wire:"16,8"`
	Block uint8              `wire:"24,8"`
	Table VLArbitrationTable `wire:"64,512,nomask"`
}
