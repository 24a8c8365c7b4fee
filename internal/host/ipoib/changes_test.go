package ipoib_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/ipoib"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/mad"
)

func (w *world) manage(on string, cfg sm.Config) *sm.Manager {
	m := must(sm.Start(must(w.host(on).OpenPort("", 0, "manager")), cfg))
	w.Cleanup(func() { m.Close() })
	time.Sleep(time.Second)
	w.then()
	return m
}

func TestNoPingIsLostWhenTheStandbyTakesOver(t *testing.T) {
	t.Parallel()
	inBubble(t, cluster.Config{NoManager: true}, func(w *world) {
		master := w.manage("spine1", sm.Config{Priority: 9})
		standby := w.manage("spine2", sm.Config{Priority: 1})
		w.mustTalk(subject, "node5 ib0")
		master.Close()
		// Long enough for neighbours to be asked again, with and without a manager.
		for range 1200 {
			w.mustTalk(subject, "node5 ib0")
			time.Sleep(100 * time.Millisecond)
		}
		if changes := w.edge(subject).carrierChanges(); standby.Status().State.String() != "master" || changes != 1 {
			w.Errorf("the standby is %v, and the carrier changed %d times", standby.Status().State, changes)
		}
		w.mustTalk(subject, "node7 ib1")
	})
}

func TestNewNeighboursResolveAfterAManagerForgetsAll(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]sm.Config{"same LIDs": {}, "new LIDs": {Reassign: true, LMC: 2}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, cluster.Config{NoManager: true}, func(w *world) {
				first := w.manage("spine1", sm.Config{})
				w.mustTalk(subject, "node5 ib0")
				first.Close()
				w.manage("spine1", cfg)
				w.mustTalk(subject, "node5 ib0")
				w.mustTalk(subject, "node6 ib1")
				if changes := w.edge(subject).carrierChanges(); !cfg.Reassign && changes != 1 {
					w.Errorf("the carrier changed %d times", changes)
				}
			})
		})
	}
}

func TestTheCarrierStaysOnWhenAManagerDiesBeforeTheRejoin(t *testing.T) {
	t.Parallel()
	inBubble(t, cluster.Config{NoManager: true}, func(w *world) {
		manager := w.manage("spine1", sm.Config{})
		w.mustTalk(subject, "node5 ib0")
		manager.Close()
		client := mad.NewClient(must(w.host("node1").OpenPort("", 0, "test")))
		defer client.Close()
		var info mad.PortInfo
		w.ok(client.Get(w.Context(), mad.Route{}, 1, &info))
		info.ClientReregister, info.State, info.PhysState = true, 0, 0
		w.ok(client.Set(w.Context(), mad.Route{}, 1, &info))
		time.Sleep(20 * time.Second)
		if changes := w.edge(subject).carrierChanges(); changes != 1 {
			w.Fatalf("the carrier changed %d times: %s", changes, w.status(subject).Why)
		}
		w.mustTalk(subject, "node5 ib0")
	})
}

func TestTheFirstStreamAfterANewLIDCarriesData(t *testing.T) {
	t.Parallel()
	inBubble(t, cluster.Config{NoManager: true}, func(w *world) {
		first := w.manage("spine1", sm.Config{})
		w.mustTalk(subject, "node5 ib0")
		first.Close()
		client := mad.NewClient(must(w.host("node1").OpenPort("", 0, "test")))
		defer client.Close()
		var info mad.PortInfo
		w.ok(client.Get(w.Context(), mad.Route{}, 1, &info))
		info.LID, info.State, info.PhysState = 500, 0, 0
		w.ok(client.Set(w.Context(), mad.Route{}, 1, &info))
		w.manage("spine1", sm.Config{})

		listener := must(w.host("node5").Streams().Listen(":1"))
		near := must(w.host("node1").Streams().Dial(w.Context(), "node5:1"))
		must(near.Write([]byte("hello")))
		w.ok(near.Close())
		if got, err := io.ReadAll(must(listener.Accept())); string(got) != "hello" || err != nil {
			w.Errorf("%q came: %v", got, err)
		}
	})
}

func (w *world) guidOf(hostName string) string {
	return w.host(hostName).Devices()[0].Ports[0].GUIDs[0].String()
}

func TestAHostLeavesAPartitionAndReturns(t *testing.T) {
	t.Parallel()
	inBubble(t, cluster.Config{}, func(w *world) {
		reload := func(node1 string) {
			if node1 != "" {
				node1 = w.guidOf("node1") + "=" + node1 + ","
			}
			w.ok(w.Reconfigure(partitions(fmt.Sprintf(
				"Default=0x7fff, ipoib : ALL=full;\nPlain=0x0009 : ALL=full;\nStorage=0x0005, ipoib : %s %s=full, %s=limited;",
				node1, w.guidOf("node5"), w.guidOf("node6")))))
			time.Sleep(time.Second)
			w.then()
		}
		const near, server, limited = "node1 ib0.8005", "node5 ib0.8005", "node6 ib0.8005"
		reload("full")
		w.mustTalk(near, server)
		w.mustTalk(near, limited)
		var shown []string
		for _, s := range w.host("node1").Network().Interfaces() {
			shown = append(shown, s.Name+" "+s.Addresses[0].String())
		}
		if want := []string{"ib0 10.0.0.1/16", "ib0.8005 10.5.0.1/16", "ib1 10.0.0.9/16"}; !slices.Equal(shown, want) {
			w.Errorf("interfaces %q", shown)
		}

		reload("")
		if s := w.status(near); w.reaches(near, server, 0) || w.reaches(server, near, 0) || s.Why != "the port is not in partition 0x8005" {
			w.Errorf("outside the partition: %+v", s)
		}
		reload("full")
		w.mustTalk(near, server)

		reload("limited")
		w.mustTalk(near, server)
		w.mustTalk(limited, server)
		for address := range 3 {
			if w.reaches(near, limited, address) || w.reaches(limited, near, address) {
				w.Error("two limited members reach each other")
			}
		}
		if changes := w.edge(subject).carrierChanges(); changes != 1 {
			w.Errorf("the parent's carrier changed %d times", changes)
		}
	})
}

func TestChangesRenewOnlyWhatTheyMust(t *testing.T) {
	var mu sync.Mutex
	made := map[string]int{}
	inBubble(t, cluster.Config{NoManager: true}, func(w *world) {
		synctest.Wait()
		ipoib.Intercept(w.host("node1").Network(), func(_ context.Context, step string, perform func() error) error {
			mu.Lock()
			made[step]++
			mu.Unlock()
			return perform()
		})
		m := w.manage("spine1", sm.Config{})
		expect := func(change string, want ...string) {
			w.mustTalk(subject, "node5 ib0")
			synctest.Wait()
			mu.Lock()
			defer mu.Unlock()
			if got := slices.Sorted(maps.Keys(made)); change != "" && !slices.Equal(got, want) {
				w.Errorf("%s took %v, want only %q", change, made, want)
			}
			clear(made)
		}
		expect("")
		time.Sleep(time.Hour)
		expect("an hour's rest", "leave") // of the solicited-node group, to which it only sent
		m.Close()
		w.manage("spine2", sm.Config{})
		expect("a new manager", "group query", "join", "other join", "path query")
		client := mad.NewClient(must(w.host("node1").OpenPort("", 0, "test")))
		defer client.Close()
		w.then(client.Set(w.Context(), mad.Route{}, 0, &mad.PKeyTable{PKeys: [32]ib.PKey{5: ib.DefaultPKey, 0: ib.DefaultPKey.Base()}}))
		expect("a new place in the P_Key table", "port query")
	})
}

func TestAnAdapterReturnsWithItsAddress(t *testing.T) {
	t.Parallel()
	inBubble(t, cluster.Config{}, func(w *world) {
		w.mustTalk(subject, "node5 ib0")
		before := w.status(subject)
		w.then(w.Inject(w.Context(), fault.Adapter{Name: "node1/mlx5_0", Action: host.Disable}))
		if list := w.host("node1").Network().Interfaces(); len(list) != 1 || list[0].Name != "ib1" {
			w.Errorf("%+v", list)
		}
		w.mustTalk("node1 ib1", "node5 ib0")
		w.then(w.Inject(w.Context(), fault.Adapter{Name: "node1/mlx5_0", Action: host.Enable}))
		if !w.reaches("node5 ib0", subject, 0) || !slices.Equal(w.status(subject).Addresses, before.Addresses) {
			w.Errorf("it was %+v, and is %+v", before, w.status(subject))
		}
	})
}
