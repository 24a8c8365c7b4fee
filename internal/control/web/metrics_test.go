package web_test

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
	"github.com/ibex-fabric/ibex/mad"
)

// sum adds up the series whose names and labels begin with a match of pattern.
func sum(t *testing.T, metrics, pattern string) (total float64) {
	for _, match := range regexp.MustCompile(`(?m)^`+pattern+`.* (\S+)$`).FindAllStringSubmatch(metrics, -1) {
		total += smtest.Must(strconv.ParseFloat(match[1], 64))(t)
	}
	return total
}

func TestMetricsNameACableThatIsHeldOut(t *testing.T) {
	s := serve(t, smtest.Load(t, ""))
	for _, up := range []bool{false, true, false, true, false} {
		smtest.Check(t, s.SetLink("leaf3:7", up))
		smtest.Check(t, s.Wait(t.Context()))
	}
	if got := sum(t, s.get(t, "metrics", http.StatusOK), `ibex_sm_cable_held_out{.*node="leaf3",port="7",reason="flapping"`); got != 1 {
		t.Errorf("the metric is %v", got)
	}
}

func TestMetricsCountWhatHappened(t *testing.T) {
	s := serve(t, smtest.Load(t, ""))
	before := s.get(t, "metrics", http.StatusOK)
	client := mad.NewClient(smtest.Must(smtest.Must(s.Host("node1"))(t).OpenPort("", 0, "test"))(t))
	defer client.Close()
	for range 3 {
		smtest.Must(mad.Query(t.Context(), client, mad.LinkRecord{}, 0))(t)
	}
	if err := client.Administer(t.Context(), mad.MethodDelete, new(mad.NodeRecord), 0); err == nil {
		t.Error("a NodeRecord was deleted")
	}
	smtest.Check(t, s.SetLink("leaf1:8", false))
	smtest.Check(t, s.Wait(t.Context()))
	smtest.Check(t, s.DamageLink("leaf2:8", func(d *fabric.Damage) { d.Width = ib.Width1x }))
	smtest.Check(t, s.Inject(t.Context(), fault.Adapter{Name: "node8/mlx5_1", Action: "unplug"}))
	smtest.Check(t, s.Wait(t.Context()))
	smtest.Check(t, s.SetCounters("leaf1:8", map[string]uint64{"SymbolErrorCounter": 70000, "PortXmitData": 1000}, nil))
	after := s.get(t, "metrics?ports=leaf1&ports=leaf1:8&ports=leaf2:8", http.StatusOK)
	for pattern, want := range map[string]float64{
		`ibex_nodes{type="switch"`: 6, `ibex_nodes{type="adapter"`: 16, `ibex_nodes_absent{`: 1,
		`ibex_ports{state="active"`: 44, `ibex_ports{state="down"`: 4, `ibex_ports_degraded`: 2,
		`ibex_sm_state{.*"master"`: 1, `ibex_sm_state{`: 1, `ibex_sm_subnet_up`: 1,
		`ibex_sm_sweeps_total`: float64(s.Status().Managers[0].Sweeps),
		`ibex_sa_requests_total{attribute="LinkRecord",.*method="GetTable",result="answered"`: 3,
		`ibex_sa_requests_total{attribute="NodeRecord",.*method="Delete",result="refused"`:    1,
		`ibex_node_info`: 2, `ibex_port_state{node="leaf1",port="8"`: 1, `ibex_port_state{node="leaf1",port="7"`: 4,
		`ibex_port_info{node="leaf1",peer_node="spine2",peer_port="1",port="8"`: 1,
		`ibex_port_rate_bytes_per_second{node="leaf2"`:                          100e9 / 8,
		`ibex_port_symbol_error_total`:                                          70000,
		`ibex_port_link_downed_total{node="leaf1"`:                              1,
		`ibex_port_xmit_data_bytes_total{node="leaf1",port="8"`:                 4000,
	} {
		if got := sum(t, after, pattern); got != want {
			t.Errorf("%s is %v, not %v", pattern, got, want)
		}
	}
	for _, name := range []string{"ibex_sm_sweeps_total", "ibex_sm_smps_total", "ibex_sm_traps_total"} {
		if sum(t, after, name) <= sum(t, before, name) {
			t.Errorf("%s has not grown", name)
		}
	}
	if strings.Contains(before, "ibex_port_") {
		t.Error("ports have metrics unasked")
	}
	s.get(t, "metrics?ports=nowhere", http.StatusNotFound)
	s.get(t, "v1/route?from=node1", http.StatusBadRequest)
	s.get(t, "v1/ports?name=leaf1:99", http.StatusNotFound)
}

func TestHostileDescriptionsAreTextInMetricsAndTheMap(t *testing.T) {
	s := serve(t, smtest.Hostile(t))
	metrics := s.get(t, "metrics?ports=all", http.StatusOK)
	if line := smtest.Unsafe(metrics + s.get(t, "v1/map", http.StatusOK)); line != "" {
		t.Errorf("served %q", line)
	}
	if nodes, ports := sum(t, metrics, "ibex_node_info"), sum(t, metrics, "ibex_port_info"); nodes != 22 || ports != 48 {
		t.Errorf("%v nodes and %v ports", nodes, ports)
	}
	for _, label := range []string{`"<script>document.title=\"taken\"</script>"`, `"line\\nforged\\rforged\\tx"`} {
		if !strings.Contains(metrics, "description="+label) {
			t.Errorf("no description is %s", label)
		}
	}
	seen := map[string]bool{}
	for line := range strings.Lines(metrics) {
		if series := line[:strings.LastIndex(line, " ")]; seen[series] {
			t.Errorf("%s is there twice", series)
		} else {
			seen[series] = true
		}
	}
	check := exec.CommandContext(t.Context(), testenv.Program(t, "promtool"), "check", "metrics")
	check.Stdin = strings.NewReader(metrics)
	if out, err := check.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, out)
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	manual := string(smtest.Must(os.ReadFile("../../../docs/http.md"))(t))
	for c := range fabric.NumMainCounters {
		manual += fmt.Sprintf("`ibex_port_%s_total`", strings.ToLower(strings.TrimPrefix(cmp.Or(c.File(), "qp1_dropped"), "port_")))
	}
	served := regexp.MustCompile(`# TYPE (ibex_\w+)`).FindAllStringSubmatch(serve(t, smtest.Load(t, "")).get(t, "metrics?ports=all", http.StatusOK), -1)
	for _, match := range served {
		if !strings.Contains(manual, "`"+match[1]+"`") {
			t.Errorf("docs/http.md lacks %s", match[1])
		}
	}
	if len(served) == 0 {
		t.Error("there are no metrics")
	}
}

func BenchmarkMetricsOfAllPorts(b *testing.B) {
	s := serve(b, smtest.Load(b, "fattree:radix=36,levels=3"))
	for b.Loop() {
		b.SetBytes(int64(len(s.get(b, "metrics?ports=all", http.StatusOK))))
	}
}
