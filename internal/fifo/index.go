package fifo

// At returns the value that has i before it, which must be in the queue. The
// pointer is good until the next Push or Pop.
func (q *Queue[T]) At(i int) *T { return &q.slots[(q.head+i)&(len(q.slots)-1)] }
