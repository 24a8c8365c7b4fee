package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/ibex-fabric/ibex/internal/attach"
	"github.com/ibex-fabric/ibex/internal/event"
	"github.com/ibex-fabric/ibex/internal/life"
	"github.com/ibex-fabric/ibex/internal/logs"
)

// events streams one JSON object a line. If the subscriber falls too far behind,
// the last is a failure.
func (s *Server) events(w http.ResponseWriter, r *http.Request) {
	sub, err := s.subscribe(r.FormValue("host"))
	if err != nil {
		respond(w, nil, err)
		return
	}
	defer sub.Close()
	w.Header().Set("Content-Type", "application/x-ndjson")
	encoder, response := json.NewEncoder(w), http.NewResponseController(w)
	for {
		e, err := sub.Next(life.NoWait)
		if errors.Is(err, context.Canceled) && response.Flush() == nil {
			e, err = sub.Next(r.Context())
		}
		if errors.Is(err, event.ErrOverrun) {
			_ = encoder.Encode(failure{err.Error()})
		}
		if err != nil || encoder.Encode(e) != nil {
			return
		}
	}
}

func (s *Server) subscribe(name string) (*event.Subscription, error) {
	const holder = "ibex events"
	if name == "" {
		return s.cluster.Subscribe(holder), nil
	}
	h, err := s.cluster.Host(name)
	if err != nil {
		return nil, err
	}
	return h.Subscribe(holder), nil
}

// attachProtocol is what the connection is upgraded to. The client sends nothing
// more until it has read all of upgraded, so no buffer holds part of what follows.
const (
	attachProtocol = "ibex-attach/1"
	upgraded       = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + attachProtocol + "\r\n\r\n"
)

func (s *Server) attach(w http.ResponseWriter, r *http.Request) {
	h, err := s.cluster.Host(r.FormValue("host"))
	if err == nil && r.Header.Get("Upgrade") != attachProtocol {
		err = fmt.Errorf("%w: this cluster speaks %s: run the ibex that started it", errBadRequest, attachProtocol)
	}
	if err == nil {
		err = s.object.Enter()
	}
	if err != nil {
		respond(w, nil, err)
		return
	}
	defer s.object.Leave()
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		respond(w, nil, err)
		return
	}
	defer conn.Close()
	unix, ok := conn.(*net.UnixConn)
	if !ok || conn.SetDeadline(time.Time{}) != nil {
		return
	}
	if _, err := io.WriteString(conn, upgraded); err != nil {
		return
	}
	log := logs.Attach.Of(s.log).With("host", h.Name())
	if err := attach.Serve(s.programs, unix, h, log); err != nil && s.programs.Err() == nil {
		log.Warn("a program's files failed", "error", err)
	}
}
