package sa

import (
	"slices"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/sm/subnet"
	"github.com/ibex-fabric/ibex/mad"
)

const dataOffset = mad.SAHeaderOffset + 20

// A table is a kind of record that can be asked for.
type table struct {
	size int
	// find adds the records that match. It returns StatusOK if there are none.
	find func(*query) mad.Status
}

var tables = map[mad.AttrID]table{
	mad.AttrClassPortInfo:  {new(mad.ClassPortInfo).WireSize(), findClassPortInfo},
	mad.AttrNodeRecord:     {new(mad.NodeRecord).WireSize(), findNodes},
	mad.AttrPortInfoRecord: {new(mad.PortInfoRecord).WireSize(), findPorts},
	mad.AttrLinkRecord:     {new(mad.LinkRecord).WireSize(), findLinks},
	mad.AttrPathRecord:     {new(mad.PathRecord).WireSize(), findPaths},
}

// A query is one request, and its reply as it grows.
type query struct {
	net     *subnet.Subnet
	request mad.Datagram
	mask    mad.Components
	trusted bool

	reply  mad.Datagram
	stride int // bytes from one record to the next
	count  int
	limit  int // the count at which the search may stop
}

func (q *query) has(components mad.Components) bool { return q.mask&components == components }

func (q *query) isGet() bool { return q.request.Method() == mad.MethodGet }

func (q *query) full() bool { return q.count >= q.limit }

// add returns the place for one more record.
func (q *query) add() []byte {
	q.count++
	at := len(q.reply)
	if cap(q.reply)-at < q.stride {
		q.reply = slices.Grow(q.reply, max(at, q.stride))
	}
	q.reply = q.reply[:at+q.stride]
	clear(q.reply[at:])
	return q.reply[at:]
}

// answer returns the reply to a request of [mad.Size] bytes, or nil if it gets
// none. The reply is good until the next call.
func (q *query) answer(cfg Config, net *subnet.Subnet, request mad.Datagram) mad.Datagram {
	var header mad.SAHeader
	header.Decode(request[mad.SAHeaderOffset:])
	if header.SMKey != 0 && header.SMKey != cfg.Key {
		return nil
	}
	*q = query{
		net: net, request: request, mask: header.Components, trusted: header.SMKey != 0,
		reply: append(q.reply[:0], request[:dataOffset]...),
	}
	status := q.search(cfg.RMPP)

	var rmpp mad.RMPPHeader
	if status != mad.StatusOK {
		q.reply = append(q.reply[:0], request...)
	} else if q.isGet() {
		q.reply = append(q.reply, make([]byte, mad.Size-len(q.reply))...)
	} else if rmpp = (mad.RMPPHeader{Version: 1, Type: mad.RMPPData, Active: true}); !cfg.RMPP {
		rmpp.First, rmpp.Last, rmpp.Segment, rmpp.Length = true, true, 1, uint32(len(q.reply)-mad.SAHeaderOffset)
	}
	rmpp.Encode(q.reply[mad.HeaderSize:])
	header = mad.SAHeader{Components: q.mask} // the key is never sent back
	if status == mad.StatusOK && q.count > 0 {
		header.AttributeOffset = uint16(q.stride / 8)
	}
	header.Encode(q.reply[mad.SAHeaderOffset:])
	q.reply.Answer(status)
	return q.reply
}

func (q *query) search(rmpp bool) mad.Status {
	t, known := tables[q.request.AttrID()]
	isTable := q.request.Method() == mad.MethodGetTable && q.request.AttrID() != mad.AttrClassPortInfo
	switch {
	case q.request.BaseVersion() != 1 || q.request.ClassVersion() != mad.ClassSA.Version():
		return mad.StatusBadVersion
	case !known || !q.isGet() && !isTable:
		return mad.StatusUnsupportedAttribute
	case q.net == nil:
		return mad.StatusBusy
	}
	q.stride = (t.size + 7) &^ 7
	switch {
	case q.isGet():
		q.limit = 2
	case rmpp:
		q.limit = MaxReplySize/q.stride + 1
	default:
		q.limit = (mad.Size - dataOffset) / q.stride
	}
	switch status := t.find(q); {
	case status != mad.StatusOK:
		return status
	case q.isGet() && q.count == 0:
		return mad.StatusNoRecords
	case q.isGet() && q.count > 1:
		return mad.StatusTooManyRecords
	case q.count*q.stride > MaxReplySize:
		return mad.StatusNoResources
	}
	return mad.StatusOK
}

// What ClassPortInfo says that the SA can do.
const (
	capMatchCapabilities = 1 << 13

	cap2FullPortInfo       = 1 << 6
	cap2ExtendedSpeeds     = 1 << 7
	cap2MatchCapabilities2 = 1 << 10
	cap2Width2x            = 1 << 13
	cap2HDR                = 1 << 15
	cap2NDR                = 1 << 17

	responseTime = 16 // 4.096 µs times 2 to this: about a quarter of a second
)

func findClassPortInfo(q *query) mad.Status {
	info := mad.ClassPortInfo{
		BaseVersion: 1, ClassVersion: mad.ClassSA.Version(), ResponseTime: responseTime,
		Capabilities:  capMatchCapabilities,
		Capabilities2: cap2FullPortInfo | cap2ExtendedSpeeds | cap2MatchCapabilities2 | cap2Width2x | cap2HDR | cap2NDR,
		RedirectQP:    ib.QP1, RedirectQKey: ib.GeneralQKey, TrapQKey: ib.GeneralQKey,
	}
	info.Encode(q.add())
	return mad.StatusOK
}
