package verbs

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
)

func TestErrorsAndEdges(t *testing.T) {
	t.Parallel()
	need(t, "edges")
	const all = `export DAEMON=$(daemon_id)
		for name in $(edges); do timeout 60 edges $name && echo ok $name || { echo FAILED $name; ibex mend; ibex wait; }; done`
	for _, nobody := range []bool{false, true} {
		output := script{text: all, nobody: nobody}.run(t)
		if strings.Contains(output, "FAILED") || !strings.Contains(output, "ok removal") {
			t.Errorf("as nobody: %v\n%s", nobody, output)
		}
	}
}

func TestATransferOutlastsFaults(t *testing.T) {
	t.Parallel()
	need(t, "faults")
	// Each of leaf1's trunk cables is cut in turn, so one of them is the one in use.
	run(t, `faults node8 verify 2 'for port in 7 8; do ibex link down leaf1:$port; ibex wait; ibex mend; ibex wait; done'`)

	output := run(t, `faults node8 verify 4 'ibex link set node8/mlx5_0 --loss 1% --seed 1'`)
	if !regexp.MustCompile(`"resends": [1-9]`).MatchString(output) {
		t.Errorf("nothing was sent again:\n%s", output)
	}
}

func TestAPostThatIsMadeToFailTakesNoOtherWithIt(t *testing.T) {
	t.Parallel()
	need(t, "faults")
	run(t, "faults node8 refuse")
}

func TestACutHostCableEndsInRetryExceeded(t *testing.T) {
	t.Parallel()
	need(t, "faults")
	output := run(t, `faults node8 lose 'ibex link down node8/mlx5_0'`)
	contains(t, output, "status 12 after", "RC ERR", "RETRY_EXC_ERR")
	// A busy machine can only make it later.
	const least = (1 + 3) * (4096 << 13) * time.Nanosecond
	if took, _ := strconv.Atoi(strings.Fields(output)[3]); time.Duration(took+1)*time.Millisecond < least {
		t.Errorf("it took %d ms, and its four tries %v", took, least)
	}
}

func TestAPartitionStopsATransfer(t *testing.T) {
	t.Parallel()
	need(t, "faults")
	output := script{flags: []string{"--sm", "none"}, text: `echo 'Default=0x7fff : ALL=full ;' >partitions.conf
		ibex exec node5 -- ibex sm -F /dev/null -P partitions.conf >/dev/null 2>&1 &
		active
		faults node8 lose "echo 'Default=0x7fff : ALL=limited, SELF=full ;' >partitions.conf; kill -HUP $!
			for host in node1 node8; do
				until ibex exec \$host -- grep -q 0x7fff /sys/class/infiniband/mlx5_0/ports/1/pkeys/0; do sleep 0.01; done
			done"
		ibex why`}.run(t)
	contains(t, output, "status 12 after", "the sender and the receiver are both limited members of the partition (P_Key 0x7fff)")
}

func TestTsharkFindsNoMalformedPacket(t *testing.T) {
	t.Parallel()
	need(t, "edges", "tshark", "ibv_uc_pingpong", "ib_read_bw")
	const traffic = `for name in immediates_and_atomics past_the_remote_region no_receive windows multicast; do edges $name; done
		pair ibv_uc_pingpong -e -n 2 -s 5000; pair ibv_ud_pingpong -e -n 2; pair ibv_rc_pingpong -e -n 2 -s 5001
		pair ib_read_bw -e -F -n 5 -s 10000`
	// Wireshark tries each SEND as RPC over RDMA, and that dissector fails on any short one.
	output := script{env: []string{"TRAFFIC=" + prelude + traffic}, text: `ibex run --capture all.pcap -- sh -ec "$TRAFFIC" >log
		tshark -r all.pcap --disable-protocol rpcordma -T fields -e infiniband.bth.opcode 2>log | sort -nu | xargs
		echo malformed: $(tshark -r all.pcap --disable-protocol rpcordma -Y _ws.malformed 2>log).`}.run(t)
	contains(t, output, "0 1 2 4 5 10 12 13 14 15 17 18 19 20 23 32 33 34 100", "malformed: .")
}

// rounds runs a command, and then waits until the daemon holds no more than before.
const rounds = `daemon=$(daemon_id)
	settled() { ibex verbs | grep -q 'No program'; }
	faults node8 rounds 1 kill-target; until settled; do sleep 0.01; done
	count() { ls -l /proc/$daemon/fd | grep -cE 'pipe|memfd|/mem|/maps|seccomp'; }
	before=$(count)
	%s
	until settled && [ $(count) = $before ] && ! grep -q memfd:uverbs /proc/$daemon/maps && ! ibex trace | grep -q 'held by "faults'; do sleep 0.01; done`

func TestEndingOneSideAtARandomMoment(t *testing.T) {
	t.Parallel()
	need(t, "faults")
	count := 24
	if testenv.Long() {
		count = 1000
	}
	command := fmt.Sprintf("faults node8 rounds %d kill-target kill-writer unplug-target unplug-writer dereg exec", count)
	script{text: strings.Replace(rounds, "%s", command, 1), limit: time.Duration(count) * time.Second}.run(t)
}

func TestEndingOneSideOfAnRDMACMConnection(t *testing.T) {
	t.Parallel()
	need(t, "faults", "rdma")
	count := 6
	if testenv.Long() {
		count = 400
	}
	command := fmt.Sprintf(`export CM_ADDRESS=10.0.0.8; ends='kill-target kill-writer unplug-target unplug-writer'
		faults node8 rounds %d $ends dereg exec
		CM_CHURN=1 faults node8 rounds %[1]d $ends
		for host in node1 node8; do until [ -z "$(ibex exec $host -- rdma resource show cm_id)" ]; do sleep 0.01; done; done`, count)
	script{text: strings.Replace(rounds, "%s", command, 1), limit: 2 * time.Duration(count) * time.Second}.run(t)
}

// A child keeps the queue pair, so writes still come when the memory has gone.
func TestMemoryIsNotTouchedAfterExecOrExit(t *testing.T) {
	t.Parallel()
	need(t, "faults", "setarch")
	run(t, "faults node8 rounds 1 exec-with-child & setarch -R faults node7 rounds 2 exec exec-with-child; wait $!")
	needRoot(t) // to choose a process's id
	run(t, "faults node8 heir")
}

func TestAStoppedProgramIsStillWrittenTo(t *testing.T) {
	t.Parallel()
	need(t, "faults")
	contains(t, run(t, `faults node8 lose 'target=$(ibex verbs node8 | awk "/faults/ { print \$2 }"); kill -STOP $target
		(until ibex verbs node1 | grep -q "RTS .* 200 "; do sleep 0.01; done; kill -CONT $target) &'`), "status 0 after")
}
