// Package packet is the headers of InfiniBand's packets, as views of bytes,
// and the steps of a directed route.
package packet

import (
	"encoding/binary"

	"github.com/ibex-fabric/ibex/ib"
)

// The sizes of the headers.
const (
	lrhSize  = 8
	grhSize  = 40
	bthSize  = 12
	dethSize = 8
)

const (
	managementVL = 15
	nextIsBTH    = 2 // values of the LRH's next header
	nextIsGRH    = 3
	grhNextIsBTH = 0x1b
	opUDSend     = 0x64
)

// A Packet runs from the local route header to the end of the padded payload.
// It has no checksums, as nothing on an emulated link needs them, though its
// length fields count them. Only [UD.Append] makes one, so it is always whole.
type Packet []byte

// IsManagement reports whether p is on VL15, the lane of subnet management.
func (p Packet) IsManagement() bool { return p[0]>>4 == managementVL }

// DLID returns the destination.
func (p Packet) DLID() ib.LID { return ib.LID(binary.BigEndian.Uint16(p[2:])) }

// SLID returns the source.
func (p Packet) SLID() ib.LID { return ib.LID(binary.BigEndian.Uint16(p[6:])) }

// SetLIDs sets the source and the destination.
func (p Packet) SetLIDs(source, destination ib.LID) {
	binary.BigEndian.PutUint16(p[2:], uint16(destination))
	binary.BigEndian.PutUint16(p[6:], uint16(source))
}

func (p Packet) isGlobal() bool { return p[1]&3 == nextIsGRH }

// transport returns the packet from its base transport header on.
func (p Packet) transport() []byte {
	if p.isGlobal() {
		return p[lrhSize+grhSize:]
	}
	return p[lrhSize:]
}

// PKey returns the partition key.
func (p Packet) PKey() ib.PKey { return ib.PKey(binary.BigEndian.Uint16(p.transport()[2:])) }

// Payload returns what the packet carries, without padding.
func (p Packet) Payload() []byte {
	t := p.transport()
	return t[bthSize+dethSize : len(t)-int(t[1]>>4&3)]
}

// UD is the headers of an unreliable datagram. One to [ib.QP0] travels on VL15.
type UD struct {
	DLID, SLID   ib.LID
	SL           uint8
	PKey         ib.PKey
	ToQP, FromQP ib.QPN
	QKey         ib.QKey
	PSN          uint32

	// Global adds a global route header, made of the rest.
	Global       bool
	SGID, DGID   ib.GID
	TrafficClass uint8
	FlowLabel    uint32
	HopLimit     uint8
}

// Append builds the packet in buf, which must be empty.
func (h *UD) Append(buf, payload []byte) Packet {
	const icrcSize, low24 = 4, 1<<24 - 1
	be := binary.BigEndian
	pad := -len(payload) & 3
	afterGRH := bthSize + dethSize + len(payload) + pad + icrcSize
	total, next, vl := lrhSize+afterGRH, byte(nextIsBTH), byte(0)
	if h.Global {
		total, next = total+grhSize, nextIsGRH
	}
	if h.ToQP == ib.QP0 && h.FromQP == ib.QP0 {
		vl = managementVL
	}

	buf = append(buf, vl<<4, h.SL<<4|next)
	buf = be.AppendUint16(buf, uint16(h.DLID))
	buf = be.AppendUint16(buf, uint16(total/4))
	buf = be.AppendUint16(buf, uint16(h.SLID))
	if h.Global {
		buf = be.AppendUint32(buf, 6<<28|uint32(h.TrafficClass)<<20|h.FlowLabel&0xfffff)
		buf = be.AppendUint16(buf, uint16(afterGRH))
		buf = append(buf, grhNextIsBTH, h.HopLimit)
		buf = append(append(buf, h.SGID[:]...), h.DGID[:]...)
	}
	buf = append(buf, opUDSend, byte(pad)<<4)
	buf = be.AppendUint16(buf, uint16(h.PKey))
	buf = be.AppendUint32(buf, uint32(h.ToQP)&low24)
	buf = be.AppendUint32(buf, h.PSN&low24)
	buf = be.AppendUint32(buf, uint32(h.QKey))
	buf = be.AppendUint32(buf, uint32(h.FromQP)&low24)
	return append(append(buf, payload...), "\x00\x00\x00"[:pad]...)
}

// UD returns the packet's headers.
func (p Packet) UD() UD {
	be, t := binary.BigEndian, p.transport()
	h := UD{
		DLID: p.DLID(), SLID: p.SLID(), SL: p[1] >> 4, PKey: p.PKey(), Global: p.isGlobal(),
		ToQP: ib.QPN(be.Uint32(t[4:]) << 8 >> 8), PSN: be.Uint32(t[8:]) << 8 >> 8,
		QKey: ib.QKey(be.Uint32(t[12:])), FromQP: ib.QPN(be.Uint32(t[16:]) << 8 >> 8),
	}
	if h.Global {
		g := p[lrhSize:]
		h.TrafficClass, h.FlowLabel, h.HopLimit = uint8(be.Uint32(g)>>20), be.Uint32(g)&0xfffff, g[7]
		h.SGID, h.DGID = ib.GID(g[8:]), ib.GID(g[24:])
	}
	return h
}
