package web

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/plain"
	"github.com/ibex-fabric/ibex/internal/view"
	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/topology"
)

// A family is the metrics of one name.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func newFamily(name, help string, labels ...string) family {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	return family{prometheus.NewDesc("ibex_"+name, help, labels, nil), kind}
}

var (
	nodesMetric    = newFamily("nodes", "Switches, adapters and routers.", "type")
	absentMetric   = newFamily("nodes_absent", "Nodes that are off, asleep, removed or out of reach.", "type")
	portsMetric    = newFamily("ports", "Ports that have a cable.", "state")
	degradedMetric = newFamily("ports_degraded", "Ports whose link is narrower or slower than both ends support.")

	smStateMetric  = newFamily("sm_state", "1 for the state that the manager is in.", "manager", "state")
	smUpMetric     = newFamily("sm_subnet_up", "1 if the manager is master, and its last sweep did all that it set out to.", "manager")
	sweepsMetric   = newFamily("sm_sweeps_total", "Sweeps that ran to their end.", "manager", "kind")
	smpsMetric     = newFamily("sm_smps_total", "Subnet management requests that the manager has made.", "manager")
	timeoutsMetric = newFamily("sm_smp_timeouts_total", "Subnet management requests that got no response.", "manager")
	trapsMetric    = newFamily("sm_traps_total", "Traps that the manager has received.", "manager")
	requestsMetric = newFamily("sa_requests_total", "Requests to subnet administration.", "manager", "method", "attribute", "result")

	nodeInfoMetric  = newFamily("node_info", "What a node is.", "node", "type", "guid", "description")
	portInfoMetric  = newFamily("port_info", "Where a port's cable leads.", "node", "port", "peer_node", "peer_port")
	portStateMetric = newFamily("port_state", "The port's state: 1 Down, 2 Init, 3 Armed, 4 Active.", "node", "port")
	portRateMetric  = newFamily("port_rate_bytes_per_second", "The nominal rate of the port's link.", "node", "port")

	counterMetrics = func() (families [fabric.NumMainCounters]family) {
		for c := range fabric.NumMainCounters {
			name, help := strings.ToLower(strings.TrimPrefix(cmp.Or(c.File(), "qp1_dropped"), "port_")), "The port's "+c.String()
			if isData(c) {
				name, help = name+"_bytes", help+", times four"
			}
			families[c] = newFamily("port_"+name+"_total", help+".", "node", "port")
		}
		return families
	}()
)

func isData(c fabric.Counter) bool { return c == fabric.XmitData || c == fabric.RcvData }

func metricsOf(source view.Source) http.HandlerFunc {
	// All the ports of a large fabric take much memory, so such scrapes take turns.
	turn := make(chan struct{}, 1)
	return func(w http.ResponseWriter, r *http.Request) {
		names, need := r.URL.Query()["ports"], view.NoCounters
		if len(names) > 0 {
			select {
			case turn <- struct{}{}:
				defer func() { <-turn }()
			case <-r.Context().Done():
				return
			}
			need = view.FreshCounters
		}
		s := scrape{Sight: source.Look(r.Context(), need)}
		if err := s.choose(names); err != nil {
			refuse(w, http.StatusNotFound, err)
			return
		}
		registry := prometheus.NewRegistry()
		registry.MustRegister(&s, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	}
}

// A scrape is a collector for one request.
type scrape struct {
	view.Sight
	chosen map[topology.PortRef]bool // the ports that get metrics of their own
	all    bool                      // and every one with a cable
	out    chan<- prometheus.Metric
}

func (s *scrape) choose(names []string) error {
	s.chosen, s.all = map[topology.PortRef]bool{}, slices.Contains(names, "all")
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "all" }) {
		ports, err := s.Ports(name)
		if err != nil {
			return err
		}
		for _, at := range ports {
			s.chosen[at] = true
		}
	}
	return nil
}

// Describe says nothing, which leaves the collector unchecked.
func (*scrape) Describe(chan<- *prometheus.Desc) {}

// add takes only labels that are UTF-8, as names and the results of [plain.Text] are.
func (s *scrape) add(f family, value float64, labels ...string) {
	s.out <- prometheus.MustNewConstMetric(f.desc, f.kind, value, labels...)
}

func (s *scrape) Collect(out chan<- prometheus.Metric) {
	s.out = out
	for _, m := range s.Managers {
		s.addManager(m)
	}
	var nodes, absent [ib.Router + 1]float64
	var ports [ib.PortActive + 1]float64
	degraded := 0.0
	for _, n := range s.Nodes {
		description, state := s.Node(n)
		nodes[n.Type]++
		absent[n.Type] += one(state != view.Present)
		shown := false
		for _, at := range view.PortsOf(n) {
			port := s.Port(at)
			if port.Peer.Node != nil {
				ports[min(port.State, ib.PortActive)]++
				degraded += one(port.IsDegraded())
			}
			if s.chosen[at] || s.all && port.Peer.Node != nil {
				s.addPort(at, port)
				shown = true
			}
		}
		if shown {
			s.add(nodeInfoMetric, 1, s.Names.Name(n), n.Type.String(), n.GUID.String(), plain.Text(description))
		}
	}
	for kind := ib.Adapter; kind <= ib.Router; kind++ {
		s.add(nodesMetric, nodes[kind], kind.String())
		s.add(absentMetric, absent[kind], kind.String())
	}
	for state := ib.PortDown; state <= ib.PortActive; state++ {
		s.add(portsMetric, ports[state], strings.ToLower(state.String()))
	}
	s.add(degradedMetric, degraded)
}

func one(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (s *scrape) addManager(m view.Manager) {
	name, status := m.GUID().String(), m.Status()
	for _, state := range []mad.SMState{mad.SMNotActive, mad.SMDiscovering, mad.SMStandby, mad.SMMaster} {
		s.add(smStateMetric, one(status.State == state), name, state.String())
	}
	s.add(smUpMetric, one(status.Up), name)
	s.add(sweepsMetric, float64(status.Sweeps-status.Partial), name, "heavy")
	s.add(sweepsMetric, float64(status.Partial), name, "partial")
	s.add(smpsMetric, float64(status.SMPs), name)
	s.add(timeoutsMetric, float64(status.Timeouts), name)
	s.add(trapsMetric, float64(status.Traps), name)
	for kind, count := range m.Requests() {
		s.add(requestsMetric, float64(count), name, kind.Method.String(), kind.Record(), string(kind.Result))
	}
}

func (s *scrape) addPort(at topology.PortRef, port view.PortFacts) {
	const bytesInMegabit = 1e6 / 8
	node, number := s.Names.Name(at.Node), strconv.Itoa(int(at.Port))
	if port.Peer.Node != nil {
		s.add(portInfoMetric, 1, node, number, s.Names.Name(port.Peer.Node), strconv.Itoa(int(port.Peer.Port)))
	}
	s.add(portStateMetric, float64(port.State), node, number)
	s.add(portRateMetric, float64(port.Link.Rate())*bytesInMegabit, node, number)
	var counters fabric.Counters
	if !s.Counters(at, &counters) {
		return
	}
	for c := range fabric.NumMainCounters {
		value := float64(counters[c])
		if isData(c) {
			value *= 4
		}
		s.add(counterMetrics[c], value, node, number)
	}
}
