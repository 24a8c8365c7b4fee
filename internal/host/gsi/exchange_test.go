package gsi_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/mad"
)

func nodeInfoRequests(agent mad.AgentID, paths ...[]uint8) (smps []mad.Message) {
	for i, path := range paths {
		m := mad.Message{Agent: agent, Timeout: time.Second, Retries: 1, Data: make(mad.Datagram, mad.Size)}
		m.Peer = mad.SMP(m.Data).Init(mad.Route{Path: path}, 0, mad.MethodGet, mad.AttrNodeInfo, 0)
		m.Data.SetTID(uint64(i + 1))
		smps = append(smps, m)
	}
	return smps
}

func TestEachSMPOfAnExchangeCompletesOnce(t *testing.T) {
	t.Parallel()
	inPair(t, func(p pair) {
		e := p.open(p.a, false)
		agent := must(e.Register(mad.Agent{Class: mad.ClassSubnetDirected, Version: 1}))
		smtest.LoseSMPs(p, p.cluster, "spine1", fabric.Loss{Share: 1})
		// The switch; the adapter itself; nowhere; the silent spine; a port that the adapter lacks.
		smps := nodeInfoRequests(agent, []uint8{1}, nil, []uint8{1, 99}, []uint8{1, 7}, []uint8{9})
		start := time.Now()
		p.ok(e.Exchange(smps))
		for i, want := range map[int]ib.NodeType{0: ib.Switch, 1: ib.Adapter} {
			var info mad.NodeInfo
			if info.Decode(mad.SMP(smps[i].Data).Data()); !smps[i].Data.IsResponse() || info.Type != want {
				p.Errorf("SMP %d: %v of a %v", i, smps[i].Data.Method(), info.Type)
			}
		}
		if !errors.Is(smps[4].Err, mad.ErrInvalid) || e.UnderWay() != 2 || len(e.waiting()) != 0 {
			p.Errorf("%d under way, and the one that cannot leave has %v", e.UnderWay(), smps[4].Err)
		}

		smtest.LoseSMPs(p, p.cluster, "spine1", fabric.Loss{})
		if m := e.next(); m.Err != nil || uint32(m.Data.TID()) != 4 || time.Since(start) != time.Second {
			p.Errorf("the retry ended with %v for %#x after %v", m.Err, m.Data.TID(), time.Since(start))
		}
		if m := e.next(); !errors.Is(m.Err, mad.ErrTimeout) || uint32(m.Data.TID()) != 3 || e.UnderWay() != 0 {
			p.Errorf("the last ended with %v for %#x", m.Err, m.Data.TID())
		}

		if other := nodeInfoRequests(0, nil); e.Exchange(other) != nil || !errors.Is(other[0].Err, mad.ErrInvalid) {
			p.Errorf("an agent on QP1 gets %v", other[0].Err)
		}
		p.ok(e.Close())
		if err := e.Exchange(smps); !errors.Is(err, mad.ErrClosed) {
			p.Errorf("a closed port gives %v", err)
		}
	})
}
