package stress

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/internal/testenv"
)

// These tests count the process's goroutines, so none runs in parallel.

func passes(t *testing.T, name string, opts Options) Result {
	t.Helper()
	result, err := Run(t.Context(), name, opts)
	if err != nil {
		t.Fatal(err)
	}
	if f := result.Failure; f != nil {
		t.Fatalf("%s\ncycle %d of seed %d: %s\nsteps: %q", f.Recorder, f.Cycle, result.Seed, f.Cause, f.Steps)
	}
	if result.Cycles != opts.Cycles || result.Changes < opts.Cycles || result.InFlight == 0 {
		t.Errorf("too little was done: %+v", result)
	}
	return result
}

func TestEveryScenarioPasses(t *testing.T) {
	for _, processors := range []int{1, max(2, runtime.GOMAXPROCS(0))} {
		for _, s := range scenarios {
			t.Run(fmt.Sprintf("%s on %d", s.name, processors), func(t *testing.T) {
				defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(processors))
				passes(t, s.name, Options{Cycles: 40, Seed: 1})
			})
		}
	}
}

func TestEveryOrderIsDealtOnce(t *testing.T) {
	seen := map[string]bool{}
	for _, o := range allOrders(0) {
		seen[fmt.Sprint(o)] = true
	}
	if len(seen) != everyOrder || len(allOrders(0)) != everyOrder || len(allOrders(2)) != 4 || !seen["{[1 0] [1 0]}"] {
		t.Errorf("%d different orders", len(seen))
	}
}

func TestMemoryAndGoroutinesStayFlat(t *testing.T) {
	if testenv.Race || testing.Short() {
		t.Skip("ten thousand cycles take too long in this mode")
	}
	var heap, goroutines []int
	passes(t, "mixed", Options{Cycles: 10_000, Seed: 1, Adapters: 1, Progress: func(done, _ int) {
		if done == 1000 || done == 10_000 {
			time.Sleep(11 * time.Second) // for the transfers that were cut off to time out
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC() // the second empties the pools
			runtime.ReadMemStats(&stats)
			heap, goroutines = append(heap, int(stats.HeapAlloc)), append(goroutines, runtime.NumGoroutine())
		}
	}})
	t.Logf("at cycles 1,000 and 10,000: %v bytes, %v goroutines", heap, goroutines)
	// Queues keep the size of their worst moment, which may come late; but one
	// buffer lost in each cycle would be 2.5 MB. A timer may be running, too.
	if heap[1] > heap[0]+1<<20 || goroutines[1] > goroutines[0]+2 {
		t.Error("they grew")
	}
}
