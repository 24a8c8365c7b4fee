package routing

// A column is every switch's route to one LID: a tree, if all is well.
type column struct {
	*net
	next  []int32 // by switch: its link, or none
	order []int32 // the switches that reach the LID, each after its next hop
	hops  []int32 // by switch, or negative if it does not reach the LID
	trail []int32
}

// What hops holds for a switch that is not known to reach the LID.
const (
	lost     = -1
	untraced = -2
)

func newColumn(n *net) *column {
	return &column{
		net: n, next: make([]int32, n.size()), hops: make([]int32, n.size()),
		order: make([]int32, 0, n.size()), trail: make([]int32, 0, n.size()),
	}
}

// read takes the entries for lid from tables.
func (c *column) read(tables Tables, lid int) {
	for s, table := range tables {
		c.next[s] = c.link(int32(s), table[lid])
	}
	c.next[c.homes[lid].sw] = none
}

// trace works out order and hops from next.
func (c *column) trace(dest int32) {
	hops, next := c.hops, c.next
	fill(hops, untraced)
	hops[dest] = 0
	order := c.order[:1]
	order[0] = dest
	for start := range int32(len(hops)) {
		trail, s := c.trail[:0], start
		for hops[s] == untraced {
			hops[s] = lost // which is true if the trail comes back here
			if next[s] == none {
				break
			}
			trail, s = append(trail, s), c.to[next[s]]
		}
		for i, n := len(trail)-1, hops[s]; i >= 0 && n >= 0; i-- {
			n++
			hops[trail[i]], order = n, append(order, trail[i])
		}
	}
	c.order = order
}
