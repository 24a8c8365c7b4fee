package mad

// SAHeaderOffset is where the [SAHeader] begins: after the RMPP header.
const SAHeaderOffset = HeaderSize + 12

// SAHeader precedes the records in a datagram of subnet administration.
//
//wire:struct 20
type SAHeader struct {
	SMKey uint64 `wire:"0,64"`
	// AttributeOffset is the distance between records, in units of 8 bytes.
	AttributeOffset uint16     `wire:"64,16"`
	Components      Components `wire:"96,64"`
}

// Components say which fields of a record count in a query. Each record type
// has a constant for each field, such as [PathRecordDLID].
type Components uint64

// A Selector says how to read the MTU, rate or lifetime beside it.
type Selector uint8

// The selectors.
const (
	SelectGreater Selector = iota
	SelectLess
	SelectExactly
	SelectBest // the largest MTU or rate, the shortest lifetime
)

// The attributes of subnet administration.
const (
	AttrNodeRecord                     AttrID = 0x0011
	AttrPortInfoRecord                 AttrID = 0x0012
	AttrSLToVLTableRecord              AttrID = 0x0013
	AttrSwitchInfoRecord               AttrID = 0x0014
	AttrLinearForwardingTableRecord    AttrID = 0x0015
	AttrMulticastForwardingTableRecord AttrID = 0x0017
	AttrSMInfoRecord                   AttrID = 0x0018
	AttrLinkRecord                     AttrID = 0x0020
	AttrGUIDInfoRecord                 AttrID = 0x0030
	AttrServiceRecord                  AttrID = 0x0031
	AttrPKeyTableRecord                AttrID = 0x0033
	AttrPathRecord                     AttrID = 0x0035
	AttrVLArbitrationTableRecord       AttrID = 0x0036
	AttrMCMemberRecord                 AttrID = 0x0038
	AttrInformInfoRecord               AttrID = 0x00f3
)
