package stress

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/ibex-fabric/ibex/internal/fabric/event"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/life"
)

// endPorts returns how many the subnet should have now.
func (r *rig) endPorts() int {
	const switchesAndPeer = 4
	count := switchesAndPeer
	for _, h := range r.hosts {
		for _, name := range h.devices {
			if h.AdapterState(name) == host.Present {
				count++
			}
		}
	}
	return count
}

// checkHealth sends every kind of traffic through every adapter that is present.
func (r *rig) checkHealth() error {
	r.log.step("check the health of %s", r.subject.Name())
	if err := errors.Join(r.checkRules(), r.settle()); err != nil {
		return err
	}
	for _, d := range r.subject.Devices() {
		c, err := r.newClient(r.subject.Host, d.Name, deaf, untouched)
		if err != nil {
			return err
		}
		err = c.probe(r.endPorts())
		c.close()
		if err != nil {
			return err
		}
	}
	return r.pause()
}

// checkRules reports what the hosts themselves have noticed.
func (r *rig) checkRules() error {
	for _, h := range r.cluster.Started() {
		if broken := h.Recorder().Broken(); len(broken) > 0 {
			return &brokenRule{h, broken[0]}
		}
	}
	return nil
}

// A brokenRule may be another host's than the stressed one's.
type brokenRule struct {
	host *host.Host
	rule string
}

func (b *brokenRule) Error() string { return fmt.Sprintf("%s broke a rule: %s", b.host.Name(), b.rule) }

// checkLeaks ends a cycle, which has left every adapter present.
func (r *rig) checkLeaks() error {
	r.log.step("look for leaks")
	var errs []error
	for _, c := range r.stale {
		errs = append(errs, c.checkDead())
		c.close()
	}
	r.stale = nil
	for _, h := range r.hosts {
		errs = append(errs, h.events.check(h.devices))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if r.program != nil {
		return r.checkRules() // its files come and go as it pleases; removal has checked the buffers
	}
	// A goroutine that has been joined may take a moment more to be gone.
	ctx, cancel := r.patient()
	defer cancel()
	for pause := time.Microsecond; ; pause *= 2 {
		if err := r.leak(); err == nil || ctx.Err() != nil {
			return errors.Join(r.checkRules(), err)
		}
		time.Sleep(min(pause, 10*time.Millisecond))
	}
}

func (r *rig) leak() error {
	if now := r.subject.Usage(); now != r.subject.usage {
		return fmt.Errorf("%s holds %+v, and held %+v at the start", r.subject.Name(), now, r.subject.usage)
	}
	if now := runtime.NumGoroutine(); now > r.goroutines {
		return fmt.Errorf("there are %d goroutines, and were %d at the start", now, r.goroutines)
	}
	return nil
}

// An eventCheck follows a host's events, and knows which may come after which.
type eventCheck struct {
	subscription *event.Subscription
	adapters     map[string]event.Kind
	ports        map[string]event.Kind
}

func newEventCheck(h *host.Host) *eventCheck {
	return &eventCheck{h.Subscribe("check of events"), map[string]event.Kind{}, map[string]event.Kind{}}
}

// mayFollow lists, for each event that changes a state, those that may come just before it.
var mayFollow = map[event.Kind]string{
	event.AdapterAdded:     "nothing adapter-removed",
	event.AdapterRemoving:  "adapter-added adapter-resumed adapter-suspended",
	event.AdapterRemoved:   "adapter-added adapter-resumed adapter-suspended adapter-removing",
	event.AdapterSuspended: "adapter-added adapter-resumed",
	event.AdapterResumed:   "adapter-suspended",
	event.PortDown:         "nothing port-init port-armed port-active",
	event.PortInit:         "port-down",
	event.PortArmed:        "port-init",
	event.PortActive:       "port-armed",
}

// check reads what has happened, which must have left every device active.
func (c *eventCheck) check(devices []string) error {
	for {
		e, err := c.subscription.Next(life.NoWait)
		if errors.Is(err, context.Canceled) {
			break
		}
		if err == nil {
			err = c.follow(e)
		}
		if err != nil {
			return fmt.Errorf("events: %w", err)
		}
	}
	for _, name := range devices {
		if c.ports[name] != event.PortActive {
			return fmt.Errorf("events: %s is active, but the last that was heard of its port is %q", name, c.ports[name])
		}
	}
	return nil
}

func (c *eventCheck) follow(e event.Event) error {
	allowed, changesState := mayFollow[e.Kind]
	if !changesState {
		return nil
	}
	last := c.ports
	if e.Kind.OfAdapter() {
		last = c.adapters
	}
	before := string(last[e.Device])
	if before == "" {
		before = "nothing"
	}
	if !e.Replayed && !strings.Contains(allowed, before) {
		return fmt.Errorf("%v came after %s", e, before)
	}
	last[e.Device] = e.Kind
	if e.Kind == event.AdapterRemoved {
		delete(c.ports, e.Device)
	}
	return nil
}
