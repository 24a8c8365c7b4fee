package routing

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
)

const (
	// parallelEntries is the size of tables from which goroutines pay for themselves.
	parallelEntries = 1 << 16
	// maxWorkers bounds the memory that workers hold.
	maxWorkers = 8
)

// workers returns how many goroutines to use.
func workers(large bool) int {
	if !large {
		return 1
	}
	return min(runtime.GOMAXPROCS(0), maxWorkers)
}

// share runs jobs 0 to n-1 on a number of workers, of which the caller is the
// first, until they are done or ctx is. No result may depend on who gets a job.
func share(ctx context.Context, workers, n int, do func(worker, job int)) {
	var next atomic.Int64
	work := func(worker int) {
		for job := int(next.Add(1)) - 1; job < n && ctx.Err() == nil; job = int(next.Add(1)) - 1 {
			do(worker, job)
		}
	}
	var wg sync.WaitGroup
	for worker := 1; worker < min(workers, n); worker++ {
		wg.Go(func() { work(worker) })
	}
	work(0)
	wg.Wait()
}
