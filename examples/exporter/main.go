// Exporter serves the counters of every port of an InfiniBand subnet to
// Prometheus. It needs no cgo, and runs on hardware as it does on ibex:
//
//	exporter -listen localhost:9315
//	ibex exec node1 -- exporter
package main

import (
	"flag"
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/umad"
)

func main() {
	listen := flag.String("listen", "localhost:9315", "the address of /metrics")
	device := flag.String("device", "", "the adapter to use (default: the first that is up)")
	flag.Parse()
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{open: func() (mad.Port, error) { return umad.Open(*device, 0) }})
	http.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	log.Fatal(http.ListenAndServe(*listen, nil))
}
