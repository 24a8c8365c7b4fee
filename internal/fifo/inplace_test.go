package fifo

import "testing"

func TestValuesInPlaceKeepTheirOrderAndStartAtZero(t *testing.T) {
	var q Queue[int]
	for in, out := 1, 1; in < 100; in++ {
		v := q.Grow()
		if *v != 0 {
			t.Fatalf("value %d starts as %d", in, *v)
		}
		if *v = in; in%3 != 0 {
			if got := *q.Front(); got != out {
				t.Fatalf("got %d, want %d", got, out)
			}
			q.Drop()
			out++
		}
	}
}
