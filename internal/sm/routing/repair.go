package routing

import (
	"context"
	"fmt"
	"slices"
)

const (
	// tolerance is by how much a fault may raise the peak above what fresh tables
	// would have, before good entries are moved too.
	tolerance = 1.25
	// catchUp is the same after a cable or a switch has been added.
	catchUp = 1.1
)

// repair is Auto on a net with a past.
func (p *past) repair(ctx context.Context) (*Result, error) {
	r, err := p.carryOver(ctx)
	if err == nil || ctx.Err() != nil {
		return r, err
	}
	notice := fmt.Sprintf("routing afresh, as the repaired tables have a %v", err)
	if r, err = afresh(ctx, p.net); err != nil {
		return nil, err
	}
	r.Notices = []string{notice}
	return r, nil
}

func (p *past) carryOver(ctx context.Context) (*Result, error) {
	switch {
	case p.grown:
		return p.grow(ctx)
	case p.prev.order == nil:
		return p.adopt(ctx)
	}
	order := p.carryOrder(nil)
	r, err := p.mended(ctx, order, p.suspects(p.descents(order)), nil)
	if err != nil {
		return nil, err
	}
	return rebalance(ctx, r, p.prev.par)
}

// mended returns the earlier tables, with the routes to some LIDs made whole
// under an order. Routes of fresh, if any, that cross new links are taken over.
func (p *past) mended(ctx context.Context, order []int32, lids []int, fresh *layout) (*Result, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	y := &layout{net: p.net, order: order, down: p.descents(order)}
	y.tables = p.mendAll(ctx, y.down, lids, fresh)
	r, err := y.result(ctx, p.prev.Verdict)
	if err != nil {
		return nil, err
	}
	r.Repaired = true
	return r, nil
}

// adopt takes over tables that obey no known order. Sound ones stay as they are.
func (p *past) adopt(ctx context.Context) (*Result, error) {
	r, err := checked(ctx, p.net, p.tables, p.prev.Verdict)
	if err != nil {
		return nil, err
	}
	v := r.Verdict
	if v.Err() == nil {
		r.Repaired = true
		return r, nil
	}
	lids := 0
	for _, ends := range p.ends {
		lids += len(ends)
	}
	if 2*(v.Missing.Routes+v.Looping.Routes) > int64(lids*p.size()) {
		return afresh(ctx, p.net)
	}
	par := r.layout().peak()
	if v.CreditLoop != nil {
		par = 0 // a balance bought with deadlock is no measure
	}
	if r, err = p.mended(ctx, p.inferOrder(ctx), allLIDs(p.width), nil); err != nil {
		return nil, err
	}
	return rebalance(ctx, r, par)
}

// inferOrder finds the order that forbids the fewest of the earlier entries.
func (p *past) inferOrder(ctx context.Context) []int32 {
	t := idealTurns(ctx, p.net)
	t.addUsed(ctx, p.tables)
	order, _ := peel(ctx, t, false)
	return order
}

// grow gives new links the routes that they would have in fresh tables, and
// settles for those tables as a whole if that is not enough.
func (p *past) grow(ctx context.Context) (*Result, error) {
	fresh := auto(ctx, p.net)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var order []int32
	if p.prev.order != nil {
		order = p.carryOrder(fresh)
	} else {
		order = p.inferOrder(ctx)
	}
	r, err := p.mended(ctx, order, allLIDs(p.width), fresh)
	if err != nil {
		return nil, err
	}
	y := r.layout()
	r.par = fresh.peak()
	fair := y.peak() <= catchUp*r.par
	for l, added := range p.added {
		fair = fair && (!added || y.load[l] >= fresh.load[l]/2)
	}
	if !fair {
		return fresh.result(ctx, nil)
	}
	return r, nil
}

// rebalance returns r if its peak is near par or near the best possible. If not
// it relieves the busiest links, and if even that falls short it routes afresh.
func rebalance(ctx context.Context, r *Result, par float64) (*Result, error) {
	y := r.layout()
	r.par = max(par, y.floor())
	if y.peak() <= tolerance*r.par {
		return r, nil
	}
	fresh := auto(ctx, y.net)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if r.par = fresh.peak(); y.peak() <= tolerance*r.par {
		return r, nil
	}
	y.down = y.descents(y.order)
	for s, table := range y.tables {
		y.tables[s] = slices.Clone(table)
	}
	newRefiner(y).run(ctx, shortest, y.budget(), catchUp*r.par, 1)
	if y.peak() > tolerance*r.par {
		return fresh.result(ctx, nil)
	}
	relieved, err := y.result(ctx, r.Verdict)
	if err != nil {
		return nil, err
	}
	relieved.Repaired, relieved.par = true, r.par
	return relieved, nil
}
