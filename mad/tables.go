package mad

import "github.com/ibex-fabric/ibex/ib"

// NoRoute is the entry of a linear forwarding table that drops packets.
const NoRoute = 0xff

// LinearForwardingTable gives the output port of 64 LIDs. The modifier is the
// block: the first LID divided by 64.
//
//wire:attribute 64 AttrLinearForwardingTable
type LinearForwardingTable struct {
	Ports [64]uint8 `wire:"0,512"`
}

// MulticastForwardingTable gives 16 output ports of 32 multicast LIDs. The
// modifier has the block in bits 0 to 8, and which 16 ports in bits 28 to 31.
//
//wire:attribute 64 AttrMulticastForwardingTable
type MulticastForwardingTable struct {
	Masks [32]uint16 `wire:"0,512"`
}

// GUIDInfo is a block of a port's GUIDs. The modifier is the block.
//
//wire:attribute 64 AttrGUIDInfo
type GUIDInfo struct {
	GUIDs [8]ib.GUID `wire:"0,512"`
}

// PKeyTable is a block of a port's partitions. The modifier has the block in
// its low half and, on a switch, the port in its high half.
//
//wire:attribute 64 AttrPKeyTable
type PKeyTable struct {
	PKeys [32]ib.PKey `wire:"0,512"`
}

// SLToVLTable gives the virtual lane of each service level. On a switch the
// modifier has the output port in bits 0 to 7 and the input port in bits 8 to
// 15; in a Set, bit 16 means all output ports and bit 17 all input ports.
//
//wire:attribute 8 AttrSLToVLTable
type SLToVLTable struct {
	VLs [16]uint8 `wire:"0,64"`
}

// VLArbitrationTable is a block of a port's lane weights. The modifier has the
// port in its low half, and in its high half the block: 1 and 2 are the low
// priority table, 3 and 4 the high.
//
//wire:attribute 64 AttrVLArbitrationTable
type VLArbitrationTable struct {
	// Entries have the lane in the high byte and the weight in the low.
	Entries [32]uint16 `wire:"0,512"`
}
