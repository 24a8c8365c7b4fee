package main

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ibex-fabric/ibex"
	"github.com/ibex-fabric/ibex/mad"
)

// scrape returns each value by its metric's name, node and port.
func scrape(t *testing.T, c collector) map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			key := strings.TrimPrefix(family.GetName(), "infiniband_")
			for _, label := range m.GetLabel() {
				if label.GetName() != "guid" {
					key += " " + label.GetValue()
				}
			}
			values[key] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	return values
}

func TestTheExporterSeesFaultsAndOutlivesItsAdapter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // where the timeouts of a silent node cost nothing
		ctx := t.Context()
		cluster, err := ibex.Start(nil, ibex.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer cluster.Close()
		host, err := cluster.Host("node1")
		if err != nil {
			t.Fatal(err)
		}
		exporter := collector{open: func() (mad.Port, error) { return host.OpenPort("mlx5_0", 0) }}
		expect := func(want map[string]float64, changes ...error) {
			t.Helper()
			if err := errors.Join(append(changes, cluster.Wait(ctx))...); err != nil {
				t.Fatal(err)
			}
			got := scrape(t, exporter)
			for key, value := range want {
				if have, ok := got[key]; !ok || have != value {
					t.Errorf("%s is %v (%v), want %v", key, have, ok, value)
				}
			}
		}

		expect(map[string]float64{"up": 1, "port_symbol_errors_total leaf2 1": 40, "port_link_downed_total leaf3 1": 1, "port_answered leaf4 1": 0},
			cluster.SetCounter("leaf2:1", "SymbolErrorCounter", 40),
			cluster.LinkDown("leaf3:1"), cluster.LinkUp("leaf3:1"),
			cluster.SetAgent("leaf4", ibex.AgentFault{Loss: 1, Attribute: "PortCounters"}))
		expect(map[string]float64{"up": 0}, host.Unplug(ctx, "mlx5_0"))
		expect(map[string]float64{"up": 1, "port_answered leaf4 1": 1}, cluster.Mend(ctx, ""))
	})
}
