package mad

import "github.com/ibex-fabric/ibex/ib"

// The attributes of subnet management. The first three are common to all classes.
const (
	AttrClassPortInfo            AttrID = 0x0001
	AttrNotice                   AttrID = 0x0002
	AttrInformInfo               AttrID = 0x0003
	AttrNodeDescription          AttrID = 0x0010
	AttrNodeInfo                 AttrID = 0x0011
	AttrSwitchInfo               AttrID = 0x0012
	AttrGUIDInfo                 AttrID = 0x0014
	AttrPortInfo                 AttrID = 0x0015
	AttrPKeyTable                AttrID = 0x0016
	AttrSLToVLTable              AttrID = 0x0017
	AttrVLArbitrationTable       AttrID = 0x0018
	AttrLinearForwardingTable    AttrID = 0x0019
	AttrMulticastForwardingTable AttrID = 0x001b
	AttrSMInfo                   AttrID = 0x0020
	AttrLEDInfo                  AttrID = 0x0031
	AttrPortInfoExtended         AttrID = 0x0033
	AttrMellanoxPortInfo         AttrID = 0xff90
)

// NodeDescription is a node's name for people. It is free text from that node:
// escape it wherever it is shown.
//
//wire:attribute 64 AttrNodeDescription
type NodeDescription struct {
	Description string `wire:"0,512"`
}

// NodeInfo identifies a node, and the port by which the request reached it.
//
//wire:attribute 40 AttrNodeInfo
type NodeInfo struct {
	BaseVersion  uint8       `wire:"0,8"`
	ClassVersion uint8       `wire:"8,8"`
	Type         ib.NodeType `wire:"16,8"`
	NumPorts     uint8       `wire:"24,8"`
	SystemGUID   ib.GUID     `wire:"32,64"`
	NodeGUID     ib.GUID     `wire:"96,64"`
	PortGUID     ib.GUID     `wire:"160,64"`
	PartitionCap uint16      `wire:"224,16"`
	DeviceID     uint16      `wire:"240,16"`
	Revision     uint32      `wire:"256,32"`
	LocalPort    uint8       `wire:"288,8"`
	VendorID     uint32      `wire:"296,24"`
}

// SwitchInfo holds the sizes of a switch's tables, and its settings.
//
//wire:attribute 20 AttrSwitchInfo
type SwitchInfo struct {
	LinearCap                      uint16 `wire:"0,16"`
	RandomCap                      uint16 `wire:"16,16"`
	MulticastCap                   uint16 `wire:"32,16"`
	LinearTop                      ib.LID `wire:"48,16"`
	DefaultPort                    uint8  `wire:"64,8"`
	DefaultMulticastPrimaryPort    uint8  `wire:"72,8"`
	DefaultMulticastNotPrimaryPort uint8  `wire:"80,8"`
	LifeTime                       uint8  `wire:"88,5"`
	// PortStateChange is set when a link comes or goes. Writing true clears it.
	PortStateChange         bool   `wire:"93,1"`
	OptimizedSLToVL         uint8  `wire:"94,2"`
	LIDsPerPort             uint16 `wire:"96,16"`
	PartitionEnforcementCap uint16 `wire:"112,16"`
	CanEnforceInbound       bool   `wire:"128,1"`
	CanEnforceOutbound      bool   `wire:"129,1"`
	CanFilterRawInbound     bool   `wire:"130,1"`
	CanFilterRawOutbound    bool   `wire:"131,1"`
	EnhancedPort0           bool   `wire:"132,1"`
	MulticastTop            ib.LID `wire:"144,16"`
}

// LEDInfo is a node's beacon.
//
//wire:attribute 4 AttrLEDInfo
type LEDInfo struct {
	On bool `wire:"0,1"`
}

// SMInfo describes a subnet manager. The manager answers it, not the firmware.
//
//wire:attribute 21 AttrSMInfo
type SMInfo struct {
	GUID     ib.GUID `wire:"0,64"`
	Key      uint64  `wire:"64,64"`
	ActCount uint32  `wire:"128,32"`
	Priority uint8   `wire:"160,4"`
	State    SMState `wire:"164,4"`
}

// An SMState is a manager's part in its subnet.
type SMState uint8

// The states of a manager.
const (
	SMNotActive SMState = iota
	SMDiscovering
	SMStandby
	SMMaster
)

func (s SMState) String() string {
	if s > SMMaster {
		return "unknown"
	}
	return [...]string{"not active", "discovering", "standby", "master"}[s]
}

// ClassPortInfo tells what the agent of a class can do, and where its requests
// and traps should go.
//
//wire:attribute 72 AttrClassPortInfo
type ClassPortInfo struct {
	BaseVersion          uint8   `wire:"0,8"`
	ClassVersion         uint8   `wire:"8,8"`
	Capabilities         uint16  `wire:"16,16"`
	Capabilities2        uint32  `wire:"32,27"`
	ResponseTime         uint8   `wire:"59,5"`
	RedirectGID          ib.GID  `wire:"64,128"`
	RedirectTrafficClass uint8   `wire:"192,8"`
	RedirectSL           uint8   `wire:"200,4"`
	RedirectFlowLabel    uint32  `wire:"204,20"`
	RedirectLID          ib.LID  `wire:"224,16"`
	RedirectPKey         ib.PKey `wire:"240,16"`
	RedirectQP           ib.QPN  `wire:"264,24"`
	RedirectQKey         ib.QKey `wire:"288,32"`
	TrapGID              ib.GID  `wire:"320,128"`
	TrapTrafficClass     uint8   `wire:"448,8"`
	TrapSL               uint8   `wire:"456,4"`
	TrapFlowLabel        uint32  `wire:"460,20"`
	TrapLID              ib.LID  `wire:"480,16"`
	TrapPKey             ib.PKey `wire:"496,16"`
	TrapHopLimit         uint8   `wire:"512,8"`
	TrapQP               ib.QPN  `wire:"520,24"`
	TrapQKey             ib.QKey `wire:"544,32"`
}
