package routing

import (
	"slices"

	"github.com/ibex-fabric/ibex/mad"
)

// A past relates an earlier result to the present net.
type past struct {
	*net
	prev *Result
	old  *net

	was, is []int32 // each switch's number in the other net, or none
	tables  Tables  // the earlier ones, in the order and width of the present net
	added   []bool  // by link: it is new, or faster than it was
	grown   bool    // some link is

	// Set by assess.
	harm []harm // by LID
	cuts []cut
}

// harm is what a change of the net may have done to the routes to one LID.
type harm uint8

const (
	unharmed harm = iota
	severed       // some cross a cut
	upset         // it has moved, or some cross a link that has changed direction
)

func newPast(prev *Result, n *net) *past {
	p := &past{net: n, prev: prev, old: prev.net, tables: make(Tables, n.size()), added: make([]bool, len(n.to))}
	if prev.Graph == nil {
		p.old = newNet(&Graph{})
	} else if p.old == nil {
		p.old = newNet(prev.Graph)
	}
	p.matchSwitches()
	for s, was := range p.was {
		var table []uint8
		if was != none && int(p.old.index[was]) < len(prev.Tables) {
			table = prev.Tables[p.old.index[was]]
		}
		if len(table) < n.width {
			table = slices.Concat(table, filled[uint8](n.width-len(table), mad.NoRoute))
		}
		p.tables[s] = table[:n.width:n.width]
	}
	for l := range int32(len(n.to)) {
		s, port := n.from(l), n.port[l]
		if p.oldLink(l) == none || n.sw(s).Ports[port].Rate > p.old.sw(p.was[s]).Ports[port].Rate {
			p.added[l], p.grown = true, true
		}
	}
	return p
}

// matchSwitches merges the two lists, which are both sorted by GUID.
func (p *past) matchSwitches() {
	p.was, p.is = filled[int32](p.size(), none), filled[int32](p.old.size(), none)
	for s, was := int32(0), int32(0); int(s) < p.size() && int(was) < p.old.size(); {
		switch a, b := p.sw(s).GUID, p.old.sw(was).GUID; {
		case a < b:
			s++
		case a > b:
			was++
		default:
			p.was[s], p.is[was] = was, s
			s++
			was++
		}
	}
}

// oldLink returns the earlier link from the same port to the same switch as l, or none.
func (p *past) oldLink(l int32) int32 {
	was := p.was[p.from(l)]
	if was == none {
		return none
	}
	if old := p.old.link(was, p.port[l]); old != none && p.is[p.old.to[old]] == p.to[l] {
		return old
	}
	return none
}

// keepable returns the earlier tables, unless there are none or there is a new
// link, which would get no share of them.
func (p *past) keepable() Tables {
	if p == nil || p.grown {
		return nil
	}
	return p.tables
}

// carryOrder returns the earlier order, changed no more than it must be. A new
// switch goes before the neighbours that it precedes in the order of fresh tables.
func (p *past) carryOrder(fresh *layout) []int32 {
	place := filled(p.size(), int32(2*p.old.size()))
	for i, was := range p.prev.order {
		if s := p.is[was]; s != none {
			place[s] = int32(2*i + 1)
		}
	}
	if fresh != nil {
		for _, s := range slices.Backward(fresh.order) {
			for l := p.first[s]; l < p.first[s+1] && p.was[s] == none; l++ {
				if fresh.down[l] {
					place[s] = min(place[s], place[p.to[l]]-1)
				}
			}
		}
	}
	return p.connect(sortedBy(place))
}

// assess lists the LIDs whose earlier routes may be broken or disobey down, in
// a net that has not grown.
func (p *past) assess(down []bool) []int {
	p.harm = make([]harm, p.width)
	for lid := range p.harm {
		if p.moved(lid) {
			p.harm[lid] = upset
		}
	}
	wasDown := p.old.descents(p.prev.order)
	for s, was := range p.was {
		if was == none {
			p.harm = nil
			return allLIDs(p.width)
		}
		for old := p.old.first[was]; old < p.old.first[was+1]; old++ {
			port := p.old.port[old]
			if l := p.link(int32(s), port); l == none {
				p.cuts = append(p.cuts, cut{int32(s), port, wasDown[old]})
				p.mark(s, port, severed)
			} else if down[l] != wasDown[old] {
				p.mark(s, port, upset)
			}
		}
	}
	return slices.DeleteFunc(allLIDs(p.width), func(lid int) bool { return p.harm[lid] == unharmed })
}

// moved reports whether a LID has come, gone or changed its port.
func (p *past) moved(lid int) bool {
	h := p.homes[lid]
	if lid >= p.old.width || p.old.homes[lid].sw == none {
		return h.sw != none
	}
	was := p.old.homes[lid]
	return h.sw == none || p.was[h.sw] != was.sw || h.port != was.port
}

// mark notes harm to the LIDs that s sent by a port.
func (p *past) mark(s int, port uint8, h harm) {
	for lid, entry := range p.tables[s] {
		if entry == port {
			p.harm[lid] = max(p.harm[lid], h)
		}
	}
}

func allLIDs(width int) []int {
	lids := make([]int, width)
	for lid := range lids {
		lids[lid] = lid
	}
	return lids
}
