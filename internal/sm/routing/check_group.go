package routing

import "github.com/ibex-fabric/ibex/ib"

// A group is further hosts of the switch whose LID was last followed. Their routes
// mostly have its lengths, and can then be followed together, a switch at a time.
type group struct {
	rows   []uint8
	stride int // from one switch's entries to the next's
	lids   []ib.LID
}

func (g *group) row(s int32) []uint8 { return g.rows[int(s)*g.stride:][:len(g.lids)] }

// goesAlike reports whether each entry for the group leads one hop nearer, and the last to its host.
func (f *follower) goesAlike(g group) bool {
	if len(g.lids) == 0 || !f.whole {
		return false
	}
	length, last := f.length, len(f.order)-1
	for i, port := range g.row(f.order[last]) {
		if port != f.owners[g.lids[i]].port {
			return false
		}
	}
	for _, s := range f.order[:last] {
		far, nearer := f.far[f.base[s]:f.base[s+1]], length[s]-1
		for _, port := range g.row(s) {
			if int(port) >= len(far) || uint(far[port]) >= uint(len(length)) || length[far[port]] != nearer {
				return false
			}
		}
	}
	return true
}

// tallyGroup does what link and count do, for a group that goes alike.
func (f *follower) tallyGroup(g group) {
	size := len(g.lids)
	for hops, hosts := range f.hostsAt {
		f.hops[hops] += hosts * int64(size)
	}
	f.hops[0] -= int64(size)
	crowds := f.crowds[:size*len(f.order)]
	clear(crowds)
	for _, s := range f.order[:len(f.order)-1] {
		first, end := int(f.base[s]), int(f.base[s+1])
		g.noteWaits(s, f.far[first:end], f.waits[first*f.words:end*f.words], uint(f.words))
		g.passOn(s, f.far[first:end], f.load[first:end], crowds, f.hosts[s])
	}
}

// These two loops are apart so that each has its values in registers.

func (g *group) noteWaits(s int32, far []int32, waits []uint64, words uint) {
	rows, stride := g.rows, g.stride
	for i, port := range g.row(s) {
		onward := uint(rows[int(far[port])*stride+i])
		// Nearly every wait is known already, and to look is quicker than to store.
		if set := &waits[uint(port)*words+onward/64]; *set>>(onward%64)&1 == 0 {
			*set |= 1 << (onward % 64)
		}
	}
}

func (g *group) passOn(s int32, far, load, crowds []int32, hosts int32) {
	row := g.row(s)
	for i, upstream := range crowds[int(s)*len(row):][:len(row)] {
		if senders := upstream + hosts; senders > 0 {
			crowds[int(far[row[i]])*len(row)+i] += senders
			load[row[i]] += senders
		}
	}
}
