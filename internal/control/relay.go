package control

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/stream"
)

// relay serves POST /v1/stream?host=HOST, with listen=ADDRESS or connect=ADDRESS.
func (s *Server) relay(w http.ResponseWriter, r *http.Request) {
	listen, connect := r.URL.Query().Get("listen"), r.FormValue("connect")
	if (listen == "") == (connect == "") {
		respond(w, nil, fmt.Errorf("%w: want an address to listen on or one to connect to", errBadRequest))
		return
	}
	s.upgraded(w, r, relayProtocol, func(client *net.UnixConn, h *host.Host) {
		// A client that does not read must not hold up the cluster's end, but may hear why its stream has gone.
		defer context.AfterFunc(s.programs, func() { _ = client.SetDeadline(time.Now().Add(time.Second)) })()
		runRelay(s.programs, s.cluster.Closing(), client, func(ctx context.Context) (halfCloser, error) {
			c, err := openStream(ctx, client, h, listen, connect)
			half, _ := c.(halfCloser)
			return half, err
		})
	})
}

// openStream tells the client when it listens.
func openStream(ctx context.Context, client io.Writer, h *host.Host, listen, connect string) (net.Conn, error) {
	if connect != "" {
		return h.Streams().Dial(ctx, connect)
	}
	l, err := h.Streams().Listen(listen)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { l.Close() })()
	if err := writeFrame(client, frameListening, fmt.Appendf(nil, "%s listens on port %d", h.Name(), l.Addr().(*net.TCPAddr).Port)); err != nil {
		return nil, err
	}
	conn, err := l.Accept()
	if errors.Is(err, net.ErrClosed) && ctx.Err() == nil {
		err = fmt.Errorf("%s was removed while it listened", h.Name())
	}
	return conn, err
}

// A halfCloser is a stream or a TCP connection.
type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// A relayed is one client's stream. Only the goroutine of runRelay writes to the
// client, and only that of hear reads it.
type relayed struct {
	client net.Conn
	conn   chan halfCloser // for hear
	sent   chan error      // how the client's direction has ended
}

// runRelay names the end of the cluster as such, though a stream only sees its adapter go.
func runRelay(ctx context.Context, closing <-chan struct{}, client net.Conn, open func(context.Context) (halfCloser, error)) {
	rl := relayed{client: client, conn: make(chan halfCloser, 1), sent: make(chan error, 1)}
	ctx, cancel := context.WithCancelCause(ctx)
	var hearing sync.WaitGroup
	hearing.Go(func() { cancel(rl.hear()) })
	c, err := open(ctx)
	if err == nil {
		err = rl.join(ctx, c)
	}
	if cause := context.Cause(ctx); errors.Is(cause, errBadRequest) {
		err = cause
	}
	select {
	case <-closing:
		if err != nil {
			err = host.ErrClosed
		}
	default:
	}
	if err == nil {
		_ = writeFrame(client, frameDone, nil) // the client may be gone
	} else {
		_ = writeFrame(client, frameFailed, []byte(err.Error()))
	}
	cancel(nil)
	client.Close()
	hearing.Wait()
}

// join returns when both directions have ended. If the client goes before its
// own has, a stream is broken off, so that the peer does not take a part for the whole.
func (rl *relayed) join(ctx context.Context, c halfCloser) error {
	defer c.Close()
	transport, abort := "TCP over IPoIB", func() { c.Close() }
	if s, ok := c.(*stream.Conn); ok {
		transport, abort = "a reliable connection", s.Abort
	}
	defer context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), errFinished) {
			c.Close()
		} else {
			abort()
		}
	})()
	rl.conn <- c
	err := writeFrame(rl.client, frameConnected, fmt.Appendf(nil, "%v is connected to %v by %s", c.LocalAddr(), c.RemoteAddr(), transport))
	if err == nil {
		err = sendAll(rl.client, c)
	}
	if err != nil {
		return err
	}
	select {
	case err = <-rl.sent:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// errFinished says that a client has gone after the end of its data.
var errFinished = errors.New("the client has finished")

// hear writes what the client sends to the stream, and returns when the client
// has gone or broken the protocol.
func (rl *relayed) hear() error {
	from := bufio.NewReader(rl.client)
	if _, err := from.Peek(1); err != nil {
		return err
	}
	var c halfCloser
	select {
	case c = <-rl.conn:
	default:
		return fmt.Errorf("%w: a frame before there is a connection", errBadRequest)
	}
	var body []byte
	var failed error // after a write has, the rest is dropped: the reading says why, or ends
	for {
		kind, next, err := readFrame(from, body)
		switch body = next; {
		case err != nil:
			return err
		case kind == frameEnd:
			if failed == nil {
				rl.sent <- c.CloseWrite()
			}
			_, _ = io.Copy(io.Discard, from) // however it ends, the client has gone
			return errFinished
		case kind != frameData:
			return fmt.Errorf("%w: a frame of kind %q", errBadRequest, kind)
		case failed == nil:
			if _, failed = c.Write(body); failed != nil {
				rl.sent <- failed
			}
		}
	}
}
