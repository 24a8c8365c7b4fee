package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/control"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
)

// These are not scripts, as each step waits for a line of a command that is still running.
type streamRig struct {
	*testing.T
	cluster *cluster.Cluster
	server  *control.Server
	socket  string
}

// shortDirectory has a path short enough for a socket, which t.TempDir may not.
func shortDirectory(t *testing.T) string {
	dir := smtest.Must(os.MkdirTemp("", "ibex"))(t)
	t.Cleanup(func() { smtest.Check(t, os.RemoveAll(dir)) })
	return dir
}

func newStreamRig(t *testing.T) *streamRig {
	r := &streamRig{T: t, socket: filepath.Join(shortDirectory(t), "sock")}
	r.cluster = smtest.Must(cluster.Start(smtest.Load(t, "fattree:radix=4,levels=2"), cluster.Config{}))(t)
	r.server = control.Serve(smtest.Must(control.Listen(r.socket))(t), r.cluster, slog.New(slog.DiscardHandler))
	t.Cleanup(r.server.Close)
	smtest.Check(t, r.cluster.Wait(t.Context()))
	return r
}

type streamEnd struct {
	*testing.T
	cmd   *exec.Cmd
	in    io.WriteCloser
	out   io.Reader
	notes *bufio.Reader
}

func (r *streamRig) start(args string) *streamEnd { return r.startWriting(nil, args) }

// startWriting has the output go to a file, unless that is nil.
func (r *streamRig) startWriting(output *os.File, args string) *streamEnd {
	ctx, cancel := context.WithTimeout(r.Context(), testenv.HangTimeout)
	cmd := exec.CommandContext(ctx, "ibex", append([]string{"stream", "--socket", r.socket}, strings.Fields(args)...)...)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	e := &streamEnd{r.T, cmd, smtest.Must(cmd.StdinPipe())(r), smtest.Must(cmd.StdoutPipe())(r), bufio.NewReader(smtest.Must(cmd.StderrPipe())(r))}
	if output != nil {
		cmd.Stdout = output
	}
	smtest.Check(r, cmd.Start())
	r.Cleanup(func() {
		cancel()
		_ = cmd.Wait() // it has been waited for, or has just been killed
	})
	return e
}

func (e *streamEnd) says(want string) *streamEnd {
	e.Helper()
	if line, _ := e.notes.ReadString('\n'); !strings.Contains(line, want) {
		e.Fatalf("%v said %q, want %q", e.cmd.Args[4:], line, want)
	}
	return e
}

func (e *streamEnd) exits(status int) {
	e.Helper()
	more, _ := io.ReadAll(e.notes)
	if err := e.cmd.Wait(); e.cmd.ProcessState.ExitCode() != status || len(more) > 0 {
		e.Errorf("%v said %q and ended with %v, want status %d", e.cmd.Args[4:], more, err, status)
	}
}

// sends passes all of data through to the other end's output, which then ends.
func (e *streamEnd) sends(data []byte, to io.Reader) {
	e.Helper()
	go func() {
		_, _ = e.in.Write(data) // what is missing shows at the other end
		e.in.Close()
	}()
	if got, err := io.ReadAll(to); err != nil || !bytes.Equal(got, data) {
		e.Fatalf("%d bytes came of %d, or others: %v", len(got), len(data), err)
	}
}

func (r *streamRig) connected() (listener, dialler *streamEnd) {
	listener = r.start("listen node2 5000").says("node2 listens on port 5000")
	dialler = r.start("connect node1 node2 5000").says(":5000 by a reliable connection")
	return listener.says("by a reliable connection"), dialler
}

func TestStreamCarriesEachWayInTurn(t *testing.T) {
	listener, dialler := newStreamRig(t).connected()
	data := make([]byte, 8<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	dialler.sends(data, listener.out)
	listener.sends([]byte("thanks"), dialler.out)
	listener.exits(0)
	dialler.exits(0)
}

func TestStreamFallsBackToTCP(t *testing.T) {
	r := newStreamRig(t)
	r.start("connect node1 node2 5000").says("refused").exits(1)
	l := smtest.Must(smtest.Must(r.cluster.Host("node2"))(t).Network().Listen("tcp", ":5000"))(t)
	defer l.Close()
	dialler := r.start("connect node1 node2 5000").says("by TCP over IPoIB")
	c := smtest.Must(l.Accept())(t)
	dialler.sends([]byte("hello"), c)
	c.Close()
	dialler.exits(0)
}

func TestStreamSaysWhyItFailed(t *testing.T) {
	t.Run("the adapter is removed", func(t *testing.T) {
		r := newStreamRig(t)
		listener, dialler := r.connected()
		smtest.Check(t, r.cluster.Inject(t.Context(), fault.Adapter{Name: "node2/mlx5_0", Action: host.Unplug}))
		listener.says(": adapter was removed").exits(1)
		dialler.says("the peer's adapter was removed").exits(1)
	})
	t.Run("the other command is killed", func(t *testing.T) {
		listener, dialler := newStreamRig(t).connected()
		smtest.Check(t, dialler.cmd.Process.Kill())
		listener.says("the peer broke off").exits(1)
	})
	t.Run("the cluster goes down", func(t *testing.T) {
		r := newStreamRig(t)
		listener, dialler := r.connected()
		waiting := r.start("listen node3 5000").says("listens")
		r.server.Close()
		waiting.says("has been shut down").exits(1)
		listener.says("has been shut down").exits(1)
		dialler.says("has been shut down").exits(1)
	})
	t.Run("it is asked for the impossible", func(t *testing.T) {
		r := newStreamRig(t)
		first := r.start("listen node2 5000").says("listens")
		r.start("listen node2 5000").says("in use").exits(1)
		r.start("listen nod2 5000").says("node2").exits(1)
		r.start("connect node1 nod2 5000").says("node2").exits(1)
		r.start("connect node1 node2 0").says("not a port").says("--help").exits(2)

		smtest.Check(t, first.cmd.Process.Kill())
		h := smtest.Must(r.cluster.Host("node2"))(t)
		testenv.Eventually(t, "the port of a killed listener to be free", func() bool {
			l, err := h.Streams().Listen(":5000")
			return err == nil && l.Close() == nil
		})
	})
}

func TestStreamFailsIfItsDataIsNotWrittenOut(t *testing.T) {
	r := newStreamRig(t)
	unwritable := smtest.Must(os.Open(os.DevNull))(t)
	defer unwritable.Close()
	for _, peer := range []string{"node1 node2", "node2 node2", "node2 localhost"} {
		for _, size := range []int{5, 1 << 20} {
			listener := r.startWriting(unwritable, "listen node2 5000").says("listens")
			listener.in.Close()
			dialler := r.start("connect " + peer + " 5000").says("is connected")
			if _, err := io.ReadAll(dialler.out); err != nil { // the listener's direction has ended well
				t.Fatal(err)
			}
			_, _ = dialler.in.Write(make([]byte, size)) // it may have failed already
			dialler.in.Close()
			listener.says("is connected").says("write /dev/stdout").exits(1)
			dialler.says("ibex: ").exits(1)
		}
	}
}

func TestAKilledSenderResetsTCP(t *testing.T) {
	r := newStreamRig(t)
	network := smtest.Must(r.cluster.Host("node2"))(t).Network()
	l := smtest.Must(network.Listen("tcp", ":5000"))(t)
	defer l.Close()
	dialler := r.start("connect node1 node2 5000").says("by TCP")
	accepted := smtest.Must(l.Accept())(t)
	listener := r.start("listen node1 5000").says("listens")
	dialled := smtest.Must(network.Dial(t.Context(), "tcp", "node1:5000"))(t)
	for sender, conn := range map[*streamEnd]net.Conn{dialler: accepted, listener.says("by TCP"): dialled} {
		defer conn.Close()
		smtest.Must(io.WriteString(sender.in, "half"))(t)
		smtest.Must(io.ReadFull(conn, make([]byte, 4)))(t)
		smtest.Check(t, sender.cmd.Process.Kill())
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the peer of %v got %v", sender.cmd.Args[4:], err)
		}
	}
}
