package ipoib_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/ipoib"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
)

func (w *world) connect(network, to string) (near, far net.Conn) {
	listener := must(w.host("node5").Network().Listen("tcp", ":80"))
	defer listener.Close()
	near = must(w.host("node1").Network().Dial(w.Context(), network, to+":80"))
	far = must(listener.Accept())
	w.ok(near.SetDeadline(time.Now().Add(testenv.HangTimeout)), far.SetDeadline(time.Now().Add(testenv.HangTimeout)))
	return near, far
}

// transfer makes a change when a quarter has arrived.
func (w *world) transfer(near, far net.Conn, change func()) {
	size := int64(16 << 20)
	if testenv.Race {
		size /= 2
	}
	sent, got, done := sha256.New(), sha256.New(), make(chan error)
	go func() {
		_, err := io.CopyN(io.MultiWriter(near, sent), rand.NewChaCha8([32]byte{}), size)
		done <- errors.Join(err, near.Close())
	}()
	must(io.CopyN(got, far, size/4))
	change()
	must(io.Copy(got, far))
	w.ok(<-done, far.Close())
	if !bytes.Equal(sent.Sum(nil), got.Sum(nil)) {
		w.Error("the checksums differ")
	}
	if timeouts := ipoib.Timeouts(w.host("node1").Network()); timeouts > 20 {
		w.Errorf("it crawled, through %d timeouts", timeouts)
	}
}

func TestTCPFinishesWhenItsCableIsCut(t *testing.T) {
	w := start(t, "", cluster.Config{})
	near, far := w.connect("tcp", "node5")
	w.transfer(near, far, func() {
		busiest, most := "", uint64(0)
		for _, p := range must(w.HostStatus("leaf1")).Nodes[0].Ports {
			if n := must(w.Counters(p.Name))["PortXmitData"]; len(p.Peer) > 5 && p.Peer[:5] == "spine" && n > most {
				busiest, most = p.Name, n
			}
		}
		if most < 1<<18 {
			t.Fatalf("no cable between switches carries the transfer: %s has %d words", busiest, most)
		}
		w.ok(w.SetLink(busiest, false))
	})
}

func TestTCPGoesOnAfterSleepAndAfterAnAdaptersReturn(t *testing.T) {
	for network, change := range map[string]func(*world){
		"tcp4": func(w *world) {
			w.then(w.Inject(w.Context(), fault.Power{Name: "node1", Action: host.Sleep}))
			w.then(w.Inject(w.Context(), fault.Power{Name: "node1", Action: host.Wake}))
		},
		"tcp6": func(w *world) {
			w.then(w.Inject(w.Context(), fault.Adapter{Name: "node5/mlx5_0", Action: host.Disable}))
			w.then(w.Inject(w.Context(), fault.Adapter{Name: "node5/mlx5_0", Action: host.Enable}))
		},
	} {
		w := start(t, "", cluster.Config{})
		near, far := w.connect(network, "node5")
		w.transfer(near, far, func() { change(w) })
	}
}

func TestUDPByEveryKindOfAddress(t *testing.T) {
	w := start(t, "", cluster.Config{})
	linkLocal := fmt.Sprintf("[%v%%ib0]:53", w.status("node5 ib0").Addresses[2].Addr())
	for _, to := range [][3]string{
		{"udp", "node5:53", ":53"}, {"udp6", "node5:53", ":53"}, {"udp6", "node5-ib1:53", "node5-ib1:53"},
		{"udp4", "10.0.0.13:53", "node5-ib1:53"}, {"udp", linkLocal, linkLocal},
	} {
		server := must(w.host("node5").Network().ListenPacket(to[0], to[2]))
		client := must(w.host("node1").Network().Dial(t.Context(), to[0], to[1]))
		w.ok(client.SetDeadline(time.Now().Add(testenv.HangTimeout)), server.SetDeadline(time.Now().Add(testenv.HangTimeout)))
		buf := make([]byte, 9000) // in fragments
		must(client.Write(buf))
		size, from, err := server.ReadFrom(buf)
		w.ok(err)
		must(server.WriteTo(buf[:size-1], from))
		if size := must(client.Read(buf)); size != 8999 {
			t.Errorf("%v: %d bytes came back", to, size)
		}
		w.ok(client.Close(), server.Close())
	}
}

func TestOnlyAListenerKeepsAnotherFromItsPort(t *testing.T) {
	w := start(t, "", cluster.Config{})
	network := w.host("node5").Network()
	near, far := w.connect("tcp", "node5")
	w.ok(must(network.Listen("tcp", ":80")).Close())
	// The end that closes first stays in time-wait.
	w.ok(far.Close())
	must(io.ReadAll(near))
	w.ok(near.Close())
	for _, test := range []struct {
		first, second [2]string
		want          error
	}{
		{[2]string{"tcp", ":80"}, [2]string{"tcp", "node5:80"}, syscall.EADDRINUSE},
		{[2]string{"tcp6", "node5:80"}, [2]string{"tcp", ":80"}, syscall.EADDRINUSE},
		{[2]string{"tcp4", ":80"}, [2]string{"tcp", ":80"}, syscall.EADDRINUSE},
		{[2]string{"tcp", "node5:80"}, [2]string{"tcp", "node5-ib1:80"}, nil},
		{[2]string{"tcp4", ":80"}, [2]string{"tcp6", ":80"}, nil},
	} {
		first := must(network.Listen(test.first[0], test.first[1]))
		second, err := network.Listen(test.second[0], test.second[1])
		if !errors.Is(err, test.want) {
			t.Errorf("%v beside %v: got %v, want %v", test.second, test.first, err, test.want)
		}
		if w.ok(first.Close()); err == nil {
			w.ok(second.Close())
		}
	}
}

func TestASocketKnowsItsPeerAfterTheEnd(t *testing.T) {
	w := start(t, "", cluster.Config{})
	near, far := w.connect("tcp", "node5")
	datagrams := must(w.host("node1").Network().Dial(t.Context(), "udp", "node5:53"))
	source := near.LocalAddr().String()
	must(near.Write([]byte("ab")))
	must(far.Read(make([]byte, 1)))
	if n, err := far.Read(nil); n != 0 || err != nil {
		t.Errorf("an empty read: %d, %v", n, err)
	}
	w.ok(far.Close(), datagrams.Close())
	if _, err := near.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a close with a byte unread gave %v", err)
	}
	if got, want := fmt.Sprint(near.RemoteAddr(), far.RemoteAddr(), datagrams.RemoteAddr()), "10.0.0.5:80 "+source+" 10.0.0.5:53"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTCPWritesAreNotInterleaved(t *testing.T) {
	w := start(t, "", cluster.Config{})
	near, far := w.connect("tcp", "node5")
	const writers, size = 3, 3 << 20 // each is more than the buffers hold
	for n := range writers {
		go func() { _, _ = near.Write(bytes.Repeat([]byte{byte(n)}, size)) }()
	}
	got := make([]byte, size)
	for range writers {
		must(io.ReadFull(far, got))
		if own := bytes.Count(got, got[:1]); own != size {
			t.Errorf("%d bytes of other writes came within one", size-own)
		}
	}
}

func TestUDPBroadcasts(t *testing.T) {
	w := start(t, "", cluster.Config{})
	server := must(w.host("node5").Network().ListenPacket("udp4", ":9"))
	w.ok(server.SetDeadline(time.Now().Add(testenv.HangTimeout)))
	for _, to := range []string{"10.0.255.255:9", "255.255.255.255:9"} {
		must(must(w.host("node1").Network().Dial(t.Context(), "udp", to)).Write([]byte(to)))
		// A broadcast arrives by each of the host's interfaces.
		for buf := make([]byte, 32); !bytes.HasPrefix(buf, []byte(to)); {
			_, _, err := server.ReadFrom(buf)
			w.ok(err)
		}
	}
}

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	w := start(t, "", cluster.Config{})
	network := w.host("node1").Network()
	is := func(want error) func(any, error) {
		return func(_ any, err error) {
			t.Helper()
			if !errors.Is(err, want) || !errors.As(err, new(*net.OpError)) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
	}
	is(syscall.ECONNREFUSED)(network.Dial(t.Context(), "tcp", "node2:1"))
	is(ipoib.ErrUnreachable)(network.Dial(t.Context(), "tcp", "192.0.2.1:1"))
	is(net.UnknownNetworkError("unix"))(network.Dial(t.Context(), "unix", "node2:1"))
	closed, open := must(network.Listen("tcp", "localhost:1")), must(network.Listen("tcp", ":2"))
	is(syscall.EADDRINUSE)(network.Listen("tcp", ":2"))
	is(syscall.EADDRNOTAVAIL)(network.Listen("tcp", "node2:3"))
	closed.Close()
	is(net.ErrClosed)(closed.Accept())

	near, _ := w.connect("tcp", "node5")
	w.ok(near.SetReadDeadline(time.Now()))
	is(os.ErrDeadlineExceeded)(near.Read(make([]byte, 1)))
	w.ok(near.SetReadDeadline(time.Time{}))
	time.AfterFunc(time.Millisecond, w.Close)
	is(net.ErrClosed)(open.Accept())
	is(net.ErrClosed)(near.Read(make([]byte, 1)))
	is(host.ErrClosed)(network.Listen("tcp", ":3"))
}
