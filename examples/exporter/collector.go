package main

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/ibex-fabric/ibex/discover"
	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/topology"
)

func portMetric(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("infiniband_port_"+name, help, []string{"guid", "description", "port"}, nil)
}

var (
	up       = prometheus.NewDesc("infiniband_up", "Whether the subnet could be walked.", nil, nil)
	answered = portMetric("answered", "Whether the port's counters could be read.")
	sent     = portMetric("sent_bytes_total", "Bytes that the port has sent.")
	symbols  = portMetric("symbol_errors_total", "Symbol errors on the port's link.")
	downed   = portMetric("link_downed_total", "Times that the port's link went down.")
)

// A collector opens a port for each scrape, so it goes on after its adapter has
// been removed and added again.
type collector struct {
	open func() (mad.Port, error)
}

func (collector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{up, answered, sent, symbols, downed} {
		descriptions <- d
	}
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	ok := 0.0
	if c.collect(ctx, metrics) == nil {
		ok = 1
	}
	metrics <- prometheus.MustNewConstMetric(up, prometheus.GaugeValue, ok)
}

func (c collector) collect(ctx context.Context, metrics chan<- prometheus.Metric) error {
	port, err := c.open()
	if err != nil {
		return err
	}
	defer port.Close()
	subnet, err := discover.Walk(ctx, port, discover.Options{})
	if err != nil {
		return err
	}
	client := mad.NewClient(port)
	defer client.Close()
	var readers errgroup.Group
	readers.SetLimit(32)
	for _, node := range subnet.Nodes {
		for number, p := range node.Ports {
			if p.Peer != nil {
				readers.Go(func() error { read(ctx, client, node, uint8(number), metrics); return nil })
			}
		}
	}
	return readers.Wait()
}

func read(ctx context.Context, client *mad.Client, node *topology.Node, number uint8, metrics chan<- prometheus.Metric) {
	report := func(d *prometheus.Desc, kind prometheus.ValueType, value float64) {
		// A description is whatever bytes someone wrote, and a label must be UTF-8.
		metrics <- prometheus.MustNewConstMetric(d, kind, value, node.GUID.String(), strings.ToValidUTF8(node.Description, "?"), strconv.Itoa(int(number)))
	}
	lid := node.Ports[number].LID
	if node.Type == ib.Switch {
		lid = node.Ports[0].LID
	}
	var errors mad.PortCounters
	var data mad.PortCountersExtended
	if client.GetCounters(ctx, lid, number, &errors) != nil || client.GetCounters(ctx, lid, number, &data) != nil {
		report(answered, prometheus.GaugeValue, 0)
		return
	}
	report(answered, prometheus.GaugeValue, 1)
	report(sent, prometheus.CounterValue, 4*float64(data.XmitData)) // it counts words
	report(symbols, prometheus.CounterValue, float64(errors.SymbolErrors))
	report(downed, prometheus.CounterValue, float64(errors.LinkDowned))
}
