package routing

import (
	"bytes"
	"context"
	"slices"

	"github.com/ibex-fabric/ibex/ib"
)

// recheck returns what [Check] would, but follows only the LIDs whose routes
// differ from those of an earlier verdict, which may be nil.
func recheck(ctx context.Context, earlier *Verdict, g *Graph, t Tables) (*Verdict, error) {
	c := newChecker(g, t)
	if earlier == nil || earlier.checked == nil || earlier.Err() != nil || !c.sameSwitches(earlier.checked) {
		return c.checkAll(ctx)
	}
	old := earlier.checked
	changed := c.changedSince(old)
	var gone, come []ib.LID
	for lid, differs := range changed {
		if differs && old.owner(lid).host {
			gone = append(gone, ib.LID(lid))
		}
		if differs && c.owner(lid).taken {
			come = append(come, ib.LID(lid))
		}
	}
	if len(gone)+len(come) > len(c.owners) {
		return c.checkAll(ctx)
	}
	c.total = c.followAll(ctx, come)
	c.total.add(old.total, 1)
	c.total.add(old.followAll(ctx, gone), -1)
	for s, hosts := range c.hosts {
		if hosts != old.hosts[s] {
			c.addSenders(int32(s), hosts-old.hosts[s], changed)
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// The waits of routes that are gone are still in the tally. They can feign a
	// credit loop, but not hide one.
	if v := c.verdict(); v.CreditLoop == nil {
		return v, nil
	}
	return c.checkAll(ctx)
}

func (c *checker) sameSwitches(old *checker) bool {
	return slices.Equal(c.guids, old.guids) && slices.Equal(c.base, old.base) && slices.Equal(c.part, old.part)
}

func (c *checker) owner(lid int) owner {
	if lid < len(c.owners) {
		return c.owners[lid]
	}
	return owner{}
}

// changedSince tells of each LID whether it has another owner or entry than in
// old, or an entry whose port leads elsewhere.
func (c *checker) changedSince(old *checker) []bool {
	changed := make([]bool, max(len(c.owners), len(old.owners)))
	for lid := range changed {
		changed[lid] = c.owner(lid) != old.owner(lid)
	}
	for s, table := range c.tables {
		from, to, before := c.base[s], c.base[s+1], old.tables[s]
		recabled := !slices.Equal(c.far[from:to], old.far[from:to])
		if !recabled && bytes.Equal(table, before) {
			continue
		}
		for start := 0; start < len(changed); start += blockSize {
			end := start + blockSize
			if !recabled && end <= min(len(table), len(before)) && bytes.Equal(table[start:end], before[start:end]) {
				continue
			}
			for lid := start; lid < end; lid++ {
				port := entry(table, lid)
				if channel := c.channel(int32(s), port); port != entry(before, lid) || c.far[channel] != old.far[channel] {
					changed[lid] = true
				}
			}
		}
	}
	return changed
}

// addSenders tallies more hosts, or fewer, on the unchanged routes from a switch.
func (c *checker) addSenders(from, hosts int32, changed []bool) {
	for lid, o := range c.owners {
		if !o.host || changed[lid] || c.part[o.sw] != c.part[from] {
			continue
		}
		hops := 0
		for s := from; s != o.sw; hops++ {
			channel := c.channel(s, c.tables[s][lid])
			c.total.load[channel] += hosts
			s = c.far[channel]
		}
		c.total.hops[hops] += int64(hosts)
	}
}
