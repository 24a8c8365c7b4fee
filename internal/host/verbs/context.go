package verbs

import (
	"fmt"
	"sync"

	"github.com/ibex-fabric/ibex/internal/life"
	"github.com/ibex-fabric/ibex/internal/why"
	"github.com/ibex-fabric/ibex/mad"
)

// Memory is a client's address space. Its methods may block or fail. They are called
// one at a time for each context, and do all that they are asked or return an error.
type Memory interface {
	ReadAt(p []byte, addr uint64) error
	// WriteAt stores the last 8 bytes last, since programs poll the end of a buffer.
	WriteAt(p []byte, addr uint64) error
}

// A Context is one client's use of a device, and owns all that the client creates.
// Any goroutine may use it, and any of its objects.
type Context struct {
	object  life.Object
	device  *Device
	engine  *engine       // nil for a client in this process
	party   *why.Party    // apart, so that a history keeps no context alive
	check   *contextCheck // nil unless it is checked
	onEvent func(Event)
	flusher flusher

	mu      sync.Mutex
	counts  [kinds]int
	regions map[uint32]*MR // by the index in their keys
	windows map[uint32]*MW
	ahs     map[uint32]*AH // by number
	lastAH  uint32
}

// Open opens a context. holder names the client in reports. memory is nil for a client
// in this process, which registers slices with [PD.RegBytes] or uses them with no key.
func (d *Device) Open(holder string, memory Memory) (*Context, error) {
	c := &Context{device: d, party: &why.Party{Host: d.reporter.Name(), Device: d.name, Program: holder}}
	if memory != nil {
		c.engine = newEngine(memory)
	}
	if err := d.object.Adopt(&c.object, life.Spec{Name: "context", Holder: holder, Release: c.release}); err != nil {
		return nil, err
	}
	return c, nil
}

// SetProcess says which program's the context is. It is called once, before all else. Of any
// other context only the failures of connections get records.
func (c *Context) SetProcess(pid int, name string) {
	c.party.PID = pid
	c.party.Program = name
}

func (c *Context) isProgram() bool { return c.party.PID != 0 }

// spareCPU returns nil for a client in this process.
func (c *Context) spareCPU() *spareCPU {
	if c.engine == nil {
		return nil
	}
	return c.engine.spare
}

// Device returns the context's device.
func (c *Context) Device() *Device { return c.device }

// Object lets a layer that is built on the context put its own objects in it.
func (c *Context) Object() *life.Object { return &c.object }

// Close destroys all that is in the context, with no completions. Once it returns, even
// after a removal, neither the context's memory nor any of its queues is touched again.
func (c *Context) Close() { c.close(mad.ErrClosed) }

// Abandon is Close for a client whose process has ended, which peers' records then say.
func (c *Context) Abandon() { c.close(errProcessEnded) }

func (c *Context) close(cause error) {
	if c.check != nil {
		c.check.noteLeftovers()
		defer c.check.delivering.Wait()
	}
	c.object.Close(cause)
	c.engine.join()
}

func (c *Context) release() { c.device.listeners.remove(c) }

// change does something under the context's lock, unless the context has gone.
func (c *Context) change(do func() error) error {
	if err := c.object.Enter(); err != nil {
		return err
	}
	defer c.object.Leave()
	c.mu.Lock()
	defer c.mu.Unlock()
	return do()
}

// A kind is one of the kinds of object that a context owns.
type kind uint8

const (
	kindPD kind = iota
	kindMR
	kindMW
	kindAH
	kindCQ
	kindSRQ
	kindQP
	kinds
)

var kindInfo = [kinds]struct {
	name  string
	limit int
}{
	kindPD: {"protection domain", MaxPD}, kindMR: {"memory region", MaxMR}, kindMW: {"memory window", MaxMW},
	kindAH: {"address handle", MaxAH}, kindCQ: {"completion queue", MaxCQ}, kindSRQ: {"shared receive queue", MaxSRQ},
	kindQP: {"queue pair", MaxQP},
}

func (k kind) String() string { return kindInfo[k].name }

// A resource is what all of a context's objects have. The context's lock guards it.
type resource struct {
	context   *Context
	kind      kind
	destroyed bool
	users     int32
	uses      [4]*resource
}

// addLocked counts a new object, and its references to others.
func (c *Context) addLocked(r *resource, k kind, uses ...*resource) error {
	for _, used := range uses {
		switch {
		case used.context != c:
			return fmt.Errorf("%w: the %v is another context's", ErrInvalid, used.kind)
		case used.destroyed:
			return used.goneError()
		}
	}
	if limit := kindInfo[k].limit; c.counts[k] >= limit {
		return fmt.Errorf("%w: the context has %d objects of the kind %v already", ErrNoMemory, limit, k)
	}
	c.counts[k]++
	*r = resource{context: c, kind: k}
	for i, used := range uses {
		r.uses[i] = used
		used.users++
	}
	return nil
}

func (r *resource) goneError() error {
	return fmt.Errorf("the %v has been destroyed: %w", r.kind, mad.ErrClosed)
}

// destroy ends an object that is not in use, and calls forget under the context's lock.
// If the context has gone, it does so whatever uses the object, and returns why that went.
func (r *resource) destroy(forget func()) error {
	c := r.context
	c.mu.Lock()
	defer c.mu.Unlock()
	cause := c.object.Cause()
	switch {
	case r.destroyed && cause == nil:
		return r.goneError()
	case r.users > 0 && cause == nil:
		return fmt.Errorf("%w: the %v is used by %d other objects", ErrBusy, r.kind, r.users)
	case r.destroyed:
		return cause
	}
	r.destroyed = true
	c.counts[r.kind]--
	for _, used := range r.uses {
		if used != nil {
			used.users--
		}
	}
	forget()
	return cause
}

// use runs f if the object and its context are still there.
func (r *resource) use(f func() error) error {
	c := r.context
	if err := c.object.Enter(); err != nil {
		return err
	}
	defer c.object.Leave()
	c.mu.Lock()
	destroyed := r.destroyed
	c.mu.Unlock()
	if destroyed {
		return r.goneError()
	}
	return f()
}
