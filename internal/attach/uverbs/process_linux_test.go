package uverbs

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This is the race that the guard byte is for: the exec comes after the check and before the write.
func TestAWriteThatAnExecOvertakesStoresNothing(t *testing.T) {
	cmd := exec.Command("sh", "-c", "echo; read line; exec sh -c 'echo; read line'")
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	defer cmd.Wait() //nolint:errcheck // it fails at the end of its input
	defer input.Close()
	lines := bufio.NewScanner(output)
	open := func() *process {
		lines.Scan()
		p, err := openProcess(cmd.Process.Pid, cmd.Process.Pid)
		must(t, err)
		t.Cleanup(p.close)
		return p
	}
	first := open()
	must(t, first.readAt(make([]byte, 4), first.stackEnd-4)) // its answer must not outlast the exec
	fmt.Fprintln(input)
	second := open()
	if first.sameLayout {
		t.Skip("addresses are not randomized")
	}
	address := second.stackEnd - 100<<10
	if err := first.writeAt([]byte("late"), address); !errors.Is(err, errProcessGone) {
		t.Errorf("a write after the exec gave %v", err)
	}
	if err := first.readAt(make([]byte, 4), address); !errors.Is(err, errProcessGone) {
		t.Errorf("a read after the exec gave %v", err)
	}

	overtaken := process{pid: first.pid, stackEnd: first.stackEnd}
	overtaken.maps, err = os.Open("/proc/self/maps") // so its check passes
	must(t, err)
	defer overtaken.close()
	found := make([]byte, 4)
	if overtaken.writeAt([]byte("late"), address) == nil || second.readAt(found, address) != nil || string(found) == "late" {
		t.Errorf("the next program has %q", found)
	}
	must(t, second.writeAt([]byte("good"), address))
}

// Kernels before 6.11 have only the list.
func TestBothWaysOfFindingMappingsAgree(t *testing.T) {
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 4*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	defer unix.Munmap(memory) //nolint:errcheck // it is only tidying
	must(t, unix.Mprotect(memory[page:2*page], unix.PROT_READ))
	must(t, unix.Mprotect(memory[3*page:], unix.PROT_NONE))
	base := uint64(uintptr(unsafe.Pointer(&memory[0])))
	for _, test := range []struct {
		start, end  int
		write, want bool
	}{
		{0, page, true, true}, {0, page + 1, true, false}, {1, 3 * page, false, true}, {page, 3*page + 1, false, false}, {2 * page, 3 * page, true, true},
	} {
		start, end := base+uint64(test.start), base+uint64(test.end)
		if got := isMapped(os.Getpid(), start, end, test.write); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
		queried, _ := mappingsIn(os.Getpid(), start, end)
		listed, err := listedIn(os.Getpid(), start, end)
		// Those at the ends may be joined to whatever Go maps beside them meanwhile.
		same := func(a, b mapping) bool {
			return min(a.end, end) == min(b.end, end) && a.readable == b.readable && a.writable == b.writable && a.inode == b.inode
		}
		if err != nil || !slices.EqualFunc(queried, listed, same) {
			t.Errorf("%+v: an older kernel has %+v (%v), and this one %+v", test, listed, err, queried)
		}
	}
}
