package discover_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ibex-fabric/ibex/discover"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/topology"
)

func ExampleWalk() {
	port, stop := emulatedPort() // any mad.Port will do
	defer stop()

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

func emulatedPort() (port mad.Port, stop func()) {
	c := must(cluster.Start(must(topology.Load("", topology.Options{})), cluster.Config{NoManager: true}))
	return must(must(c.Host("node1")).OpenPort("", 0, "example")), c.Close
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
