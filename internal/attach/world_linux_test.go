package attach_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/ibex-fabric/ibex/internal/attach"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
)

// hang is how long to wait for what must happen before calling it a hang.
const hang = 30 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func fails(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

var eventually = testenv.Eventually

var available = sync.OnceValue(attach.Available)

// A world is a cluster whose daemon is the test's own process.
type world struct {
	t       testing.TB
	cluster *cluster.Cluster
	server  attach.Server
	ctx     context.Context
	stop    context.CancelFunc
	serving sync.WaitGroup
}

func newWorld(t testing.TB, source string) *world {
	t.Helper()
	testenv.Need(t, available(), "FUSE")
	before := descriptors(t)
	c, err := startCluster(source)
	must(t, err)
	w := &world{t: t, cluster: c}
	w.ctx, w.stop = context.WithCancel(context.Background())
	t.Cleanup(func() {
		w.stop()
		w.serving.Wait()
		w.server.Close()
		c.Close()
		// One that an earlier world of the same test had open may have been closed since.
		leaked := slices.DeleteFunc(descriptors(t), func(d string) bool { return slices.Contains(before, d) })
		if len(leaked) > 0 {
			t.Errorf("descriptors have leaked: %q", leaked)
		}
		mounts, err := os.ReadFile("/proc/self/mountinfo")
		if err != nil || bytes.Contains(mounts, []byte("fuse.ibex")) {
			t.Errorf("a mount has leaked (%v):\n%s", err, mounts)
		}
	})
	return w
}

func descriptors(t testing.TB) (open []string) {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	for _, entry := range entries {
		if target, err := os.Readlink("/proc/self/fd/" + entry.Name()); err == nil && !strings.HasPrefix(target, "anon_inode:") {
			open = append(open, target)
		}
	}
	return open
}

func (w *world) host(name string) *host.Host {
	h, err := w.cluster.Host(name)
	must(w.t, err)
	return h
}

// exec prepares a process that runs a command on a host.
func (w *world) exec(name string, prefix []string, command ...string) *process {
	h := w.host(name)
	near, far, err := socketPair()
	must(w.t, err)
	w.serving.Go(func() {
		if err := w.server.Serve(w.ctx, near, w.cluster, h, quiet); err != nil {
			w.t.Errorf("Serve: %v", err)
		}
	})
	p := newProcess(w.t, slices.Concat(prefix, []string{self, "exec"}, command)...)
	p.ExtraFiles = []*os.File{far}
	return p
}

func (w *world) shell(name, script string) string {
	w.t.Helper()
	return w.exec(name, nil, "sh", "-ec", script).start().finish(0)
}

// A process has its output collected, and its descendants known by a variable.
type process struct {
	*exec.Cmd
	t    testing.TB
	tag  string
	done chan struct{}

	mu     sync.Mutex
	output []byte
	seen   int
}

func newProcess(t testing.TB, args ...string) *process {
	p := &process{Cmd: exec.Command(args[0], args[1:]...), t: t, done: make(chan struct{})}
	p.tag = fmt.Sprintf("ATTACH_TEST_TAG=%d-%p", os.Getpid(), p)
	p.Env = append(os.Environ(), p.tag, "LC_ALL=C")
	p.Dir = "/"
	p.Stdout = p
	p.Stderr = p
	return p
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.output = append(p.output, b...)
	return len(b), nil
}

func (p *process) text() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return string(p.output)
}

func (p *process) start() *process {
	p.t.Helper()
	must(p.t, p.Start())
	for _, file := range p.ExtraFiles {
		file.Close()
	}
	go func() {
		_ = p.Wait() // finish looks at the status
		close(p.done)
	}()
	p.t.Cleanup(func() {
		for pid := range p.family() {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
		<-p.done
		if p.t.Failed() {
			p.t.Logf("output of %q:\n%s", p.Args[1:], p.text())
		}
	})
	return p
}

// expect waits for text, after whatever was expected before.
func (p *process) expect(text string) *process {
	p.t.Helper()
	eventually(p.t, fmt.Sprintf("%q is printed", text), func() bool {
		i := strings.Index(p.text()[p.seen:], text)
		if i >= 0 {
			p.seen += i + len(text)
		}
		return i >= 0
	})
	return p
}

func (p *process) wait() {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(hang):
		p.t.Fatalf("still running: %v", p.family())
	}
}

// finish waits for the process to exit (with -1 if killed) and for nothing to be
// left of its family, and returns its output.
func (p *process) finish(exit int) string {
	p.t.Helper()
	p.wait()
	if got := p.ProcessState.ExitCode(); got != exit {
		p.t.Fatalf("exit status %d (%v), want %d", got, p.ProcessState, exit)
	}
	if exit >= 0 {
		equal(p.t, p.family(), map[int]string{})
	}
	eventually(p.t, "no process is left", func() bool { return len(p.family()) == 0 })
	return p.text()
}

// family gives the first argument of each living process that has p's tag.
func (p *process) family() map[int]string {
	found := map[int]string{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if env, _ := os.ReadFile("/proc/" + entry.Name() + "/environ"); bytes.Contains(env, []byte(p.tag+"\x00")) {
			args, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
			found[pid], _, _ = strings.Cut(string(args), "\x00")
		}
	}
	return found
}

func (p *process) member(name string) (pid int) {
	p.t.Helper()
	eventually(p.t, name+" runs", func() bool {
		for id, arg := range p.family() {
			if arg == name {
				pid = id
			}
		}
		return pid != 0
	})
	return pid
}

var isInside = os.Getenv("ATTACH_TEST_INSIDE") != ""

// inside reports whether this is the copy of the test that runs on node1. If not it
// runs that copy, which must pass.
func inside(t *testing.T) bool {
	if !isInside {
		runInside(t, nil)
	}
	return isInside
}

// insideAsEach is inside, once for each kind of user.
func insideAsEach(t *testing.T) bool {
	if !isInside {
		runInside(t, nil)
		if asUser() != nil {
			runInside(t, asUser())
		}
	}
	return isInside
}

func runInside(t *testing.T, prefix []string) string { return newWorld(t, "").runInside(prefix) }

func (w *world) runInside(prefix []string) string {
	t := w.t
	h := w.host("node1")
	control, far, err := socketPair()
	must(t, err)
	w.serving.Go(func() {
		defer control.Close()
		requests := map[string]host.Request{
			"unplug": {Action: host.Unplug, Device: "mlx5_0"}, "plug": {Action: host.Plug, Device: "mlx5_0"},
			"sleep": {Action: host.Sleep}, "wake": {Action: host.Wake},
		}
		for lines := bufio.NewScanner(control); lines.Scan(); {
			fmt.Fprintln(control, errors.Join(h.Do(w.ctx, requests[lines.Text()]), w.cluster.Wait(w.ctx)))
		}
	})
	p := w.exec("node1", prefix, self, "-test.v", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	// Go preempts by a signal, which would end a raw call that is meant to block.
	p.Env = append(p.Env, "ATTACH_TEST_INSIDE=1", "GODEBUG=asyncpreemptoff=1")
	p.ExtraFiles = append(p.ExtraFiles, far)
	output := p.start().finish(0)
	if !strings.Contains(output, "--- PASS: "+t.Name()) {
		t.Fatal("the test did not run inside")
	}
	return output
}

// ask has the test outside do something to the host.
func ask(t *testing.T, action string) {
	t.Helper()
	_, err := unix.Write(controlFD, []byte(action+"\n"))
	must(t, err)
	reply := make([]byte, 1024)
	n, err := unix.Read(controlFD, reply)
	must(t, err)
	equal(t, string(reply[:n]), "<nil>\n")
}
