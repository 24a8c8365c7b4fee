package routing

import "github.com/ibex-fabric/ibex/ib"

// batchLIDs is how many LIDs are read from the tables at once: a cache line's worth.
const batchLIDs = 64

// A follower follows the routes to one LID at a time.
type follower struct {
	*checker
	*tally
	entries []uint8 // by LID of the batch and switch
	steps   []step  // by switch
	ready   []int32
}

// A step is what one switch does with the packets for a LID.
type step struct {
	channel, next int32
	feeders       int32 // switches that send here and have not been counted yet
	senders       int32 // hosts whose packets pass here
	hops          int32 // to the LID's switch, or dropped or circling
}

const (
	dropped  = -1
	circling = -2
)

func newFollower(c *checker, lids int) *follower {
	size := len(c.guids)
	return &follower{
		checker: c, tally: c.newTally(),
		entries: make([]uint8, lids*size), steps: make([]step, size), ready: make([]int32, size+1),
	}
}

func (f *follower) followBatch(lids []ib.LID) {
	size, entries := len(f.tables), f.entries
	for s, table := range f.tables {
		for i, lid := range lids {
			entries[i*size+s] = entry(table, int(lid))
		}
	}
	for i, lid := range lids {
		f.follow(lid, entries[i*size:][:size])
	}
}

func (f *follower) follow(lid ib.LID, ports []uint8) {
	o := f.owners[lid]
	f.link(ports)
	order := f.drain()
	arrived := f.measure(order, o, ports[o.sw] == o.port)
	if arrived < len(f.steps) {
		f.blame(lid, o)
	}
}

// link finds where each switch sends, and notes which port its packets wait for there.
func (f *follower) link(ports []uint8) {
	steps, base, far, waits, words := f.steps[:len(ports)], f.base[:len(ports)+1], f.far, f.waits, f.words
	for s, hosts := range f.hosts[:len(ports)] {
		steps[s] = step{senders: hosts, hops: circling}
	}
	for s, port := range ports {
		channel := min(base[s]+int32(port), base[s+1]-1)
		next := far[channel]
		steps[s].channel, steps[s].next = channel, next
		if next < 0 {
			continue
		}
		steps[next].feeders++
		if onward := int(ports[next]); onward < 64*words {
			waits[int(channel)*words+onward>>6] |= 1 << (onward & 63)
		}
	}
}

// drain passes the senders on from the switches that nobody feeds, and lists
// each switch before the one that it sends to. It leaves out those on a loop.
func (f *follower) drain() []int32 {
	steps, ready, n := f.steps, f.ready, 0
	for s := range steps {
		ready[n] = int32(s)
		if steps[s].feeders == 0 {
			n++
		}
	}
	for i := 0; i < n; i++ {
		from := &steps[ready[i]]
		if from.next < 0 {
			continue
		}
		to := &steps[from.next]
		to.senders += from.senders
		to.feeders--
		ready[n] = from.next
		if to.feeders == 0 {
			n++
		}
	}
	return ready[:n]
}

// measure learns from the far end backward what becomes of each switch's
// packets, tallies the host routes that arrive, and counts the switches whose do.
func (f *follower) measure(order []int32, o owner, delivered bool) (arrived int) {
	steps, load, hops, hosts := f.steps, f.load, f.hops, f.hosts
	for i := len(order) - 1; i >= 0; i-- {
		s := order[i]
		st := &steps[s]
		switch {
		case st.next >= 0:
			if st.hops = steps[st.next].hops; st.hops < 0 {
				continue
			}
			st.hops++
			if o.host && st.senders > 0 {
				load[st.channel] += st.senders
				hops[st.hops] += int64(hosts[s])
			}
		case s == o.sw && delivered:
			st.hops = 0
			if o.host {
				hops[0] += int64(hosts[s] - 1)
			}
		default:
			st.hops = dropped
			continue
		}
		arrived++
	}
	return arrived
}

// blame records the routes to lid that fail. Where no cable leads to the LID,
// dropping is right.
func (f *follower) blame(lid ib.LID, o owner) {
	for s, st := range f.steps {
		kind := &f.looping
		if st.hops >= 0 || st.hops == dropped && f.part[s] != f.part[o.sw] {
			continue
		} else if st.hops == dropped {
			kind = &f.missing
		}
		failure := Failures{Routes: 1, Switch: f.guids[s], LID: lid}
		if o.host {
			if failure.HostRoutes = int64(f.hosts[s]); int32(s) == o.sw {
				failure.HostRoutes--
			}
		}
		kind.add(failure)
	}
}
