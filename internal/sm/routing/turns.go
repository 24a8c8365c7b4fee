package routing

import "context"

// turns weighs, for each switch and each pair of its links, the traffic that
// would come in by one and leave by the other.
type turns struct {
	*net
	start  []int // of each switch's square in weight
	weight []float32
}

func newTurns(n *net) *turns {
	t := &turns{net: n, start: make([]int, n.size()+1)}
	for s := range int32(n.size()) {
		degree := len(n.neighbours(s))
		t.start[s+1] = t.start[s] + degree*degree
	}
	t.weight = make([]float32, t.start[n.size()])
	return t
}

// row returns the weights of the turns at s that come from the far end of its
// link l, indexed by the link they leave by, less first[s].
func (t *turns) row(s, l int32) []float32 {
	degree := int(t.first[s+1] - t.first[s])
	return t.weight[t.start[s]+int(l-t.first[s])*degree:][:degree]
}

// idealTurns weighs turns by what hosts would send through them if no route
// were forbidden, and every switch split traffic evenly over its shortest paths.
// On a large net a sample of the destinations stands for all.
func idealTurns(ctx context.Context, n *net) *turns {
	t := newTurns(n)
	p := newPaths(n, nil)
	each := make([]float32, n.size()) // what a switch sends on each of its links
	leaves := n.leaves()
	budget := n.size()*n.width/2 + 1<<22
	for i, step := 0, stride(len(leaves)); i < len(leaves) && budget > 0 && ctx.Err() == nil; i++ {
		p.find(leaves[i*step%len(leaves)])
		budget -= t.addIdeal(p, each) + len(n.to)
	}
	return t
}

// addIdeal adds the traffic to p's destination, and returns the work done.
func (t *turns) addIdeal(p *paths, each []float32) (work int) {
	receivers := float32(t.hosts[p.queue[0]])
	clear(each)
	for i := len(p.queue) - 1; i > 0; i-- {
		s := p.queue[i]
		out := p.links(s)
		each[s] = (each[s] + receivers*float32(t.hosts[s])) / float32(len(out))
		if each[s] == 0 {
			continue
		}
		for _, l := range out {
			next := t.to[l]
			each[next] += each[s]
			onward, row := p.links(next), t.row(next, t.back[l])
			part, first := each[s]/float32(max(len(onward), 1)), t.first[next]
			for _, m := range onward {
				row[m-first] += part
			}
			work += len(onward)
		}
	}
	return work
}

// addUsed weighs the turns that tables take, far above any ideal traffic.
func (t *turns) addUsed(ctx context.Context, tables Tables) {
	var heaviest float32 = 1
	for _, w := range t.weight {
		heaviest = max(heaviest, w)
	}
	for s := int32(0); int(s) < t.size() && ctx.Err() == nil; s++ {
		for lid, port := range tables[s] {
			in := t.link(s, port)
			if in == none || t.homes[lid].sw == none {
				continue
			}
			via := t.to[in]
			if out := t.link(via, tables[via][lid]); out != none {
				t.row(via, t.back[in])[out-t.first[via]] += heaviest * 1024
			}
		}
	}
}

// stride returns a step that visits 0 to n-1 once each, with every prefix
// spread over the whole range.
func stride(n int) int {
	for step := n*618/1000 + 1; ; step++ {
		a, b := step, n
		for b != 0 {
			a, b = b, a%b
		}
		if a == 1 || n == 0 {
			return step
		}
	}
}
