package cm

import "github.com/ibex-fabric/ibex/mad"

// Unclaimed returns what a manager with no listener and no connection would
// answer to a datagram, or nil. With it a port needs no manager until it is used.
func Unclaimed(d mad.Datagram) mad.Datagram {
	switch m := decode(d).(type) {
	case *req:
		return m.refusal(d.TID(), ReasonNoListener)
	case *rep:
		return m.refusal(d.TID())
	case *dreq:
		return m.reply(d.TID())
	}
	return nil
}

func (m *req) refusal(tid uint64, reason Reason) mad.Datagram {
	return encode(attrREJ, tid, &rej{RemoteID: m.LocalID, About: aboutREQ, Reason: reason})
}

func (m *rep) refusal(tid uint64) mad.Datagram {
	return encode(attrREJ, tid, &rej{LocalID: m.RemoteID, RemoteID: m.LocalID, About: aboutREP, Reason: ReasonUnknownID})
}

func (m *dreq) reply(tid uint64) mad.Datagram {
	return encode(attrDREP, tid, &receipt{LocalID: m.RemoteID, RemoteID: m.LocalID})
}
