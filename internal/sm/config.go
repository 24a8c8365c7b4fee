package sm

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/smp"
)

const (
	defaultSweepInterval = 10 * time.Second
	defaultKey           = 1 // OpenSM's, which its clients assume
)

// Config sets up a manager. The zero value is ready to use.
type Config struct {
	// Log is silent if nil.
	Log *slog.Logger
	// LIDs carries addresses over from an earlier manager of the same subnet.
	LIDs *LIDCache
	// Timeout is how long each try of an SMP waits: 200 ms if zero.
	Timeout time.Duration
	// Retries is how many tries follow the first: 3 if zero, none if negative.
	Retries int
	// SweepInterval is the time between light sweeps: 10 s if zero.
	SweepInterval time.Duration
	// InFlight limits the SMPs in the whole fabric (64 if zero), and PerSwitch
	// those for one switch and the adapters on it (4 if zero).
	InFlight, PerSwitch int
	// Prefix is the subnet prefix: fe80:: if zero.
	Prefix uint64
	// Priority is reported in SMInfo, from 0 to 15.
	Priority uint8
	// SMKey marks other managers as trusted, and SAKey clients of the SA: 1 if zero.
	SMKey, SAKey uint64
}

func (c Config) withDefaults() Config {
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
	if c.LIDs == nil {
		c.LIDs = new(LIDCache)
	}
	c.Timeout = cmp.Or(max(c.Timeout, 0), smp.DefaultTimeout)
	c.SweepInterval = cmp.Or(max(c.SweepInterval, 0), defaultSweepInterval)
	c.Prefix = cmp.Or(c.Prefix, ib.DefaultPrefix)
	c.SMKey = cmp.Or(c.SMKey, defaultKey)
	c.SAKey = cmp.Or(c.SAKey, defaultKey)
	return c
}
