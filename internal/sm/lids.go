package sm

import (
	"errors"
	"fmt"
	"sync"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/walk"
)

// ErrTooManyPorts is the [Status.Err] of a subnet that needs more LIDs than
// exist, or than one of its switches can route. The manager leaves it as it is.
var ErrTooManyPorts = errors.New("too many ports")

// A LIDCache remembers which port had which LID, so that a port that lost power
// or was away gets the same one again. The zero value is empty and ready to use.
// It is safe for concurrent use, and holds one port for each LID at most.
type LIDCache struct {
	mu     sync.Mutex
	lids   map[ib.GUID]ib.LID
	owners map[ib.LID]ib.GUID
}

// assign gives each end port a LID, and returns the ports indexed by it.
func (c *LIDCache) assign(f *walk.Fabric) ([]*walk.Port, error) {
	a := assignment{waiting: make([]*walk.Port, 0, len(f.Nodes))}
	for p := range f.Ports {
		if p.End() == p {
			a.waiting = append(a.waiting, p)
		}
	}
	if err := a.setLimit(f); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lids == nil {
		c.lids, c.owners = make(map[ib.GUID]ib.LID, len(a.waiting)), make(map[ib.LID]ib.GUID, len(a.waiting))
	}

	// Where ports claim the same LID, the better claim comes first.
	has := func(p *walk.Port) ib.LID { return f.Info(p).LID }
	a.offer(func(p *walk.Port) ib.LID { return onlyIf(has(p) == c.lids[p.GUID], has(p)) })
	a.offer(func(p *walk.Port) ib.LID { return onlyIf(f.Info(p).State == ib.PortActive, has(p)) })
	a.offer(has)
	a.offer(func(p *walk.Port) ib.LID { return c.lids[p.GUID] })
	a.offerFree(func(lid ib.LID) bool { _, reserved := c.owners[lid]; return !reserved })
	a.offerFree(func(ib.LID) bool { return true })

	for lid, p := range a.byLID {
		if p != nil {
			c.remember(p.GUID, ib.LID(lid))
		}
	}
	return a.byLID, nil
}

func onlyIf(condition bool, lid ib.LID) ib.LID {
	if condition {
		return lid
	}
	return 0
}

func (c *LIDCache) remember(guid ib.GUID, lid ib.LID) {
	old := c.lids[guid]
	if old == lid {
		return
	}
	delete(c.owners, old)
	if owner, ok := c.owners[lid]; ok {
		delete(c.lids, owner)
	}
	c.lids[guid], c.owners[lid] = lid, guid
}

type assignment struct {
	limit   ib.LID // the highest that every switch can route
	waiting []*walk.Port
	byLID   []*walk.Port
}

func (a *assignment) setLimit(f *walk.Fabric) error {
	a.limit = ib.MaxUnicastLID
	var smallest *walk.Node
	for _, n := range f.Nodes {
		if size := n.Switch.LinearCap; size > 0 && ib.LID(size-1) < a.limit {
			a.limit, smallest = ib.LID(size-1), n
		}
	}
	switch {
	case len(a.waiting) <= int(a.limit):
		return nil
	case smallest != nil:
		return fmt.Errorf("%w: %d need a LID, and %v can route only %d", ErrTooManyPorts, len(a.waiting), smallest, a.limit)
	}
	return fmt.Errorf("%w: %d need a LID, and InfiniBand has only %d", ErrTooManyPorts, len(a.waiting), a.limit)
}

func (a *assignment) isFree(lid ib.LID) bool {
	return lid != 0 && lid <= a.limit && (int(lid) >= len(a.byLID) || a.byLID[lid] == nil)
}

// offer gives each waiting port the LID that choose names, if that is free.
func (a *assignment) offer(choose func(*walk.Port) ib.LID) {
	still := a.waiting[:0]
	for _, p := range a.waiting {
		lid := choose(p)
		if !a.isFree(lid) {
			still = append(still, p)
			continue
		}
		if missing := int(lid) + 1 - len(a.byLID); missing > 0 {
			a.byLID = append(a.byLID, make([]*walk.Port, missing)...)
		}
		a.byLID[lid] = p
	}
	a.waiting = still
}

// offerFree gives out the free LIDs that may be used, lowest first.
func (a *assignment) offerFree(usable func(ib.LID) bool) {
	next := ib.LID(1)
	a.offer(func(*walk.Port) ib.LID {
		for next <= a.limit && (!a.isFree(next) || !usable(next)) {
			next++
		}
		return next
	})
}
