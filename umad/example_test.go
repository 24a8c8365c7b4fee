package umad_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/umad"
)

// This program runs as it is on a machine with an adapter, and under
// `ibex run` on any other.
func Example() {
	port, err := umad.Open("", 0) // or ("mlx5_1", 1)
	if err != nil {
		log.Fatal(err)
	}
	client := mad.NewClient(port)
	defer client.Close()

	var neighbour mad.NodeDescription
	err = client.Get(context.Background(), mad.Route{Path: []uint8{1}}, 0, &neighbour)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Printf("port 1 is cabled to %q\n", neighbour.Description)
}

func ExamplePorts() {
	ports, err := umad.Ports()
	if err != nil {
		log.Fatal(err)
	}
	for _, p := range ports {
		fmt.Println(p.Device, p.Port, p.LinkLayer, p.State, p.LID)
	}
}
