package cluster_test

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/fabric/event"
	"github.com/ibex-fabric/ibex/internal/life"
	"github.com/ibex-fabric/ibex/internal/logs"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
	"github.com/ibex-fabric/ibex/topology"
)

// newsOf takes the events of cables, switches and hosts that are waiting.
func newsOf(sub *event.Subscription) string {
	var news []string
	for e, err := sub.Next(life.NoWait); err == nil; e, err = sub.Next(life.NoWait) {
		if e.Name != "" {
			news = append(news, strings.TrimSpace(string(e.Kind)+" "+e.Name+" "+e.Peer))
		}
	}
	return strings.Join(news, "; ")
}

func TestCablesSwitchesAndHostsHaveEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := must(cluster.Start(must(topology.Load("fattree:radix=4,leaves=2,spines=1,hosts=2", topology.Options{})), cluster.Config{Boot: -1}))
		defer c.Close()
		sub := c.SubscribeAll("test")
		expect := func(err error, want, present string) {
			t.Helper()
			smtest.Check(t, err)
			if got := newsOf(sub); got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
			late := c.SubscribeAll("late")
			defer late.Close()
			if got := newsOf(late); got != present {
				t.Errorf("the present state is %q, want %q", got, present)
			}
		}
		const cut = "link-down leaf1:1 node1/mlx5_0:1"
		expect(c.Wait(t.Context()), "", "")
		expect(c.SetLink("node1/mlx5_0:1", false), cut, cut)
		expect(c.SetLink("leaf1:1", true), "link-up leaf1:1 node1/mlx5_0:1", "")
		expect(c.AddSwitch(cluster.NewNode{Name: "new", To: []string{"leaf1:2"}}), "switch-added new; link-added leaf1:2 new:1; link-up leaf1:2 new:1", "")
		expect(c.Inject(t.Context(), fault.Switch{Name: "new", Off: true}), "switch-off new; link-down leaf1:2 new:1", "link-down leaf1:2 new:1; switch-off new")
		expect(c.Inject(t.Context(), fault.Switch{Name: "new"}), "switch-on new; link-up leaf1:2 new:1", "")
		expect(c.RemoveSwitch("new"), "switch-off new; link-down leaf1:2 new:1; link-removed leaf1:2 new:1; switch-removed new", "")
		expect(c.RemoveHost("node1"), cut+"; link-removed leaf1:1 node1/mlx5_0:1; host-removed node1", "")
		expect(c.AddHost(cluster.NewNode{Name: "late"}), "host-added late", "")
		c.Close()
		if got := newsOf(sub); got != "" {
			t.Errorf("closing gives %s", got)
		}
	})
}

func TestTheLogIsNotFlooded(t *testing.T) {
	testenv.Slow(t)
	testenv.SlowUnderRace(t)
	logOf := func(managed bool, act func(t *testing.T, c *cluster.Cluster)) string {
		var out bytes.Buffer
		synctest.Test(t, func(t *testing.T) {
			levels := logs.Levels{Verbose: logs.Events}
			tree := must(topology.Load("fattree:radix=64,leaves=32,spines=32,hosts=32", topology.Options{}))
			c := must(cluster.Start(tree, cluster.Config{NoManager: !managed, NoIPoIB: true, Boot: -1, Log: levels.Logger(&out)}))
			defer c.Close()
			act(t, c)
		})
		return out.String()
	}
	expect := func(log string, mostLines int, parts ...string) {
		t.Helper()
		for _, part := range parts {
			if !strings.Contains(log, part) || strings.Count(log, "\n") > mostLines {
				t.Fatalf("want %q in at most %d lines:\n%s", part, mostLines, log)
			}
		}
	}
	flap := func(t *testing.T, c *cluster.Cluster, set string, every time.Duration) {
		smtest.Check(t, c.Inject(t.Context(), fault.Link{Name: set, Flap: new(fault.Duration(every))}))
	}
	expect(logOf(false, func(t *testing.T, c *cluster.Cluster) {
		smtest.Check(t, c.Inject(t.Context(), fault.Switch{Name: "spine1", Off: true}))
	}), 2, "msg=switch-off layer=events name=spine1", "cables=32 changes=32")
	expect(logOf(false, func(t *testing.T, c *cluster.Cluster) {
		flap(t, c, "spine1:1", 100*time.Millisecond)
		time.Sleep(time.Minute)
	}), 11, "msg=link-down", "msg=link-up", "spine1:1", "cables=1 ")
	expect(logOf(false, func(t *testing.T, c *cluster.Cluster) {
		flap(t, c, "spine*:*", 2*time.Second)
		time.Sleep(25 * time.Second)
		smtest.Check(t, c.SetLink("node7/mlx5_0:1", false))
	}), 40, "cables=1024 ", "peer=node7/mlx5_0:1")
	expect(logOf(true, func(t *testing.T, c *cluster.Cluster) {
		smtest.Check(t, c.Wait(t.Context()))
		flap(t, c, "spine2:*", time.Second)
		time.Sleep(9 * time.Second)
	}), 30, "a cable is held out", "more cables are held out")
}
