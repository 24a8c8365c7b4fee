//go:build linux

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/ibsim"
	"github.com/ibex-fabric/ibex/mad"
)

const (
	pathQueries  = 100_000
	pathsAtOnce  = 32
	pathsTimeout = 10 * time.Second
)

// askPaths times queries for the paths between random pairs of hosts.
func (s *simulator) askPaths(r results, name string) error {
	port, err := s.dial()
	if err != nil {
		return err
	}
	defer port.Close()
	self, err := port.Identify()
	if err != nil {
		return err
	}
	agent, err := port.Register(mad.Agent{Class: mad.ClassSA, Version: 2})
	if err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(1, 1))
	anyHost := func() ib.GID {
		return ib.MakeGID(ib.DefaultPrefix, s.tree.hosts[random.IntN(len(s.tree.hosts))].Adapters[0].Node.Ports[1].GUID)
	}
	out := mad.Message{Agent: agent, Peer: mad.Address{LID: self.SMLID, QP: ib.QP1}, Timeout: pathsTimeout, Data: make(mad.Datagram, mad.Size)}
	out.Data.Init(mad.ClassSA, mad.MethodGet, mad.AttrPathRecord, 0)
	(&mad.SAHeader{Components: mad.PathRecordSGID | mad.PathRecordDGID}).Encode(out.Data[mad.SAHeaderOffset:])

	var in mad.Message
	began := time.Now()
	for sent, answered := 0, 0; answered < pathQueries; answered++ {
		for ; sent < min(pathQueries, answered+pathsAtOnce); sent++ {
			out.Data.SetTID(uint64(sent))
			(&mad.PathRecord{SGID: anyHost(), DGID: anyHost()}).Encode(out.Data.Data())
			if err := port.Send(&out); err != nil {
				return err
			}
		}
		if err := port.Receive(s.bench.ctx, &in); err != nil {
			return err
		}
		if in.Err != nil || in.Data.Status() != mad.StatusOK {
			return fmt.Errorf("a path query failed: %v, %v", in.Err, in.Data.Status()) //nolint:errorlint // either may be nil
		}
	}
	r.add(pathRecords, name, measurement{took: time.Since(began)})
	return nil
}

// askIdleResponder finds the limit that ibsim and the client set: it asks a
// process that has taken the manager's place, and does nothing but answer.
func (s *simulator) askIdleResponder(r results) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	p, err := s.run(self, "-respond", s.name)
	if err != nil {
		return err
	}
	defer p.kill()
	if _, err := p.await(responding); err != nil {
		return err
	}
	return s.askPaths(r, "a responder that does nothing")
}

func respond(name string) error {
	port, err := ibsim.Dial(name, ibsim.Options{Host: os.Getenv("SIM_HOST")})
	if err != nil {
		return err
	}
	if _, err := port.Register(mad.Agent{Class: mad.ClassSA, Version: 2, Methods: []mad.Method{mad.MethodGet}}); err != nil {
		return err
	}
	if err := port.ClaimSM(); err != nil {
		return err
	}
	fmt.Println(responding)
	for m := new(mad.Message); err == nil; {
		if err = port.Receive(context.Background(), m); err == nil {
			m.Data.Answer(mad.StatusOK)
			err = port.Send(m)
		}
	}
	return err
}
