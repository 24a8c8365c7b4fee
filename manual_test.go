package ibex_test

import (
	"errors"
	"testing"

	"github.com/ibex-fabric/ibex"
	"github.com/ibex-fabric/ibex/mad"
)

// The manual quotes this file.

func TestSurvivesUnplug(t *testing.T) {
	ctx := t.Context()
	cluster := must(ibex.Start(nil, ibex.Options{})) // or a topology from topology.Load
	defer cluster.Close()
	if err := cluster.Wait(ctx); err != nil {
		t.Fatal(err)
	}

	host := must(cluster.Host("node1"))
	client := mad.NewClient(must(host.OpenPort("mlx5_0", 1)))
	defer client.Close()

	if err := host.Unplug(ctx, "mlx5_0"); err != nil {
		t.Fatal(err)
	}
	if _, err := mad.Query(ctx, client, mad.NodeRecord{}, 0); !errors.Is(err, mad.ErrRemoved) {
		t.Errorf("got %v", err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestTheManualsCalls(t *testing.T) {
	ctx := t.Context()
	cluster := must(ibex.Start(nil, ibex.Options{}))
	defer cluster.Close()
	node1, node2 := must(cluster.Host("node1")), must(cluster.Host("node2"))
	settle(t, cluster)

	t.Run("TCP", func(t *testing.T) {
		listener := must(node2.Listen("tcp", ":80"))
		conn := must(node1.Dial(ctx, "tcp", "node2:80"))
		ok(t, must(listener.Accept()).Close(), conn.Close(), listener.Close())
	})
	t.Run("a stream", func(t *testing.T) {
		listener := must(node2.ListenStream(":5000"))
		conn := must(node1.DialStream(ctx, "node2:5000"))
		transport := ibex.TransportOf(conn) // ibex.TransportRC, or ibex.TransportTCP after a fallback
		ok(t, conn.Close(), listener.Close())
		if transport != ibex.TransportRC {
			t.Errorf("it went by %s", transport)
		}
	})
	t.Run("counters", func(t *testing.T) {
		port, lid := must(node1.OpenPort("mlx5_0", 1)), firstPort(cluster, "node2").LID
		defer port.Close()
		var counters mad.PortCountersExtended
		err := mad.NewClient(port).GetCounters(ctx, lid, 1, &counters) // or ResetCounters
		if err != nil || counters.RcvPackets == 0 {
			t.Errorf("got %+v, %v", counters, err)
		}
	})
}
