package packet

import "iter"

// AckEvery is how often a long message asks for an acknowledgement: at the PSNs that it divides.
const AckEvery = 8

// MaxBundle is the most packets that a [Bundle] has.
const MaxBundle = 256

// A Bundle is two or more consecutive packets of one message, which need not be built
// unless something must look at each.
type Bundle struct {
	// Headers is the packet that would carry the whole payload if no MTU were in the way, without
	// that payload. It has the first PSN, and asks for an acknowledgement if any packet does.
	Headers Packet
	Payload []byte
	MTU     int
}

// Len returns how many packets b stands for.
func (b *Bundle) Len() int { return (len(b.Payload)-1)/b.MTU + 1 }

// Size returns the sum of the packets' lengths.
func (b *Bundle) Size() int {
	transport := b.Headers.transport()
	service, op := splitOpcode(transport[0])
	routing := len(b.Headers) - len(transport)
	first := headerSize(service, op.Segment(op.IsFirst(), false))
	last := headerSize(service, op.Segment(false, op.IsLast()))
	return b.Len()*routing + first + (b.Len()-2)*bthSize + last + (len(b.Payload)+3)&^3
}

// Packets builds each packet in turn, in one buffer, which may grow.
func (b *Bundle) Packets(buf *[]byte) iter.Seq[Packet] {
	return func(yield func(Packet) bool) {
		route, whole := b.Headers.Route(), b.Headers.Header()
		for i, count := 0, b.Len(); i < count; i++ {
			h := whole
			h.Op = whole.Op.Segment(whole.Op.IsFirst() && i == 0, whole.Op.IsLast() && i == count-1)
			h.PSN += uint32(i)
			h.Solicited = whole.Solicited && h.Op.IsLast()
			h.AckRequest = whole.AckRequest && (h.Op.IsLast() || h.PSN%AckEvery == 0)
			rest := b.Payload[i*b.MTU:]
			*buf = h.Append((*buf)[:0], &route, rest[:min(len(rest), b.MTU)])
			if !yield(*buf) {
				return
			}
		}
	}
}
