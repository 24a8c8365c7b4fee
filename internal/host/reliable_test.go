package host_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/access"
	"github.com/ibex-fabric/ibex/internal/host/rc"
	"github.com/ibex-fabric/ibex/mad"
)

type reliable struct {
	*access.RC
	domain *access.Domain
	lid    ib.LID
}

func newReliable(h *host.Host) reliable {
	domain := must(h.OpenDomain("mlx5_0", "test"))
	qp := must(domain.CreateRC(access.RCConfig{Port: 1, Rights: rc.RemoteWrite, Config: rc.Config{SendDepth: 1}}))
	return reliable{qp, domain, h.Devices()[0].Ports[0].Info.LID}
}

func (r reliable) connect(to reliable) error {
	return r.Connect(mad.Address{LID: to.lid}, rc.Inbound{Peer: to.Number(), MTU: ib.MTU256}, rc.Outbound{Timeout: 14, Retries: 7})
}

func (r reliable) post(text string, to rc.Span) error {
	w := fabric.NewWork()
	defer w.Run()
	return r.Post(w, rc.Request{Op: rc.Write, Buffer: rc.Bytes([]byte(text)), Remote: to})
}

// write returns how a write has completed, once all its retries have had their time.
func (r reliable) write(text string, to rc.Span) error {
	if err := r.post(text, to); err != nil {
		return err
	}
	time.Sleep(time.Second)
	if c, ok := r.Poll(); ok {
		return c.Err
	}
	return errors.New("the write did not complete")
}

func TestConnectionsAndKeysOutliveASleepButNotARemoval(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far, memory := newReliable(w.host), newReliable(must(w.cluster.Host("node8"))), []byte("....")
		span := must(near.domain.Register(memory, rc.LocalWrite|rc.RemoteWrite)).Span()
		w.ok(near.connect(far), far.connect(near), far.write("a", span))

		w.do("sleep")
		w.ok(far.post("b", span.Slice(1, 1)))
		if time.Sleep(400 * time.Millisecond); string(memory) != "a..." {
			w.Errorf("a sleeping adapter has written %q", memory)
		}
		w.do("wake")
		time.Sleep(100 * time.Millisecond)
		if c, ok := far.Poll(); !ok || c.Err != nil || string(memory) != "ab.." {
			w.Errorf("after the wake: %+v, %v, %q", c, ok, memory)
		}

		w.do("unplug mlx5_0", "plug mlx5_0")
		_, register := near.domain.Register(nil, 0)
		if err := far.write("c", span); !errors.Is(err, rc.ErrRetries) || string(memory) != "ab.." ||
			!errors.Is(register, mad.ErrRemoved) || !errors.Is(near.post("", span), mad.ErrRemoved) {
			w.Errorf("after a removal: %v, %q, %v", err, memory, register)
		}
	})
}

func TestOnlyThePeerReachesOnlyItsDomain(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far, memory := newReliable(w.host), newReliable(must(w.cluster.Host("node8"))), []byte("....")
		stranger, neighbour := newReliable(must(w.cluster.Host("node5"))), newReliable(w.host)
		w.ok(w.cluster.Wait(w.Context()), near.connect(far), far.connect(near), stranger.connect(near))
		own := must(near.domain.Register(memory, rc.LocalWrite|rc.RemoteWrite)).Span()
		if err := stranger.write("a", own); !errors.Is(err, rc.ErrRetries) {
			w.Errorf("a write from another LID: %v", err)
		}
		other := must(neighbour.domain.Register(memory, rc.LocalWrite|rc.RemoteWrite)).Span()
		if err := far.write("b", other); !errors.Is(err, rc.ErrRemoteAccess) || !errors.Is(near.Err(), rc.ErrRemoteAccess) {
			w.Errorf("a write with another domain's key: %v", err)
		}
		if string(memory) != "...." {
			w.Errorf("the memory is %q", memory)
		}
	})
}
