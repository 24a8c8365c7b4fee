package stress

import (
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// maxHeadStart is the most operations that each client does before a change.
	maxHeadStart = 8
	// restTime is how long a client waits between operations during a pause.
	restTime = 20 * time.Millisecond
)

// A load is I/O on every adapter of the stressed host, and on the peer.
type load struct {
	rig     *rig
	clients []*client
	done    atomic.Int64
}

// underLoad makes a change at a random moment while I/O runs. exposed says what
// the change may do to each of the stressed host's adapters. Clients whose
// adapter was removed stay for checkLeaks, which tries their handles once more.
func (r *rig) underLoad(m manners, exposed func(device string) exposure, change func(*load) error) error {
	r.log.step("start I/O, with %s clients", m)
	l := &load{rig: r}
	err := l.open(m, exposed)
	if err == nil {
		err = l.run(change)
	}
	for _, c := range l.clients {
		if c.exposure == removed && err == nil {
			r.stale = append(r.stale, c)
		} else {
			c.close()
		}
	}
	return err
}

func (l *load) open(m manners, exposed func(string) exposure) error {
	r := l.rig
	for _, d := range r.subject.Devices() {
		c, err := r.newClient(r.subject.Host, d.Name, m, exposed(d.Name))
		if err != nil {
			return err
		}
		l.clients = append(l.clients, c)
	}
	bystander, err := r.newClient(r.peer.Host, "mlx5_0", deaf, min(exposed(""), managerless))
	if err == nil {
		l.clients = append(l.clients, bystander)
	}
	return err
}

func (l *load) run(change func(*load) error) error {
	r := l.rig
	for _, c := range l.clients {
		c.start(l)
	}
	l.proceed(len(l.clients) * (2 + r.random.IntN(maxHeadStart)))
	events := r.subject.Subscribe("check of streams")
	defer events.Close()
	errs := []error{change(l)}
	unheard := slept(events)
	r.log.step("stop I/O")
	for _, c := range l.clients {
		c.stop()
	}
	for _, c := range l.clients {
		errs = append(errs, c.finish())
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	// Handles that were only suspended must work again, with no help from their holders.
	for _, c := range l.clients {
		if c.exposure == removed && !unheard {
			errs = append(errs, c.socket.checkPeerKnows(r))
		}
		if c.exposure == suspended {
			r.log.step("use the handles from before the sleep on %s", c.device)
			errs = append(errs, r.settle(), c.probe(r.endPorts()))
		}
	}
	return errors.Join(errs...)
}

// yield follows each operation. A response may always be waiting, and others must have their turn.
// During a pause, clients rest so that the program gets the processors.
func (l *load) yield() {
	pause := l.rig.pauseEnd.Load()
	if pause == nil {
		runtime.Gosched()
		return
	}
	select {
	case <-*pause:
	case <-time.After(restTime):
	}
}

// proceed lets the clients do some more operations, if they still can.
func (l *load) proceed(operations int) {
	goal := l.done.Load() + int64(operations)
	for turns := 0; l.done.Load() < goal && turns < 100*operations; turns++ {
		runtime.Gosched()
	}
}

// strike counts a change that is about to be made, and whether it meets requests
// that it could cut off. It waits a few turns for some.
func (l *load) strike() {
	busy := func(c *client) bool { return c.exposure != untouched && c.requests.port.UnderWay() > 0 }
	met := slices.ContainsFunc(l.clients, busy)
	for turns := 0; !met && turns < maxHeadStart; turns++ {
		runtime.Gosched()
		met = slices.ContainsFunc(l.clients, busy)
	}
	l.rig.log.count(func(r *Result) {
		r.Changes++
		if met {
			r.InFlight++
		}
	})
}

// all exposes every adapter of the stressed host alike. The peer, which has no
// name here, is spared all but the loss of the manager.
func all(e exposure) func(string) exposure {
	return func(device string) exposure {
		if device == "" && e != managerless {
			return untouched
		}
		return e
	}
}

func only(name string, e exposure) func(string) exposure {
	return func(device string) exposure {
		if device == name {
			return e
		}
		return untouched
	}
}
