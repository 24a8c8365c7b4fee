package stress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ibex-fabric/ibex/internal/fabric/event"
	"github.com/ibex-fabric/ibex/internal/fifo"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/mad"
)

// Manners are how a client takes the notice of a removal.
type manners string

const (
	polite   manners = "polite"   // it closes its handles
	deaf     manners = "deaf"     // it does not listen
	stubborn manners = "stubborn" // it listens, and never lets go
)

// An exposure is what a change may do to a client's I/O.
type exposure uint8

const (
	untouched   exposure = iota // nothing
	managerless                 // its SA queries may fail
	suspended                   // anything may be lost, but its handles stay good
	removed                     // its handles may fail too
)

// A client uses one adapter in every way there is.
type client struct {
	name     string
	device   string
	manners  manners
	exposure exposure
	notices  *event.Subscription // nil if it is deaf
	requests *requester
	pairs    *queuePairs
	packets  *packets // these two are nil on the peer
	socket   *socket

	running sync.WaitGroup
	stop    context.CancelFunc
	errs    []error // one for each kind of I/O
}

func clientName(m manners, h *host.Host, device string) string {
	return fmt.Sprintf("%s client of %s/%s", m, h.Name(), device)
}

func (r *rig) newClient(h *host.Host, device string, m manners, e exposure) (*client, error) {
	c := &client{name: clientName(m, h, device), device: device, manners: m, exposure: e}
	if m != deaf {
		c.notices = h.Subscribe(c.name)
	}
	var err error
	c.requests, err = newRequester(r, h, device, c.name)
	if err == nil {
		c.pairs, err = newQueuePairs(r, h, device, c.name, c.requests.self.LID)
	}
	if err == nil && h != r.peer.Host {
		c.packets, err = newPackets(r, h, device)
	}
	if err == nil && c.packets != nil {
		c.socket, err = r.newSocket(h, device)
	}
	if err != nil {
		c.close()
		return nil, fmt.Errorf("%s: %w", c.name, err)
	}
	return c, nil
}

// start keeps the adapter busy until stop, and counts operations in the load's.
func (c *client) start(l *load) {
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	exchanges := []func(exposure) error{c.pairs.exchange}
	if c.packets != nil {
		exchanges = append(exchanges, c.packets.exchange, c.socket.exchange)
	}
	c.errs = make([]error, 1+len(exchanges))
	// The others seldom wait, so the requests set their pace, or they would take all the time.
	paces := make([]chan struct{}, len(exchanges))
	for i, exchange := range exchanges {
		paces[i] = make(chan struct{}, 1)
		c.running.Go(func() {
			for range paces[i] {
				c.errs[1+i] = exchange(c.exposure)
				if c.errs[1+i] != nil {
					return
				}
			}
		})
	}
	c.running.Go(func() {
		for _, pace := range paces {
			defer close(pace)
		}
		for ctx.Err() == nil && c.errs[0] == nil {
			for _, pace := range paces {
				fifo.Signal(pace)
			}
			c.errs[0] = c.requests.advance(c.exposure)
			l.done.Add(1)
			l.yield()
		}
		if c.errs[0] == nil {
			c.errs[0] = c.requests.drain(c.exposure)
		}
	})
	if c.manners == polite {
		c.running.Go(func() { c.heed(ctx) })
	}
}

func (c *client) heed(ctx context.Context) {
	for {
		e, err := c.notices.Next(ctx)
		if err != nil {
			return
		}
		if e.Kind == event.AdapterRemoving && e.Device == c.device {
			c.closeHandles()
		}
	}
}

// finish follows stop. It waits for every request to complete, and judges how the I/O ended.
func (c *client) finish() error {
	c.running.Wait()
	for _, err := range c.errs {
		if err != nil && (c.exposure != removed || !c.isGone(err)) {
			return fmt.Errorf("%s: %w", c.name, err)
		}
	}
	return nil
}

func (c *client) isGone(err error) bool {
	return errors.Is(err, mad.ErrRemoved) || c.manners == polite && errors.Is(err, mad.ErrClosed)
}

// probe does each thing once, and takes no excuse.
func (c *client) probe(endPorts int) error {
	err := c.requests.probe(endPorts)
	if err == nil {
		err = c.pairs.exchange(untouched)
	}
	if err == nil && c.packets != nil {
		err = cmp.Or(c.packets.probe(), c.socket.probe())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", c.name, err)
	}
	return nil
}

// checkDead makes sure that the handles of a removed adapter still fail.
func (c *client) checkDead() error {
	_, identify := c.requests.port.Identify()
	_, register := c.requests.port.Register(mad.Agent{Class: mad.ClassSA})
	_, create := c.pairs.near.context.AllocPD()
	for _, err := range []error{identify, register, create, c.pairs.exchange(untouched), c.socket.exchange(untouched)} {
		if !c.isGone(err) {
			return fmt.Errorf("%s: a handle from before the removal gives %v", c.name, err) //nolint:errorlint // it may be nil
		}
	}
	return nil
}

func (c *client) closeHandles() {
	if c.requests != nil {
		c.requests.port.Close()
	}
	if c.pairs != nil {
		c.pairs.near.context.Close()
	}
}

func (c *client) close() {
	c.closeHandles()
	if c.pairs != nil {
		c.pairs.far.context.Close()
	}
	if c.packets != nil {
		c.packets.socket.Close()
	}
	if c.socket != nil {
		c.socket.close()
	}
	if c.notices != nil {
		c.notices.Close()
	}
}
