package verbs

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// pauseAfter returns how long no processor is taken for free once so much time has been wasted.
func pauseAfter(s *spareCPU, waste time.Duration) time.Duration {
	s.wasted(waste)
	began := time.Now()
	for !s.isFree() {
		time.Sleep(time.Millisecond)
	}
	return time.Since(began) / time.Millisecond
}

func TestWorkersThatWaitForAProcessorAreTriedLessAndLess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slice = 3 * time.Millisecond
		s := &spareCPU{credit: trialCredit}
		var pauses []time.Duration
		for range 3 {
			s.worked(slice / 2)
			pauses = append(pauses, pauseAfter(s, slice))
		}
		pauses = append(pauses, pauseAfter(s, time.Hour), pauseAfter(s, slice))
		s.worked(time.Second)
		pauses = append(pauses, pauseAfter(s, slice), pauseAfter(s, slice), pauseAfter(s, slice))
		if want := []time.Duration{10, 40, 160, 640, 1000, 0, 0, 10}; !slices.Equal(pauses, want) {
			t.Errorf("the pauses are %d ms, want %d", pauses, want)
		}
	})
}
