package ibex_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/ibex-fabric/ibex"
	"github.com/ibex-fabric/ibex/mad"
)

func Example() {
	ctx := context.Background()
	cluster := must(ibex.Start(nil, ibex.Options{}))
	defer cluster.Close()
	if err := cluster.Wait(ctx); err != nil {
		panic(err)
	}

	host := must(cluster.Host("node1"))
	client := mad.NewClient(must(host.OpenPort("mlx5_0", 1)))
	defer client.Close()
	fmt.Println(len(must(mad.Query(ctx, client, mad.NodeRecord{}, 0))), "nodes")

	if err := host.Unplug(ctx, "mlx5_0"); err != nil {
		panic(err)
	}
	_, err := mad.Query(ctx, client, mad.NodeRecord{}, 0)
	fmt.Println("removed:", errors.Is(err, mad.ErrRemoved))
	// Output:
	// 22 nodes
	// removed: true
}

func ExampleHost_Events() {
	ctx := context.Background()
	cluster := must(ibex.Start(nil, ibex.Options{Disabled: []string{"node1/mlx5_1"}}))
	defer cluster.Close()
	if err := cluster.Wait(ctx); err != nil {
		panic(err)
	}

	host := must(cluster.Host("node1"))
	events := host.Events()
	defer events.Close()
	if err := host.Disable(ctx, "mlx5_0"); err != nil {
		panic(err)
	}
	for e := (ibex.Event{}); e.Kind != ibex.AdapterRemoved; {
		e = must(events.Next(ctx))
		fmt.Println(e.Device, e.Kind, e.Replayed)
	}
	// Output:
	// mlx5_0 adapter-added true
	// mlx5_0 port-active true
	// mlx5_0 adapter-removing false
	// mlx5_0 port-down false
	// mlx5_0 adapter-removed false
}
