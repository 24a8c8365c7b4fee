// Package sa is subnet administration: it answers queries from the snapshot
// that the manager last published, so no query waits for a sweep.
//
// One goroutine, Serve's, owns all that clients register: groups, services,
// alias GUIDs and subscriptions. It shares only the exchange with the manager's.
package sa

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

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

// A Server serves requests one at a time, in the order of their arrival.
type Server struct {
	port     mad.Port
	agent    mad.AgentID
	cfg      Config
	queue    chan *request
	overflow tally // the manager's goroutine has it
	exchange exchange
	Counts   Counts

	// The rest belongs to Serve.
	net      *subnet.Subnet
	sweeping bool
	query    query
	out      mad.Message
	refusals tally
	registry
}

// A registry is all that a manager forgets when it stops being master.
type registry struct {
	groups   groups
	aliases  aliases
	services services
	informer informer
	held     heldReplies
	changes  Changes // not yet handed to the manager
}

type request struct {
	from mad.Address
	data [mad.Size]byte
}

var requests = sync.Pool{New: func() any { return new(request) }}

// New registers the SA's agent. The caller receives from the port, and passes
// that agent's requests to Enqueue, and its responses and timeouts to Reported.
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
	s := &Server{port: port, agent: agent, cfg: cfg, queue: make(chan *request, maxQueued)}
	s.exchange.bell = make(chan struct{}, 1)
	return s, nil
}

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
		s.Counts.note(m.Data, nil)
		s.overflow.warn(s.cfg.Log, "the SA's queue is full")
	}
}

// Serve answers requests until ctx ends.
func (s *Server) Serve(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-s.exchange.bell:
			s.catchUp()
		case r := <-s.queue:
			s.catchUp()
			s.serve(r)
			requests.Put(r)
		}
		s.handOver()
		s.sendReports()
	}
}

func (s *Server) serve(r *request) {
	if s.held.has(r) {
		return // a retry of what will be answered
	}
	q := &s.query
	reply := q.answer(s, r)
	s.Counts.note(r.data[:], reply)
	switch {
	case reply == nil:
		s.cfg.Log.Debug("SA request with a wrong key", "lid", r.from.LID)
	case !s.hold(r, reply, q.table.loads && q.isChange()):
		s.send(r.from, reply)
	}
	if cap(q.reply) > maxKeptBuffer {
		q.reply = nil
	}
	*q = query{reply: q.reply}
}

func (s *Server) send(to mad.Address, reply mad.Datagram) {
	s.out = mad.Message{Agent: s.agent, Peer: to, Data: reply}
	if err := s.port.Send(&s.out); err != nil {
		s.cfg.Log.Debug("the SA cannot answer", "lid", to.LID, "error", err)
	}
	s.out.Data = nil
}
