package stress

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ibex-fabric/ibex/internal/host"
)

// A scenario's cycle leaves its host as it found it: on, with every adapter.
type scenario struct {
	name, summary string
	cycles        int // by default
	size          func(*rig) int
	cycle         func(*rig) error
}

var scenarios = []scenario{
	{"shutdown", "shut down under load, one adapter at a time or all at once, and boot", 200, (*rig).anySize, (*rig).shutdown},
	{"disable-enable", "remove and add the adapters in every order", everyOrder, (*rig).nextOrder, (*rig).disableEnable},
	{"sleep-wake", "sleep and wake, and go on with the same handles", 200, (*rig).anySize, (*rig).sleepWake},
	{"reboot", "reboot with a client that never lets go", 200, (*rig).anySize, (*rig).reboot},
	{"close-race", "stop and start the manager, and close ports under reads and writes", 300, (*rig).anySize, (*rig).closeRace},
	{"link-width", "take a link down, up at 1x where IPoIB cannot join, down, and up at 4x", 200, (*rig).anySize, (*rig).linkWidth},
	{"mixed", "all of these, interleaved", 100, (*rig).anySize, (*rig).mixed},
}

// Scenarios returns the name and summary of each scenario.
func Scenarios() (names, summaries []string) {
	for _, s := range scenarios {
		names, summaries = append(names, s.name), append(summaries, s.summary)
	}
	return names, summaries
}

func find(name string) (scenario, error) {
	i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
	if i < 0 {
		names, _ := Scenarios()
		return scenario{}, fmt.Errorf("no scenario is called %q: want one of %v", name, names)
	}
	return scenarios[i], nil
}

func (r *rig) anyManners() manners { return []manners{polite, deaf}[r.random.IntN(2)] }

// takeAway makes one request under load.
func (r *rig) takeAway(m manners, exposed func(string) exposure, request host.Request) error {
	return r.underLoad(m, exposed, func(l *load) error {
		l.strike()
		return r.do(request)
	})
}

func (r *rig) shutdown() error {
	if err := r.takeAway(r.anyManners(), all(removed), host.Request{Action: host.Shutdown, Parallel: r.coin()}); err != nil {
		return err
	}
	if usage := r.subject.Usage(); usage != (host.Usage{Objects: 3}) { // itself, its IP network, and the dials on that
		return fmt.Errorf("a host that is off still holds %+v", usage)
	}
	return r.do(host.Request{Action: host.Boot})
}

func (r *rig) reboot() error {
	present := r.subject.Devices()
	if err := r.takeAway(stubborn, all(removed), host.Request{Action: host.Reboot, Parallel: r.coin()}); err != nil {
		return err
	}
	for _, d := range present {
		if name := clientName(stubborn, r.subject.Host, d.Name); !r.log.mentions(name) {
			return fmt.Errorf("no report names the %s", name)
		}
	}
	return nil
}

func (r *rig) sleepWake() error {
	return r.underLoad(r.anyManners(), all(suspended), func(l *load) error {
		l.strike()
		if err := r.do(host.Request{Action: host.Sleep, Parallel: r.coin()}); err != nil {
			return err
		}
		l.proceed(r.random.IntN(4 * maxHeadStart))
		err := r.do(host.Request{Action: host.Wake})
		l.proceed(r.random.IntN(4 * maxHeadStart))
		return err
	})
}

// An order is one way to take all of a host's adapters away and bring them back.
type order struct{ down, up []int }

// everyOrder is the number of orders on hosts of 1 to 4 adapters: the sum of n!².
const everyOrder = 1 + 4 + 36 + 576

// nextOrder deals the orders, and shuffles them again when they have run out.
func (r *rig) nextOrder() int {
	if len(r.orders) > 0 {
		r.orders = r.orders[1:]
	}
	if len(r.orders) == 0 {
		r.orders = allOrders(r.opts.Adapters)
		r.random.Shuffle(len(r.orders), func(i, j int) { r.orders[i], r.orders[j] = r.orders[j], r.orders[i] })
	}
	return len(r.orders[0].down)
}

// allOrders returns those of one size of host, or with 0 of every size.
func allOrders(only int) []order {
	var orders []order
	permutations := [][]int{{}}
	for size := 1; size <= MaxAdapters; size++ {
		var longer [][]int
		for _, p := range permutations {
			for at := range size {
				longer = append(longer, slices.Insert(slices.Clone(p), at, size-1))
			}
		}
		permutations = longer
		for _, down := range permutations {
			for _, up := range permutations {
				if only == 0 || only == size {
					orders = append(orders, order{down, up})
				}
			}
		}
	}
	return orders
}

func (r *rig) disableEnable() error {
	for _, i := range slices.Concat(r.orders[0].down, r.orders[0].up) {
		if err := r.toggle(r.subject.devices[i]); err != nil {
			return err
		}
	}
	return nil
}

// toggle removes an adapter, in good order or by surprise, or brings it back.
// The others must lose nothing either way.
func (r *rig) toggle(device string) error {
	request := host.Request{Device: device}
	switch r.subject.AdapterState(device) {
	case host.Disabled:
		request.Action = host.Enable
	case host.Unplugged:
		request.Action = host.Plug
	default:
		request.Action = []host.Action{host.Disable, host.Unplug}[r.random.IntN(2)]
		return r.takeAway(r.anyManners(), only(device, removed), request)
	}
	return r.underLoad(deaf, all(untouched), func(*load) error {
		if err := r.do(request); err != nil {
			return err
		}
		return r.settle()
	})
}

// mixed takes a few steps of any scenario, so that each meets a host that others
// have left with adapters missing.
func (r *rig) mixed() error {
	anyDevice := func() error { return r.toggle(r.subject.devices[r.random.IntN(len(r.subject.devices))]) }
	steps := []func() error{anyDevice, anyDevice, r.shutdown, r.sleepWake, r.reboot, r.closeRace, r.linkWidth, r.changeInSleep}
	for range 2 + r.random.IntN(3) {
		step := steps[r.random.IntN(len(steps))]
		if len(r.subject.Devices()) == 0 {
			step = anyDevice
		}
		if err := step(); err != nil {
			return err
		}
		if err := r.settle(); err != nil {
			return err
		}
	}
	for _, device := range r.subject.devices {
		if r.subject.AdapterState(device) != host.Present {
			if err := r.toggle(device); err != nil {
				return err
			}
		}
	}
	return nil
}

// changeInSleep queues requests without waiting between them, so that an adapter
// is unplugged, or the whole host rebooted, while it has no power.
func (r *rig) changeInSleep() error {
	device := r.subject.Devices()[0].Name
	requests := []host.Request{{Action: host.Sleep, Parallel: r.coin()}, {Action: host.Unplug, Device: device}, {Action: host.Plug, Device: device}}
	exposed := func(name string) exposure { return max(all(suspended)(name), only(device, removed)(name)) }
	last := host.Request{Action: host.Wake}
	if r.coin() {
		last, exposed = host.Request{Action: host.Reboot, Parallel: r.coin()}, all(removed)
	}
	return r.underLoad(r.anyManners(), exposed, func(l *load) error {
		l.strike()
		r.log.step("%s: queue %v", r.subject.Name(), requests)
		var outcomes []<-chan error
		for _, request := range requests {
			outcomes = append(outcomes, r.subject.Submit(request))
		}
		errs := []error{r.do(last)}
		for _, outcome := range outcomes {
			errs = append(errs, <-outcome)
		}
		return errors.Join(errs...)
	})
}
