package stress

import (
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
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
	cycles := 40
	if testing.Short() {
		cycles = 8
	} else if testenv.Race {
		cycles = 20
	}
	for _, processors := range []int{1, max(2, runtime.GOMAXPROCS(0))} {
		for _, s := range scenarios {
			t.Run(fmt.Sprintf("%s on %d", s.name, processors), func(t *testing.T) {
				defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(processors))
				passes(t, s.name, Options{Cycles: cycles, Seed: 1})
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
		t.Skip("thousands of cycles take too long in this mode")
	}
	// A leak shows in every run, and a queue's worst moment comes late in few.
	for range 3 {
		if staysFlat(t) {
			return
		}
	}
	t.Error("the heap grew")
}

func staysFlat(t *testing.T) bool {
	first, last := 300, 1500
	if testenv.Long() {
		first, last = 1000, 10_000
	}
	var heap, goroutines []int
	passes(t, "mixed", Options{Cycles: last, Seed: 1, Adapters: 1, Progress: func(done, _ int) {
		if done == first || done == last {
			time.Sleep(11 * time.Second) // for the transfers that were cut off to time out
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC() // the second empties the pools
			runtime.ReadMemStats(&stats)
			heap, goroutines = append(heap, int(stats.HeapAlloc)), append(goroutines, runtime.NumGoroutine())
		}
	}})
	t.Logf("at cycles %d and %d: %v bytes, %v goroutines", first, last, heap, goroutines)
	// Queues keep the size of their worst moment, which may come late; but one
	// MAD buffer lost in each cycle would show. A timer may be running, too.
	if goroutines[1] > goroutines[0]+2 {
		t.Error("the goroutines grew")
	}
	return heap[1] <= heap[0]+min(1<<20, 256*(last-first))
}

func TestARuleThatAnotherHostBreaksComesWithItsRecorder(t *testing.T) {
	sleep := testenv.Program(t, "sleep")
	program := func(c *cluster.Cluster, _ string) (*exec.Cmd, func(), error) {
		smtest.Must(c.Host("peer"))(t).Recorder().Break("a rule of the peer's")
		return exec.Command(sleep, "60"), func() {}, nil
	}
	f := smtest.Must(Run(t.Context(), "mixed", Options{Program: program}))(t).Failure
	if f == nil || !strings.Contains(f.Cause, "peer broke a rule") || !strings.Contains(f.Recorder, "a rule of the peer's") {
		t.Errorf("the failure is %+v", f)
	}
}
