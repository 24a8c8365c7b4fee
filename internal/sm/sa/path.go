package sa

import (
	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/walk"
	"github.com/ibex-fabric/ibex/mad"
)

// A value counts only together with its selector.
const (
	byMTU      = mad.PathRecordMTUSelector | mad.PathRecordMTU
	byRate     = mad.PathRecordRateSelector | mad.PathRecordRate
	byLifeTime = mad.PathRecordLifeTimeSelector | mad.PathRecordLifeTime
)

func findPaths(q *query) mad.Status {
	var like mad.PathRecord
	like.Decode(q.request.Data())
	switch {
	case q.has(byMTU) && like.MTU.Bytes() == 0, q.has(byRate) && like.Rate.Rate() == 0:
		return mad.StatusInvalidRequest
	case q.mask&mad.PathRecordServiceID != 0 && !q.has(mad.PathRecordServiceID):
		return mad.StatusInsufficientComponents
	case q.has(mad.PathRecordNumPaths) && like.NumPaths == 0 && !q.isGet():
		return mad.StatusOK
	}
	var source, destination [1]*walk.Port
	sources, sourcesAgree := q.pathEnds(source[:0], mad.PathRecordSGID, like.SGID, mad.PathRecordSLID, like.SLID)
	destinations, destinationsAgree := q.pathEnds(destination[:0], mad.PathRecordDGID, like.DGID, mad.PathRecordDLID, like.DLID)
	if !sourcesAgree || !destinationsAgree {
		return mad.StatusInvalidRequest
	}
	// The pairs count, not the matches: to try them all is what takes the time.
	if int64(len(sources))*int64(len(destinations)) > int64(MaxReplySize/q.stride) {
		return mad.StatusNoResources
	}
	if q.isGet() {
		q.limit = 1 // any one path will do
	}
	for _, from := range sources {
		for _, to := range destinations {
			if q.full() {
				return mad.StatusOK
			}
			if record, ok := q.path(&like, from, to); ok {
				record.Encode(q.add())
			}
		}
	}
	return mad.StatusOK
}

// pathEnds returns the ports that one end of a path may be, in room if it is
// one. It fails if the GID and the LID name different ports.
func (q *query) pathEnds(room []*walk.Port, gidBit mad.Components, gid ib.GID, lidBit mad.Components, lid ib.LID) ([]*walk.Port, bool) {
	var byGID *walk.Port
	if q.has(gidBit) && (gid.Prefix() == q.net.Prefix || gid.Prefix() == ib.DefaultPrefix) {
		byGID = q.net.PortByGUID(gid.GUID())
	}
	byLID := q.net.PortByLID(lid)
	switch {
	case q.has(gidBit) && byGID == nil, q.has(lidBit) && byLID == nil:
		return nil, true
	case q.has(gidBit):
		return append(room, byGID), !q.has(lidBit) || byGID == byLID
	case q.has(lidBit):
		return append(room, byLID), true
	}
	return q.net.EndPorts, true
}

// path returns the record of the route between two ports, if that suits the query.
func (q *query) path(like *mad.PathRecord, from, to *walk.Port) (mad.PathRecord, bool) {
	r := mad.PathRecord{
		SGID: ib.MakeGID(q.net.Prefix, from.GUID), SLID: q.net.LID(from),
		DGID: ib.MakeGID(q.net.Prefix, to.GUID), DLID: q.net.LID(to),
		PKey:        ib.DefaultPKey,
		MTUSelector: mad.SelectExactly, RateSelector: mad.SelectExactly, LifeTimeSelector: mad.SelectExactly,
	}
	route, ok := q.net.Trace(from, r.DLID)
	if !ok {
		return r, false
	}
	// A reversible path is also used for the replies, which may go another way.
	back, reversible := q.net.Trace(to, r.SLID)
	if reversible {
		route.MTU, route.Rate = min(route.MTU, back.MTU), min(route.Rate, back.Rate)
	} else if q.has(mad.PathRecordReversible) && like.Reversible {
		return r, false
	}
	r.Reversible, r.MTU, r.Rate = reversible, route.MTU, route.Rate.Code()
	if from != to {
		r.LifeTime = q.net.PacketLifeTime
	}
	ok = q.applyChoices(like, &r) && q.applySelectors(like, &r)
	return r, ok
}

// applyChoices takes over what is the client's to choose.
func (q *query) applyChoices(like, r *mad.PathRecord) bool {
	if q.has(mad.PathRecordServiceID) {
		r.ServiceID = like.ServiceID
	}
	if q.has(mad.PathRecordSGID) {
		r.SGID = like.SGID
	}
	if q.has(mad.PathRecordSL) {
		r.SL = like.SL
	}
	if q.has(mad.PathRecordPKey) && like.PKey != 0 {
		r.PKey = like.PKey
	}
	return r.PKey.Base() == ib.DefaultPKey.Base()
}

func (q *query) applySelectors(like, r *mad.PathRecord) (ok bool) {
	if q.has(byMTU) {
		if r.MTU, ok = choose(like.MTUSelector, like.MTU, r.MTU); !ok || r.MTU == 0 {
			return false
		}
	}
	if q.has(byRate) {
		rate, ok := choose(like.RateSelector, like.Rate.Rate(), r.Rate.Rate())
		if r.Rate = rate.Code(); !ok || r.Rate == 0 {
			return false
		}
	}
	if q.has(byLifeTime) {
		if r.LifeTime, ok = choose(like.LifeTimeSelector, like.LifeTime, r.LifeTime); !ok {
			return false
		}
	}
	return true
}

// choose returns the highest value up to most that a selector accepts.
func choose[T ib.MTU | ib.Rate | uint8](selector mad.Selector, asked, most T) (T, bool) {
	switch selector {
	case mad.SelectGreater:
		return most, most > asked
	case mad.SelectLess:
		return min(most, asked-1), asked > 0
	case mad.SelectExactly:
		return asked, most >= asked
	}
	return most, true
}
