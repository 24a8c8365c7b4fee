package verbs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/internal/attach"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
)

// programs is where the tests build what they run. Any user may read it.
var programs string

func TestMain(m *testing.M) {
	attach.Init()
	_ = os.Mkdir(os.TempDir(), 0o777) // a guest has none
	var err error
	programs, err = os.MkdirTemp("", "ibex-verbs-")
	if err != nil || os.Chmod(programs, 0o755) != nil {
		panic(err)
	}
	exit := m.Run()
	_ = os.RemoveAll(programs)
	os.Exit(exit)
}

// compile returns a function that builds a program of testdata once.
func compile(name string, libraries ...string) func() error {
	return sync.OnceValue(func() error {
		// The go command then knows that a cached result depends on the sources.
		if _, err := os.ReadDir("testdata"); err != nil {
			return err
		}
		cmd := exec.Command("gcc", "-O1", "-pthread", "-o", filepath.Join(programs, name), "testdata/"+name+".c", "-libverbs")
		cmd.Args = append(cmd.Args, libraries...)
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	})
}

var (
	execWorks = sync.OnceValue(attach.Available)
	buildIbex = sync.OnceValue(func() error { return testenv.BuildIbex(filepath.Join(programs, "ibex"), testenv.Race) })
	ownInC    = map[string]func() error{
		"edges": compile("edges"), "faults": compile("faults", "-lrdmacm"), "cm": compile("cm", "-lrdmacm"),
		"why": compile("why", "-lrdmacm"), "traps": compile("traps"),
	}
)

// need skips the test unless verbs and these programs are to be had.
func need(t testing.TB, names ...string) {
	t.Helper()
	testenv.Slow(t)
	testenv.Need(t, execWorks(), "FUSE and mount namespaces")
	testenv.Program(t, "ibv_devices")
	for _, name := range names {
		if build := ownInC[name]; build != nil {
			testenv.Need(t, build(), "gcc, libibverbs-dev and librdmacm-dev")
		} else {
			testenv.Program(t, name)
		}
	}
	if err := buildIbex(); err != nil {
		t.Fatal(err)
	}
}

// prelude is what scripts can call. active waits for a manager that they start. pair runs a server on node8, and then its client on
// node1, three switches away. They find each other on a port of loopback.
const prelude = `listening() { grep -qs ":$(printf %04X $PORT) 0*:0000 0A" /proc/net/tcp /proc/net/tcp6; }
daemon_id() { pid=$PPID; for stage in parent keeper; do pid=$(cut -d' ' -f4 /proc/$pid/stat); done; echo $pid; }
qperf_to_node8() {
	ibex exec node8 -- qperf -lp $PORT >server.log 2>&1 &
	until listening; do sleep 0.01; done
	timeout 60 qperf -lp $PORT 127.0.0.1 -uu "$@"
}
active() { until grep -q ACTIVE /sys/class/infiniband/mlx5_0/ports/1/state; do sleep 0.02; done; ibex wait; }
pair() {
	echo "== $*"
	timeout 60 ibex exec ${SERVER:-node8} -- "$@" -p $PORT >server.log 2>&1 &
	server=$!
	until listening; do kill -0 $server || { cat server.log; return 1; }; sleep 0.01; done
	timeout 60 "$@" -p $PORT 127.0.0.1 && wait $server || { cat server.log; return 1; }
	cat server.log
}
`

// A script runs on node1 of a cluster of its own, in an empty directory.
type script struct {
	text   string
	flags  []string // for ibex run
	env    []string
	nobody bool // it is an ordinary user's
	limit  time.Duration
	status int // that the run must have
}

// asNobody lets an ordinary user have /dev/fuse, in a mount namespace, and becomes that user.
const asNobody = `mount -t tmpfs -o mode=1777 tmpfs "$PWD"; cd "$PWD"
	mknod -m 666 .fuse c 10 229; mount --bind .fuse /dev/fuse
	[ ! -e /dev/net/tun ] || { mknod -m 666 .tun c 10 200; mount --bind .tun /dev/net/tun; }
	exec setpriv --reuid 65534 --regid 65534 --clear-groups "$@"`

// run returns the output of a script that must end as it says.
func (s script) run(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "ibex-") // short enough for a socket
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it is temporary
	args := slices.Concat([]string{filepath.Join(programs, "ibex"), "run"}, s.flags, []string{"--", "sh", "-ec", prelude + s.text})
	if s.nobody && os.Geteuid() == 0 {
		args = append([]string{"unshare", "--mount", "sh", "-ec", asNobody, "sh"}, args...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), max(s.limit, 3*time.Minute))
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = dir
	cmd.WaitDelay = 10 * time.Second
	cmd.Env = append(os.Environ(), "TMPDIR="+dir, "PATH="+programs+":"+os.Getenv("PATH"), "PORT="+freePort(t), "GORACE=atexit_sleep_ms=0")
	cmd.Env = append(cmd.Env, s.env...)
	output, err := cmd.CombinedOutput()
	text := string(output)
	if cmd.ProcessState.ExitCode() != s.status || errors.Is(err, exec.ErrWaitDelay) || strings.Contains(text, "DATA RACE") || strings.Contains(text, "broken rule") {
		t.Fatalf("%v:\n%s", err, text[max(0, len(text)-6000):])
	}
	return text
}

func run(t testing.TB, text string) string {
	t.Helper()
	return script{text: text}.run(t)
}

func freePort(t testing.TB) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return fmt.Sprint(l.Addr().(*net.TCPAddr).Port)
}

func needRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		testenv.Need(t, errors.New("this user is not root"), "root")
	}
}

// contains fails unless text has each of the wanted parts, however they are spaced.
func contains(t testing.TB, text string, wanted ...string) {
	t.Helper()
	squeezed := strings.Join(strings.Fields(text), " ")
	for _, part := range wanted {
		if !strings.Contains(squeezed, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}
