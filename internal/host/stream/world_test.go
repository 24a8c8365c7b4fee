package stream_test

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/stream"
	"github.com/ibex-fabric/ibex/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A world is two hosts with a spine between their leaves, and a listener on the far one.
type world struct {
	testing.TB
	cluster   *cluster.Cluster
	near, far *host.Host
	listener  *stream.Listener
}

func newWorld(t testing.TB) *world {
	w := &world{TB: t}
	w.cluster = must(cluster.Start(must(topology.Load("", topology.Options{})), cluster.Config{Boot: -1}))
	t.Cleanup(func() {
		w.cluster.Close()
		for _, h := range []*host.Host{w.near, w.far} {
			if broken := h.Recorder().Broken(); len(broken) > 0 {
				t.Errorf("%s broke rules: %v", h.Name(), broken)
			}
		}
	})
	w.near, w.far = must(w.cluster.Host("node1")), must(w.cluster.Host("node8"))
	w.settle()
	w.listener = must(w.far.Streams().Listen(":5000"))
	return w
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) { test(newWorld(t)) })
}

// withTCP runs in real time, as the in-process IP stack cannot under synctest.
func withTCP(t *testing.T, test func(*world)) { test(newWorld(t)) }

func (w *world) ok(errs ...error) {
	w.Helper()
	if err := errors.Join(errs...); err != nil {
		w.Fatal(err)
	}
}

func (w *world) fails(what string, err, want error) {
	w.Helper()
	if !errors.Is(err, want) {
		w.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func (w *world) settle() { w.ok(w.cluster.Wait(context.Background())) }

// do makes requests such as "disable mlx5_0".
func (w *world) do(h *host.Host, requests ...string) {
	w.Helper()
	for _, text := range requests {
		action, device, _ := strings.Cut(text, " ")
		w.ok(h.Do(context.Background(), host.Request{Action: host.Action(action), Device: device}))
	}
}

func (w *world) dial(port int) (net.Conn, error) {
	return w.near.Streams().Dial(context.Background(), "node8:"+strconv.Itoa(port))
}

// pair returns both ends of a new stream.
func (w *world) pair() (near, far *stream.Conn) {
	w.Helper()
	dialled, err := w.dial(5000)
	w.ok(err)
	return dialled.(*stream.Conn), must(w.listener.Accept()).(*stream.Conn)
}

// later runs a call that may block, and returns its error when asked.
func later(call func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() error { return <-done }
}

func read(c net.Conn, size int) error {
	_, err := c.Read(make([]byte, size))
	return err
}

func write(c net.Conn, size int) error {
	_, err := c.Write(make([]byte, size))
	return err
}
