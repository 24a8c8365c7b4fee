package attach_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
	"github.com/ibex-fabric/ibex/mad"
)

// writesOfThisProcess counts, among others, the daemon's replies to FUSE.
func writesOfThisProcess(t *testing.T) (count int) {
	text, err := os.ReadFile("/proc/self/io")
	testenv.Need(t, err, "the kernel's accounting of I/O")
	_, rest, _ := strings.Cut(string(text), "syscw:")
	_, err = fmt.Sscan(rest, &count)
	must(t, err)
	return count
}

func TestAToolsStartTakesFewRequests(t *testing.T) {
	perfquery := testenv.Program(t, "perfquery")
	w := newWorld(t, "")
	requests := func(runs int) int {
		before := writesOfThisProcess(t)
		w.shell("node1", fmt.Sprintf("for i in $(seq %d); do %s 1 1 >/dev/null; done", runs, perfquery))
		return writesOfThisProcess(t) - before
	}
	if each := (requests(11) - requests(1)) / 10; each > 70 {
		t.Errorf("each perfquery takes %d requests", each)
	}
}

// setPKey changes index 1 of the table of the port that f is open on.
func setPKey(f *file, pkey ib.PKey) {
	request := withTimeout(make([]byte, 320), 10_000, 0)
	d := f.datagram(request)
	d.Init(mad.ClassSubnetDirected, mad.MethodSet, mad.AttrPKeyTable, 0)
	copy(request[28:], "\xff\xff")
	copy(d[32:], "\xff\xff\xff\xff") // directed from end to end
	table := mad.PKeyTable{PKeys: [32]ib.PKey{ib.DefaultPKey, pkey}}
	table.Encode(d[64:])
	f.write(request)
	f.read(320)
}

func TestCachedFilesChangeAtOnce(t *testing.T) {
	if !insideAsEach(t) {
		return
	}
	const name = "mlx5_0/ports/1/pkeys/1"
	held, err := os.Open("/sys/class/infiniband/" + name)
	must(t, err)
	defer held.Close()
	f := open(t, 0).register(agent{class: 0x81, version: 1})
	text := make([]byte, 7)
	for pkey := ib.PKey(0x8001); pkey < 0x8020; pkey++ {
		setPKey(f, pkey)
		if pkey%2 == 0 {
			equal(t, sysfs(t, name), pkey.String())
		}
		_, err := held.ReadAt(text, 0)
		must(t, err)
		equal(t, string(text), pkey.String()+"\n")
	}
	ask(t, "sleep")
	equal(t, sysfs(t, name), "0x0000")
	ask(t, "wake")
	ask(t, "unplug")
	_, err = held.ReadAt(text, 0)
	fails(t, err, unix.ENODEV)
	_, err = os.ReadFile(held.Name())
	fails(t, err, fs.ErrNotExist)
}

// firstAdapter returns the fabric's node for mlx5_0 of node1.
func (w *world) firstAdapter() *fabric.Node {
	port, _ := w.host("node1").Port("mlx5_0", 1)
	at, _ := w.cluster.Fabric().PortAt(port.Info.LID)
	return w.cluster.Fabric().Node(at.Node)
}

func TestAPortsFilesFollowChangesThatAreNoEvents(t *testing.T) {
	const show = `cd /sys/class/infiniband/mlx5_0; grep . fw_ver; cd ports/1; grep . cap_mask gids/0 lid lid_mask_count phys_state rate sm_lid sm_sl state`
	disable := testenv.Program(t, "ibportstate") + " -C mlx5_0 -D 0 1 disable"
	w := newWorld(t, "fattree:radix=4,levels=2,link=4xQDR")
	node := w.firstAdapter()
	// The kernel asks again for the attributes of a file that it has just read, so the cache is whole only after a second look.
	reader := w.exec("node1", nil, "sh", "-ec", "look() { "+show+"; }; while read step; do look; look >/dev/null; echo end of $step.; done")
	steps, err := reader.StdinPipe()
	must(t, err)
	reader.start()
	var before string
	for _, step := range []struct {
		name   string
		change func()
	}{
		{"start", func() {}},
		{"firmware", func() { node.ChangeModel(func(m *fabric.Model) { m.Firmware[2]++ }) }},
		{"support", func() { node.Support(1, ib.Link{Width: ib.Width4x, Speed: ib.EDR}) }},
		{"cut", func() { must(t, node.SetCable(1, false)) }},
		{"address", func() { node.SetLID(1, 100, 2) }},
		{"GUID", func() { node.SetPortGUID(1, 0x1234) }},
		{"clear", func() { node.Clear(1) }},
		{"disable", func() { w.shell("node1", disable) }},
		{"clear again", func() { node.Clear(1) }},
	} {
		step.change()
		want := w.shell("node1", show) // a new command has cached nothing
		if want == before {
			t.Fatalf("%s has changed nothing", step.name)
		}
		before = want
		fmt.Fprintln(steps, step.name)
		end := "end of " + step.name + ".\n"
		if got := reader.expect(end).text(); !strings.HasSuffix(got, want+end) {
			t.Fatalf("after %s, want:\n%s", step.name, want)
		}
	}
	must(t, steps.Close())
	reader.finish(0)
}

func TestReadersOfAChangingFileGetWholeTexts(t *testing.T) {
	if !inside(t) {
		return
	}
	const dir = "/sys/class/infiniband/mlx5_0/"
	open := func(name string) *os.File {
		f, err := os.Open(dir + name)
		must(t, err)
		t.Cleanup(func() { f.Close() })
		return f
	}
	read := func(f *os.File, limit int64) string {
		text, err := io.ReadAll(io.LimitReader(f, limit))
		must(t, err)
		return string(text)
	}
	must(t, os.WriteFile(dir+"node_desc", []byte("99"), 0))
	early, late := open("node_desc"), open("node_desc")
	equal(t, read(early, 1), "9")
	must(t, os.WriteFile(dir+"node_desc", []byte("1000"), 0))
	equal(t, read(late, 64), "1000\n")
	equal(t, read(early, 64), "9\n")

	early, late = open("ports/1/state"), open("ports/1/state")
	equal(t, read(early, 4), "4: A")
	ask(t, "sleep")
	equal(t, read(late, 64), "1: DOWN\n")
	equal(t, read(early, 64), "CTIVE\n")
}

func TestAHeldCounterMoves(t *testing.T) {
	if !inside(t) {
		return
	}
	held, err := os.Open("/sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_packets")
	must(t, err)
	defer held.Close()
	read := func() int {
		text := make([]byte, 32)
		n, _ := held.ReadAt(text, 0) // it reports the end of the file
		count, err := strconv.Atoi(strings.TrimSuffix(string(text[:n]), "\n"))
		must(t, err)
		return count
	}
	before := read()
	info, err := held.Stat()
	must(t, err)
	f := open(t, 0).register(client)
	for tid := range 200 { // so that the text grows
		request := f.get(uint64(tid))
		copy(request[28:], "\x00\x01") // a switch's LID
		f.write(request)
	}
	eventually(t, "the counter has moved", func() bool { return read() >= before+200 })
	now, err := os.Stat(held.Name())
	must(t, err)
	equal(t, os.SameFile(info, now), true) // or cp would skip it
}

func TestMADFilesPassForCharacterDevices(t *testing.T) {
	eachUser(t, func(t *testing.T, prefix []string, _ int) {
		output := newWorld(t, "").exec("node1", prefix, "sh", "-ec", `cd /dev/infiniband
			exec 7<umad1
			test -c umad0; test -c issm1
			stat -c '%n %F %t:%T' umad1 issm0
			find . -type c -name '*0' | sort
			test umad1 -ef /proc/self/fd/7
			for i in 1 2 3; do (for j in $(seq 100); do test -c umad0 && : <umad0 || echo failed; done) & done; wait
			cat /sys/class/infiniband_mad/issm1/uevent`).start().finish(0)
		equal(t, output, "umad1 character special file e7:1\nissm0 character special file e7:40\n./issm0\n./umad0\n./uverbs0\n"+
			"MAJOR=231\nMINOR=65\nDEVNAME=infiniband/issm1\n")
	})
}

// churn tells of changes to node1, none of which alters a file, until stop.
func (w *world) churn() (stop func()) {
	node := w.firstAdapter()
	ctx, cancel := context.WithCancel(w.ctx)
	var churning sync.WaitGroup
	churning.Go(func() {
		for ctx.Err() == nil {
			node.ChangeModel(func(*fabric.Model) {})
		}
	})
	return func() {
		cancel()
		churning.Wait()
	}
}

func TestACommandStartsWhileItsHostChanges(t *testing.T) {
	eachUser(t, func(t *testing.T, prefix []string, _ int) {
		w := newWorld(t, "")
		defer w.churn()()
		for range 5 {
			w.exec("node1", prefix, "true").start().finish(0)
		}
	})
}

// insideChurn is inside, on a host that keeps telling of changes.
func insideChurn(t *testing.T) bool {
	if !isInside {
		w := newWorld(t, "")
		defer w.churn()()
		w.runInside(nil)
	}
	return isInside
}

func TestAListingIsCurrentWhileItsHostChanges(t *testing.T) {
	if !insideChurn(t) {
		return
	}
	held, err := os.Open("/sys/class/infiniband")
	must(t, err)
	defer held.Close()
	isListed := func() bool {
		_, err := held.Seek(0, io.SeekStart)
		must(t, err)
		names, err := held.Readdirnames(-1)
		must(t, err)
		return slices.Contains(names, "mlx5_0")
	}
	for range 10 {
		equal(t, isListed(), true)
		ask(t, "unplug")
		equal(t, isListed(), false)
		ask(t, "plug")
	}
}

func TestAFileIsCurrentWhileItsHostChanges(t *testing.T) {
	if !insideChurn(t) {
		return
	}
	const path = "/sys/class/infiniband/mlx5_0/ports/1/pkeys/1"
	held, err := os.Open(path)
	must(t, err)
	defer held.Close()
	f := open(t, 0).register(agent{class: 0x81, version: 1})
	text := make([]byte, 7)
	for pkey := ib.PKey(0x8001); pkey < 0x8200; pkey++ {
		setPKey(f, pkey)
		if pkey%3 == 0 {
			equal(t, sysfs(t, "mlx5_0/ports/1/pkeys/1"), pkey.String())
		}
		_, err := held.ReadAt(text, 0)
		must(t, err)
		equal(t, string(text), pkey.String()+"\n")
	}
}
