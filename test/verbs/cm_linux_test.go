package verbs

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
)

// cmPrelude adds to a script's functions. serve starts a server on node8, and waits until
// it has an id in the state LISTEN, or in $STATE. call runs its client, and waits for both.
const cmPrelude = `serve() {
	echo "== $*"
	timeout 60 ibex exec $NET ${SERVER:-node8} -- "$@" >server.log 2>&1 &
	server=$!
	until ibex exec ${SERVER:-node8} -- rdma resource show cm_id | grep -q "state ${STATE:-LISTEN}"; do kill -0 $server || { cat server.log; return 1; }; sleep 0.02; done
}
call() { timeout 60 "$@" && wait $server || { cat server.log; return 1; }; cat server.log; }
rping_to() { serve rping -s -a $1 -C 3 -S 5000 -V; call rping -c -a $2 -C 3 -S 5000 -V -v; }
`

// rpings checks that each of some runs of rping_to has had its pings echoed.
func rpings(t *testing.T, s script, runs int) {
	t.Helper()
	s.text = cmPrelude + s.text
	if output := s.run(t); strings.Count(output, "ping data: rdma-ping-2") != runs || strings.Contains(output, "mismatch") {
		t.Errorf("want %d whole runs:\n%s", runs, output)
	}
}

func TestRping(t *testing.T) {
	t.Parallel()
	need(t, "rping", "rdma")
	rpings(t, script{text: `rping_to 0.0.0.0 10.0.0.8
		rping_to :: $(ibex exec --net node8 -- ip -6 -o address show ib0 scope global | grep -o 'fd1b[^/]*')
		SERVER=node1 rping_to 0.0.0.0 127.0.0.1`}, 3)
}

func TestRpingOnTheHostsNetwork(t *testing.T) {
	t.Parallel()
	need(t, "rping", "rdma")
	rpings(t, script{text: "NET=--net rping_to node8 node8", flags: []string{"--net"}}, 1)
}

func TestRpingOfANewerRelease(t *testing.T) {
	t.Parallel()
	need(t, "rdma")
	bin := filepath.Join(testenv.Directory(t, "IBEX_NEWER_TOOLS"), "../bin")
	rpings(t, script{text: `test -x "$BIN/rping"; PATH=$BIN:$PATH; rping_to 0.0.0.0 10.0.0.8`, env: []string{"BIN=" + bin}}, 1)
}

func TestRpingOnSelene(t *testing.T) {
	t.Parallel()
	need(t, "rping", "rdma")
	topology := filepath.Join(testenv.Corpus(t), "topologies", "hdr-selene-compute.topo")
	rpings(t, script{flags: []string{topology, "--host", "luna-0001"}, text: `SERVER=luna-0195
		rping_to 0.0.0.0 $(ibex exec --net $SERVER -- getent ahostsv4 $SERVER | head -1 | cut -d' ' -f1)`}, 1)
}

// mckey's receiver waits for a sender, which starts when the SA has the receiver in the group.
const datagrams = `serve udaddy -C 5; call udaddy -s 10.0.0.8 -C 5
	serve udaddy -C 5 -p 2; call udaddy -s 10.0.0.8 -C 5 -p 2
	STATE=ADDR_RESOLVED serve mckey -m 239.1.2.3 -b 10.0.0.8 -C 5
	until saquery MCMR | grep -q ff12:4001:ffff::f01:203; do sleep 0.02; done
	call mckey -m 239.1.2.3 -s -o -C 5`

func examples(t *testing.T, s script, runs int) {
	t.Helper()
	s.text = cmPrelude + s.text
	if output := s.run(t); strings.Count(output, "return status 0") != 2*runs || strings.Count(output, "data transfers complete") < runs {
		t.Errorf("want %d whole runs:\n%s", runs, output)
	}
}

func TestUcmatoseUdaddyAndMckey(t *testing.T) {
	need(t, "ucmatose", "udaddy", "mckey", "rdma", "saquery")
	examples(t, script{text: `serve ucmatose -c 3 -C 5 -m; call ucmatose -s 10.0.0.8 -c 3 -C 5 -m -t 32 -a 14
		` + datagrams}, 4)
}

func TestRDMACMUnderOpenSM(t *testing.T) {
	need(t, "ucmatose", "udaddy", "mckey", "rdma", "saquery", "opensm")
	examples(t, script{flags: []string{"--sm", "none"}, text: `ibex exec node5 -- opensm -F /dev/null >/dev/null & active
		serve ucmatose -C 5; call ucmatose -s 10.0.0.8 -C 5
		` + datagrams}, 4)
}

func TestRsocketsAndSynchronousCalls(t *testing.T) {
	need(t, "rstream", "rdma_server", "rdma")
	output := run(t, cmPrelude+`serve rstream -T v -T b -S 100000 -C 3 -I 2; call rstream -s 10.0.0.8 -T v -T b -S 100000 -C 3 -I 2
		serve rdma_server; call rdma_client -s 10.0.0.8`)
	contains(t, output, "custom 97k 3 2 1.1m", "rdma_client: end 0", "rdma_server: end 0")
}

func TestPerftestWithRDMACM(t *testing.T) {
	need(t, "ib_write_bw", "rdma")
	text := cmPrelude
	for _, command := range []string{"ib_send_bw -e", "ib_send_bw -e -c UD", "ib_write_bw -q 2", "ib_read_bw -e", "ib_atomic_bw -e", "ib_send_lat -e"} {
		text += "serve " + command + " -R -F -n 20; call " + command + " -R -F -n 20 10.0.0.8\n"
	}
	results := regexp.MustCompile(`(?m)^ \d+ +(20|40) +\d`)
	for _, part := range strings.Split(run(t, text), "== ")[1:] {
		if !results.MatchString(part) || !strings.Contains(part, "rdma_cm QPs\t : ON") {
			t.Errorf("no result:\n%s", part)
		}
	}
}

// Both find the peer's address by a TCP connection, and so need the hosts' networks.
func TestQperfAndLibfabricWithRDMACM(t *testing.T) {
	need(t, "qperf", "fi_pingpong")
	output := script{flags: []string{"--net"}, text: `listens() { until ibex exec --net node8 -- ss -ltn | grep -q ":$1 "; do sleep 0.02; done; }
		ibex exec --net node8 -- qperf >server.log 2>&1 &
		listens 19765
		timeout 60 qperf node8 -cm1 -uu -t 1 rc_lat
		# Without an SRQ, libfabric 1.17 posts a receive to a freed endpoint if its peer has disconnected before a message is polled.
		export FI_OFI_RXM_USE_SRX=1
		for endpoint in msg rdm; do
			timeout 60 ibex exec --net node8 -- fi_pingpong -p verbs -e $endpoint -c -I 5 -S 4096 >server.log 2>&1 &
			listens 47592
			timeout 60 fi_pingpong -p verbs -e $endpoint -c -I 5 -S 4096 node8 && wait $! || { cat server.log; exit 1; }
		done`}.run(t)
	contains(t, output, "rc_lat: latency =")
	if len(regexp.MustCompile(`(?m)^4k +5 +=5 `).FindAllString(output, -1)) != 2 {
		t.Error(output)
	}
}

func TestRDMACMEdges(t *testing.T) {
	t.Parallel()
	need(t, "cm")
	const all = `for name in $(cm); do timeout 60 cm $name && echo ok $name || echo FAILED $name; done`
	for _, nobody := range []bool{false, true} {
		output := script{text: all, nobody: nobody}.run(t)
		if strings.Contains(output, "FAILED") || !strings.Contains(output, "ok removal") {
			t.Errorf("as nobody: %v\n%s", nobody, output)
		}
	}
}

func TestAPeerLearnsThatAProgramHasGone(t *testing.T) {
	t.Parallel()
	need(t, "cm", "rping", "rdma")
	output := script{text: cmPrelude + `serve sh -c 'echo $$ >pid; exec rping -s'
		cm hold 'ibex exec node8 -- rdma resource show cm_id; kill -9 $(cat pid)'
		wait $server || echo no id is left: $(ibex exec node8 -- rdma resource show cm_id).
		serve rping -s
		cm hold 'ibex hca unplug node8/mlx5_0'`}.run(t)
	contains(t, output, "state CONNECT ps TCP", "comm rping src-addr 10.0.0.8:7174 dst-addr 10.0.0.1:", "no id is left: .")
	if strings.Count(output, "disconnected with status 0") != 2 {
		t.Error(output)
	}
}
