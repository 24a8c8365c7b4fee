package discover_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ibex-fabric/ibex"
	"github.com/ibex-fabric/ibex/discover"
)

func ExampleWalk() {
	cluster := must(ibex.Start(nil, ibex.Options{}))
	defer cluster.Close()
	port := must(must(cluster.Host("node1")).OpenPort("", 0)) // any mad.Port will do
	defer port.Close()

	found, err := discover.Walk(context.Background(), port, discover.Options{
		Warn: func(err error) { log.Print(err) },
	})
	if err != nil {
		log.Print(err)
		return
	}
	self := found.Nodes[0]
	cable := self.Ports[1]
	fmt.Println(len(found.Nodes), "nodes")
	fmt.Printf("%q is on port %d of %q, at %v\n", self.Description, cable.PeerPort, cable.Peer.Description, cable.Link)
	// Output:
	// 22 nodes
	// "node1 mlx5_0" is on port 1 of "leaf1", at 4xNDR
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
