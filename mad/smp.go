package mad

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/ibex-fabric/ibex/ib"
)

// MaxHops is the length of the longest directed route.
const MaxHops = 63

const returningBit = 0x8000

// An SMP is a view of a subnet management packet: a [Datagram] of [Size] bytes
// in either subnet class. All but MKey and Data belong to directed routes.
type SMP []byte

// MKey returns the management key.
func (s SMP) MKey() uint64 { return binary.BigEndian.Uint64(s[24:]) }

// SetMKey sets the management key.
func (s SMP) SetMKey(key uint64) { binary.BigEndian.PutUint64(s[24:], key) }

// Data returns the 64 bytes of the attribute.
func (s SMP) Data() []byte { return s[64:128:128] }

// Returning reports whether s is on its way back along the return path.
func (s SMP) Returning() bool { return binary.BigEndian.Uint16(s[4:])&returningBit != 0 }

// HopPointer returns the index of the current hop.
func (s SMP) HopPointer() uint8 { return s[6] }

// SetHopPointer sets the index of the current hop.
func (s SMP) SetHopPointer(hop uint8) { s[6] = hop }

// HopCount returns the length of the directed part of the route.
func (s SMP) HopCount() uint8 { return s[7] }

// DrSLID returns the sender's LID if the route begins with a part routed by
// LID, else the permissive LID.
func (s SMP) DrSLID() ib.LID { return ib.LID(binary.BigEndian.Uint16(s[32:])) }

// DrDLID returns the target's LID if the route ends with a part routed by LID,
// else the permissive LID.
func (s SMP) DrDLID() ib.LID { return ib.LID(binary.BigEndian.Uint16(s[34:])) }

// InitialPath returns the port by which each hop leaves, from index 1.
func (s SMP) InitialPath() []uint8 { return s[128:192:192] }

// ReturnPath returns the port by which each hop arrived, from index 1.
func (s SMP) ReturnPath() []uint8 { return s[192:256:256] }

// A Route is the way to a node's subnet management agent. With a LID alone,
// the switches' tables find the way. With a Path alone the route is directed,
// and works before any manager has run. With both, the path starts at the
// switch that has the LID. The zero Route leads to the local node.
type Route struct {
	LID ib.LID
	// Path lists the port by which to leave each node: at most [MaxHops].
	Path []uint8
}

// String follows infiniband-diags: "LID 7", "0,1,5" or "LID 7 then 0,5".
func (r Route) String() string {
	var b strings.Builder
	if r.LID != 0 {
		fmt.Fprintf(&b, "LID %v", r.LID)
		if len(r.Path) == 0 {
			return b.String()
		}
		b.WriteString(" then ")
	}
	b.WriteByte('0')
	for _, port := range r.Path {
		fmt.Fprintf(&b, ",%d", port)
	}
	return b.String()
}

// Init makes s a request along r with an empty attribute, and returns the
// address to send it to. from is the sender's own LID, which only a route with
// both a LID and a path needs. It panics if the path is too long.
func (s SMP) Init(r Route, from ib.LID, method Method, id AttrID, modifier uint32) Address {
	if r.LID != 0 && len(r.Path) == 0 {
		Datagram(s).Init(ClassSubnet, method, id, modifier)
		return Address{LID: r.LID}
	}
	to := r.LID
	if to == 0 {
		to, from = ib.PermissiveLID, ib.PermissiveLID
	}
	Datagram(s).Init(ClassSubnetDirected, method, id, modifier)
	s[7] = uint8(copy(s.InitialPath()[1:1+len(r.Path)], r.Path))
	binary.BigEndian.PutUint16(s[32:], uint16(from))
	binary.BigEndian.PutUint16(s[34:], uint16(ib.PermissiveLID))
	return Address{LID: to}
}
