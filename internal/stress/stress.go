// Package stress puts hosts through the changes that broke an earlier InfiniBand
// stack, under load and at random moments, and checks after each that nothing
// was lost, repeated or left behind.
package stress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/why"
)

// Options adjust a run. Zero values mean the defaults.
type Options struct {
	// Cycles is how many to run; by default, the scenario's own number.
	Cycles int
	// Seed decides every step and moment, though not the scheduler's part in them.
	Seed uint64
	// Grace is how long an orderly removal waits for clients, and Timeout how
	// long a request that a change may cut off waits for its response.
	Grace, Timeout time.Duration
	// HangTimeout is how long a cycle may take before it counts as hung.
	HangTimeout time.Duration
	// Adapters fixes how many the stressed host has, from 1 to MaxAdapters. By
	// default hosts of each size take turns, or with a Program one of two is used.
	Adapters int
	// Program, if set, prepares a program that runs on the stressed host
	// throughout. What it returns with the command is called when all is over.
	Program func(c *cluster.Cluster, host string) (*exec.Cmd, func(), error)
	// Pause is how long each state lasts, so that a Program gets to see it.
	Pause time.Duration
	// Progress is called between cycles.
	Progress func(done, total int)
}

// The defaults of Options, and the size of the largest host.
const (
	DefaultGrace       = 2 * time.Millisecond
	DefaultTimeout     = 2 * time.Millisecond
	DefaultHangTimeout = 20 * time.Second
	DefaultPause       = 100 * time.Millisecond // with a Program; else none
	MaxAdapters        = 4

	cyclesWithProgram = 10
	// enoughChanges is how many it takes to say that most did not meet I/O.
	enoughChanges = 100
)

// A Result is the outcome of one scenario, which ends at its first failure.
//
//ibex:json ibex stress
type Result struct {
	Scenario string `json:"scenario"`
	Seed     uint64 `json:"seed"`
	Cycles   int    `json:"cycles"`
	Failures int    `json:"failures"`
	// Changes counts what was taken away under load. InFlight counts those that
	// began while requests that they could cut off were waiting for responses.
	Changes  int `json:"changes"`
	InFlight int `json:"in_flight"`
	// RacingCloses and ManagerStarts count the work of close-race.
	RacingCloses  int      `json:"racing_closes"`
	ManagerStarts int      `json:"manager_starts"`
	Seconds       float64  `json:"seconds"`
	Failure       *Failure `json:"failure,omitempty"`
	// Why has the latest RDMA errors of a Program and of what it has started, with their causes.
	Why []why.Record `json:"why,omitempty"`
}

// A Failure is all that is known about a cycle that went wrong.
type Failure struct {
	Cycle int    `json:"cycle"`
	Cause string `json:"cause"`
	// Steps are those of that cycle; it failed in the last.
	Steps []string `json:"steps"`
	// Recorder is the flight recorder of the stressed host, or of the one that broke a rule.
	Recorder string `json:"recorder"`
}

// Run runs a scenario until it is done, fails or ctx ends. An error means that
// it could not be run at all. A host that has hung cannot be shut down, so after
// such a failure its goroutines stay until the process ends.
func Run(ctx context.Context, name string, opts Options) (Result, error) {
	s, err := find(name)
	if err != nil {
		return Result{}, err
	}
	if opts.Adapters < 0 || opts.Adapters > MaxAdapters {
		return Result{}, fmt.Errorf("a stressed host has 1 to %d adapters", MaxAdapters)
	}
	if opts.Program != nil {
		opts.Cycles, opts.Adapters = cmp.Or(opts.Cycles, cyclesWithProgram), cmp.Or(opts.Adapters, 2)
		opts.Pause = cmp.Or(opts.Pause, DefaultPause)
	}
	opts.Cycles, opts.HangTimeout = cmp.Or(opts.Cycles, s.cycles), cmp.Or(opts.HangTimeout, DefaultHangTimeout)
	opts.Grace, opts.Timeout = cmp.Or(opts.Grace, DefaultGrace), cmp.Or(opts.Timeout, DefaultTimeout)

	began := time.Now()
	r, err := newRig(opts)
	if err != nil {
		return Result{}, err
	}
	failure := r.watch(r.populate)
	if failure == nil {
		if err := r.startProgram(); err != nil {
			r.close()
			return Result{}, err
		}
		failure = r.watch(func() error { return r.run(ctx, s) })
	}
	result := r.log.result()
	result.Scenario = name
	result.Seed = opts.Seed
	result.Why = r.programErrors()
	result.Seconds = time.Since(began).Seconds()
	if failure == nil && result.Changes >= enoughChanges && 2*result.InFlight <= result.Changes {
		failure = r.explain(fmt.Errorf("only %d of %d changes met I/O in flight, which proves too little", result.InFlight, result.Changes))
	}
	if failure != nil {
		result.Failures, result.Failure = 1, failure
	}
	r.close()
	return result, nil
}

func (r *rig) run(ctx context.Context, s scenario) error {
	r.goroutines = runtime.NumGoroutine()
	for cycle := 1; cycle <= r.opts.Cycles && ctx.Err() == nil; cycle++ {
		if err := r.cycle(cycle, s); err != nil {
			return err
		}
		if r.opts.Progress != nil {
			r.opts.Progress(cycle, r.opts.Cycles)
		}
	}
	if r.program == nil {
		return nil
	}
	r.log.step("stop the program")
	return r.program.stop()
}

// watch runs work on a goroutine of its own, so that a hang is a failure like
// any other.
func (r *rig) watch(work func() error) *Failure {
	outcome := make(chan *Failure, 1)
	go func() { outcome <- r.explain(work()) }()
	tick := time.NewTicker(min(r.opts.HangTimeout/10, 500*time.Millisecond))
	defer tick.Stop()
	for {
		select {
		case failure := <-outcome:
			return failure
		case <-tick.C:
			// A step that has broken a rule may never end, and that is the better report.
			if err := r.checkRules(); err != nil {
				r.hung = true
				return r.explain(err)
			}
			if r.log.idle() > r.opts.HangTimeout+2*r.opts.Pause+r.opts.Grace {
				r.hung = true
				return r.explain(fmt.Errorf("hung: this step has not finished after %v", r.opts.HangTimeout))
			}
		}
	}
}

func (r *rig) explain(err error) *Failure {
	if err == nil {
		return nil
	}
	cycle, steps, host := r.log.position()
	f := &Failure{Cycle: cycle, Cause: strings.ReplaceAll(err.Error(), "\n", "; "), Steps: steps}
	if broken, ok := errors.AsType[*brokenRule](err); ok {
		host = broken.host
	}
	if host != nil {
		f.Recorder = host.Recorder().String()
	}
	var early *programError
	if errors.As(err, &early) {
		f.Cycle, f.Steps = early.cycle, early.steps
	}
	return f
}
