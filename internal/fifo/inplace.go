package fifo

// Copying a large value whose fields have just been written stalls the processor.
// So hot paths fill and read values where they lie. A pointer is good until the
// queue is next changed.

// Grow adds a zero value at the back, for the caller to fill in.
func (q *Queue[T]) Grow() *T {
	if q.count == len(q.slots) {
		var zero T
		q.Push(zero)
	} else {
		q.count++
	}
	return &q.slots[(q.head+q.count-1)&(len(q.slots)-1)]
}

// Front returns the value at the front of a queue that is not empty.
func (q *Queue[T]) Front() *T { return &q.slots[q.head] }

// Drop removes the value at the front of a queue that is not empty.
func (q *Queue[T]) Drop() {
	var zero T
	q.slots[q.head] = zero
	q.head = (q.head + 1) & (len(q.slots) - 1)
	q.count--
}
