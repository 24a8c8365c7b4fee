package simserver

// Replies that wait unread all count against the one control socket, so a client
// that asks and never reads would soon leave no room for anyone's. The kernel
// tells only their total. But if that has not fallen between a reply and the same
// client's next request, then that client has most likely not read the reply.
type readers map[string]reader

type reader struct {
	unread int // replies in a row
	total  int // after the last of them
}

const (
	// crowded is the total below which nobody is doubted: about a third of what a socket holds.
	crowded    = 64 << 10
	maxUnread  = 16
	maxReaders = 1 << 16
)

// keepsUp reports whether a client should be answered. total is the socket's now.
func (rs readers) keepsUp(name string, total int) bool {
	if total < crowded || len(rs) >= maxReaders {
		clear(rs)
	}
	if total < rs[name].total {
		delete(rs, name)
	}
	return rs[name].unread < maxUnread
}

// replied takes the totals on both sides of a reply, which a quick client has read by then.
func (rs readers) replied(name string, before, after int) {
	if after <= before {
		delete(rs, name)
		return
	}
	rs[name] = reader{rs[name].unread + 1, after}
}
