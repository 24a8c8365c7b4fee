package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ibex-fabric/ibex/internal/sm"
)

// The pause between looks at a fabric that has not settled doubles between these.
const (
	firstPause = 100 * time.Microsecond
	lastPause  = 50 * time.Millisecond
)

var errSweeping = errors.New("the manager is sweeping")

// Wait returns when the subnet has settled: see [fabric.Fabric.Settled], and every
// started interface is up or refused. It never
// forces a sweep, and with no manager it returns at once.
func (c *Cluster) Wait(ctx context.Context) error {
	reason := errSweeping
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		err := c.settle(ctx)
		if err == nil || errors.Is(err, sm.ErrTooManyPorts) {
			return err
		}
		if err != ctx.Err() { //nolint:errorlint // one that wraps it has more to say
			reason = err
		}
		select {
		case <-time.After(pause):
		case <-c.object.Closing():
			return c.object.Cause()
		case <-ctx.Done():
			return fmt.Errorf("the subnet has not settled: %v: %w", reason, ctx.Err()) //nolint:errorlint // the reason is only words
		}
	}
}

// settle lets the built-in managers finish, which is cheaper than polling, and
// then judges. They must be idle on both sides of the verdict, or the SA might
// still answer from before the last change.
func (c *Cluster) settle(ctx context.Context) error {
	if err := c.managers.fill(); err != nil {
		return err
	}
	managers := c.managers.awake()
	sweeps := make([]int, len(managers))
	for i, r := range managers {
		if err := r.WaitIdle(ctx); err != nil {
			return err
		}
		status := r.Status()
		if sweeps[i] = status.Sweeps; errors.Is(status.Err, sm.ErrTooManyPorts) {
			return status.Err
		}
	}
	// The interfaces are looked at on both sides of the verdict too.
	for _, h := range c.Started() {
		if err := h.Network().Wait(ctx); err != nil {
			return fmt.Errorf("%s: %w", h.Name(), err)
		}
	}
	if err := c.settled(); err != nil {
		return err
	}
	if !slices.Equal(managers, c.managers.awake()) {
		return errSweeping
	}
	for i, r := range managers {
		if status := r.Status(); status.Busy || status.Sweeps != sweeps[i] || r.inTransit() {
			return errSweeping
		}
	}
	return nil
}

// settled judges the fabric, and then the interfaces that its changes have woken.
func (c *Cluster) settled() error {
	if err := c.fabric.Settled(); err != nil {
		return err
	}
	for _, h := range c.Started() {
		if err := h.Network().Settled(); err != nil {
			return fmt.Errorf("%s: %w", h.Name(), err)
		}
	}
	return nil
}
