package mad

// RMPPHeader follows the common header in the classes that use the reliable
// multi-packet protocol. A sender hands RMPP a long message by setting Active;
// the [Port] fills in the rest.
//
//wire:struct 12
type RMPPHeader struct {
	Version      uint8    `wire:"0,8"`
	Type         RMPPType `wire:"8,8"`
	ResponseTime uint8    `wire:"16,5"`
	Last         bool     `wire:"21,1"`
	First        bool     `wire:"22,1"`
	Active       bool     `wire:"23,1"`
	Status       uint8    `wire:"24,8"`
	Segment      uint32   `wire:"32,32"`
	// Length is the payload's length in the first and last data segments, and
	// the last segment that the sender may send in an acknowledgement.
	Length uint32 `wire:"64,32"`
}

// An RMPPType is the role of a packet in a transfer.
type RMPPType uint8

// The roles.
const (
	RMPPData RMPPType = 1 + iota
	RMPPAck
	RMPPStop
	RMPPAbort
)

// IsRMPP reports whether d is an RMPP message, or a packet of one.
func (d Datagram) IsRMPP() bool {
	return d.Class().UsesRMPP() && len(d) >= SAHeaderOffset && d[HeaderSize+2]&1 != 0
}
