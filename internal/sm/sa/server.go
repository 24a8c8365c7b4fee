// Package sa is subnet administration: it answers queries from the snapshot
// that the manager last published, so no query waits for a sweep.
package sa

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/ibex-fabric/ibex/internal/sm/subnet"
	"github.com/ibex-fabric/ibex/mad"
)

const (
	// MaxReplySize limits the records of one reply, in bytes. It holds every
	// PortInfo record of the largest subnet, or the paths between all pairs of 724
	// ports. A query for more gets [mad.StatusNoResources].
	MaxReplySize = 32 << 20

	// maxQueued is how many requests may wait. Beyond it the newest is dropped
	// and counted, and its client retries.
	maxQueued = 2048
	// maxKeptBuffer is the largest reply buffer that is kept for the next.
	maxKeptBuffer = 64 << 10
)

// Config sets up a [Server].
type Config struct {
	Log *slog.Logger
	// Key marks a request as trusted. One with any other key but zero is dropped.
	Key uint64
	// RMPP says that the port can send long replies. Without it they are cut to
	// the records that fit in one datagram.
	RMPP bool
}

// A Server answers requests one at a time, in the order of their arrival.
type Server struct {
	port    mad.Port
	agent   mad.AgentID
	cfg     Config
	subnet  atomic.Pointer[subnet.Subnet]
	queue   chan *request
	dropped atomic.Uint64
}

type request struct {
	from mad.Address
	data [mad.Size]byte
}

var requests = sync.Pool{New: func() any { return new(request) }}

// New registers the SA's agent. The caller receives from the port, and passes
// that agent's messages to Enqueue.
func New(port mad.Port, cfg Config) (*Server, error) {
	agent, err := port.Register(mad.Agent{
		Class: mad.ClassSA, Version: mad.ClassSA.Version(), RMPP: cfg.RMPP,
		Methods: []mad.Method{
			mad.MethodGet, mad.MethodSet, mad.MethodGetTable, mad.MethodGetTraceTable, mad.MethodGetMulti, mad.MethodDelete,
		},
	})
	if err != nil {
		return nil, fmt.Errorf("register for subnet administration: %w", err)
	}
	return &Server{port: port, agent: agent, cfg: cfg, queue: make(chan *request, maxQueued)}, nil
}

// Publish replaces the snapshot. Before the first, queries get [mad.StatusBusy].
func (s *Server) Publish(net *subnet.Subnet) { s.subnet.Store(net) }

// Enqueue copies a request for Serve. It never waits.
func (s *Server) Enqueue(m *mad.Message) {
	if len(m.Data) < dataOffset {
		return
	}
	r := requests.Get().(*request)
	r.from = m.Peer
	clear(r.data[copy(r.data[:], m.Data):])
	select {
	case s.queue <- r:
	default:
		requests.Put(r)
		if n := s.dropped.Add(1); n&(n-1) == 0 { // ever more rarely, so that a flood does not fill the log
			s.cfg.Log.Warn("the SA's queue is full", "dropped", n)
		}
	}
}

// Serve answers requests until ctx ends.
func (s *Server) Serve(ctx context.Context) {
	var (
		q   query
		out = mad.Message{Agent: s.agent}
	)
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case r := <-s.queue:
			out.Peer, out.Data = r.from, q.answer(s.cfg, s.subnet.Load(), r.data[:])
			requests.Put(r)
			s.send(&out)
			if q.net, out.Data = nil, nil; cap(q.reply) > maxKeptBuffer {
				q.reply = nil
			}
		}
	}
}

func (s *Server) send(m *mad.Message) {
	if m.Data == nil {
		s.cfg.Log.Debug("SA request with a wrong key", "lid", m.Peer.LID)
	} else if err := s.port.Send(m); err != nil {
		s.cfg.Log.Debug("the SA cannot answer", "lid", m.Peer.LID, "error", err)
	}
}
