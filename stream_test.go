package ibex_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"

	"github.com/ibex-fabric/ibex"
)

func ExampleHost_DialStream() {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	ctx := context.Background()
	cluster, err := ibex.Start(nil, ibex.Options{})
	check(err)
	defer cluster.Close()
	check(cluster.Wait(ctx))
	client, _ := cluster.Host("node1")
	server, _ := cluster.Host("node2")

	listener, err := server.ListenStream(":5000")
	check(err)
	near, err := client.DialStream(ctx, "node2:5000")
	check(err)
	far, err := listener.Accept()
	check(err)
	fmt.Fprint(near, "hello")

	// Neither end has to be closed first.
	check(client.Unplug(ctx, "mlx5_0"))
	text, err := io.ReadAll(far)
	fmt.Println(ibex.TransportOf(far), string(text), errors.Is(err, ibex.ErrPeerRemoved))

	// A plain listener gets the same dial by TCP.
	check(cluster.Wait(ctx))
	_, err = server.Listen("tcp", ":80")
	check(err)
	near, err = client.DialStream(ctx, "node2:80")
	check(err)
	fmt.Println(ibex.TransportOf(near))
	// Output:
	// rc hello true
	// tcp
}
