package sa

import (
	"encoding/binary"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/mad"
)

const attrMultiPathRecord mad.AttrID = 0x003a

// A MultiPathRecord begins with the fields of a PathRecord from RawTraffic to
// LifeTime, with their components in the same order. Offsets are in bytes.
const (
	sharedFieldsAt, sharedFieldsSize       = 44, 13
	sharedComponents, firstSharedComponent = 1<<16 - 1, 6

	multiServiceHighAt, multiServiceLowAt = 13, 17
	multiSourcesAt, multiDestinationsAt   = 15, 16
	multiGIDsAt                           = 24

	multiServiceID mad.Components = 1<<16 | 1<<21
	multiCounts    mad.Components = 1<<19 | 1<<20

	// maxMultiGIDs is as many as fit in one datagram.
	maxMultiGIDs = (mad.Size - dataOffset - multiGIDsAt) / len(ib.GID{})
	// maxMultiPaths is the most that a client could ask for.
	maxMultiPaths = 127
)

// findMultiPaths answers with the paths from any of some ports to any of others.
func findMultiPaths(q *query) mad.Status {
	data := q.request.Data()
	if service := q.mask & multiServiceID; !q.has(multiCounts) || service != 0 && service != multiServiceID {
		return mad.StatusInsufficientComponents
	}
	sources, destinations := int(data[multiSourcesAt]), int(data[multiDestinationsAt])
	if sources == 0 || destinations == 0 || sources+destinations > maxMultiGIDs {
		return mad.StatusInvalidRequest
	}
	p := asPathQuery(q, data)
	if status := p.prepare(); status != mad.StatusOK {
		return status
	}
	ends := make([]pathEnd, sources+destinations)
	for i := range ends {
		gid := ib.GID(data[multiGIDsAt+i*len(ib.GID{}):])
		port := q.portByGID(gid)
		if port == nil {
			return mad.StatusInvalidGID
		}
		ends[i] = p.end(port, gid.GUID())
	}
	pairs := sources * destinations
	q.limit = min(q.limit, p.perPair, maxMultiPaths)
	p.perPair = blocks(q.limit, pairs)
	// Each round pairs every source with another destination, so that the first
	// paths share no end.
	for i := range pairs {
		source := i % sources
		p.addPaths(ends[source], ends[sources+(source+i/sources)%destinations])
	}
	var header mad.Header
	header.Decode(q.reply)
	header.AttrID = mad.AttrPathRecord
	header.Encode(q.reply)
	return mad.StatusOK
}

func asPathQuery(q *query, data []byte) pathQuery {
	var path [mad.Size]byte
	copy(path[sharedFieldsAt:], data[:sharedFieldsSize])
	p := pathQuery{query: q}
	p.like.Decode(path[:])
	mask := q.mask & sharedComponents << firstSharedComponent
	if q.has(multiServiceID) {
		mask |= mad.PathRecordServiceID
		p.like.ServiceID = uint64(data[multiServiceHighAt])<<56 | binary.BigEndian.Uint64(data[multiServiceLowAt:])>>8
	}
	q.mask = mask
	return p
}
