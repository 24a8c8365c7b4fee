package stress

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/access"
	"github.com/ibex-fabric/ibex/internal/host/hca"
	"github.com/ibex-fabric/ibex/internal/life"
	"github.com/ibex-fabric/ibex/mad"
)

const (
	datagramSize = 512
	datagramQKey = 0x1bec
)

// datagrams go to and fro between a queue pair on the client's adapter and one
// on the peer.
type datagrams struct {
	near, far endpoint
	payload   [datagramSize]byte
	sequence  uint64
}

type endpoint struct {
	domain  *access.Domain
	cq      *access.CQ
	qp      *access.QP
	address mad.Address // as it was at the start: a sleep must not change it
}

func newDatagrams(p *peer, h *host.Host, device, holder string, lid ib.LID) (*datagrams, error) {
	d := new(datagrams)
	if err := d.near.open(h, device, holder, lid); err != nil {
		return nil, err
	}
	return d, d.far.open(p.Host, "", holder, p.lid)
}

func (e *endpoint) open(h *host.Host, device, holder string, lid ib.LID) (err error) {
	if e.domain, err = h.OpenDomain(device, holder); err != nil {
		return err
	}
	if e.cq, err = e.domain.CreateCQ(hca.NewCQ(1)); err != nil {
		return err
	}
	if e.qp, err = e.cq.CreateQP(access.QPConfig{Port: 1, QKey: datagramQKey, Depth: 1}); err != nil {
		return err
	}
	e.address = mad.Address{LID: lid, QP: e.qp.Number(), QKey: datagramQKey}
	return e.qp.Post(hca.Receive{Buffer: make([]byte, datagramSize)})
}

var errDatagramLost = errors.New("a datagram was lost")

// exchange sends a datagram each way.
func (d *datagrams) exchange(e exposure) error {
	for _, way := range [][2]*endpoint{{&d.near, &d.far}, {&d.far, &d.near}} {
		d.sequence++
		binary.BigEndian.PutUint64(d.payload[datagramSize-8:], d.sequence)
		err := way[0].pass(way[1], d.payload[:])
		if err != nil && (e < suspended || !errors.Is(err, errDatagramLost) && !errors.Is(err, access.ErrAsleep)) {
			return err
		}
	}
	return nil
}

// pass knows at once whether a datagram was lost, as it travels on this goroutine.
func (e *endpoint) pass(to *endpoint, payload []byte) error {
	w := fabric.NewWork()
	err := e.qp.Send(w, &to.address, payload)
	w.Run()
	if err != nil {
		return fmt.Errorf("send a datagram: %w", err)
	}
	c, err := to.cq.Wait(life.NoWait)
	switch {
	case errors.Is(err, context.Canceled):
		return errDatagramLost
	case err != nil:
		return fmt.Errorf("wait for a datagram: %w", err)
	case !bytes.Equal(c.Buffer, payload) || c.From.QP != e.address.QP:
		return errors.New("a datagram came that was not the one sent")
	}
	return to.qp.Post(c.Receive)
}
