package uverbs

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ibex-fabric/ibex/internal/attach/proc"
)

var errProcessGone = errors.New("the process has ended, or become another program")

// tailSize is how many bytes at the end of a write are stored after all the others.
const tailSize = 8

// answerLife is how long the answer that an address space is there stays good. It takes Linux
// several times as long to take one down and to give its id another with the same addresses.
const answerLife = 50 * time.Microsecond

// started is what [process.answerEnds] counts from, by the monotonic clock.
var started = time.Now()

// A process is one address space: that of a program from its exec to its next, or its end.
//
// process_vm_readv and process_vm_writev name an id, which passes to the next program at
// an exec and to some other process after an exit. An open file of /proc stays with the
// address space, but is three times slower. So the file is asked whether the space is
// still there: after a read, and before a write, unless it has just said so.
//
// An exec can still come between that question and the write. So each write begins, in
// the same call, with the last byte of the stack, which is always zero. The next program's
// stack is somewhere else, and there the call fails before it has stored anything.
type process struct {
	pid      int
	name     string
	mem      *os.File // nil where the program is not dumpable
	memFD    int      // its descriptor, which each copy uses
	maps     *os.File // stands in for mem in telling whether the space is there
	stackEnd uint64
	// sameLayout says that addresses are not randomized, so that writes must go through mem.
	sameLayout bool
	// regions counts those that are in it. The file's commands guard it.
	regions int

	answerEnds atomic.Int64
}

// openProcess takes a thread of the process that cannot end meanwhile.
func openProcess(pid, thread int) (p *process, err error) {
	dir := fmt.Sprintf("/proc/%d/", thread)
	p = &process{pid: pid, name: proc.Program(pid), sameLayout: hasFixedLayout(dir)}
	err = eachMapping(thread, func(m mapping) bool {
		if m.isStack {
			p.stackEnd = m.end
		}
		return !m.isStack
	})
	if err != nil {
		return nil, err
	}
	// With O_SYNC, which means nothing here, an outer sandbox's filter lets it pass.
	p.mem, err = os.OpenFile(dir+"mem", os.O_RDWR|os.O_SYNC, 0)
	if err != nil {
		p.maps, err = os.Open(fmt.Sprintf("/proc/%d/maps", pid))
		return p, err
	}
	p.memFD = int(p.mem.Fd())
	return p, nil
}

func hasFixedLayout(dir string) bool {
	const noRandomize = 0x40000
	setting, _ := os.ReadFile("/proc/sys/kernel/randomize_va_space")
	text, _ := os.ReadFile(dir + "personality")
	personality, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 16, 32)
	return string(setting) == "0\n" || personality&noRandomize != 0
}

func (p *process) close() {
	p.mem.Close()
	p.maps.Close()
}

// isThere relies on both files reading as empty once their address space has gone.
func (p *process) isThere() bool {
	var one [1]byte
	if p.mem == nil {
		n, _ := p.maps.ReadAt(one[:], 0)
		return n == 1
	}
	n, err := unix.Pread(p.memFD, one[:], int64(max(p.stackEnd, 1)-1))
	return n == 1 || errors.Is(err, unix.EIO)
}

// wasJustThere is isThere, but may give an answer that is answerLife old. Asking costs as much as copying 8 KiB.
func (p *process) wasJustThere() bool {
	now := time.Since(started)
	if int64(now) < p.answerEnds.Load() {
		return true
	}
	if !p.isThere() {
		return false
	}
	p.answerEnds.Store(int64(now + answerLife))
	return true
}

func (p *process) readAt(b []byte, address uint64) error {
	local := [1]unix.Iovec{iovec(b)}
	remote := [1]unix.RemoteIovec{{Base: uintptr(address), Len: len(b)}}
	n, err := unix.ProcessVMReadv(p.pid, local[:], remote[:], 0)
	if errors.Is(err, unix.ESRCH) && p.mem != nil { // its first thread has ended
		n, _ = p.mem.ReadAt(b, int64(address))
	}
	switch {
	case n != len(b):
		return p.failure()
	case !p.wasJustThere():
		return errProcessGone
	}
	return nil
}

// zero is what the last byte of a stack holds.
var zero [1]byte

func (p *process) writeAt(b []byte, address uint64) error {
	if p.mem != nil && (p.sameLayout || p.stackEnd == 0) {
		return p.writeThroughFile(b, address)
	}
	if !p.wasJustThere() {
		return errProcessGone
	}
	head := max(0, len(b)-tailSize)
	local := [2]unix.Iovec{iovec(zero[:]), iovec(b)}
	remote := [3]unix.RemoteIovec{
		{Base: uintptr(p.stackEnd - 1), Len: 1},
		{Base: uintptr(address), Len: head},
		{Base: uintptr(address) + uintptr(head), Len: len(b) - head},
	}
	n, err := unix.ProcessVMWritev(p.pid, local[:], remote[:], 0)
	switch {
	case err == nil && n == 1+len(b):
		return nil
	case err != nil && p.mem != nil:
		return p.writeThroughFile(b, address)
	}
	return p.failure()
}

func (p *process) writeThroughFile(b []byte, address uint64) error {
	head := max(0, len(b)-tailSize)
	_, err := p.mem.WriteAt(b[:head], int64(address))
	if err == nil {
		_, err = p.mem.WriteAt(b[head:], int64(address)+int64(head))
	}
	if err != nil {
		return p.failure()
	}
	return nil
}

func (p *process) failure() error {
	if p.isThere() {
		return unix.EFAULT
	}
	return errProcessGone
}

func iovec(b []byte) unix.Iovec {
	v := unix.Iovec{Base: unsafe.SliceData(b)}
	v.SetLen(len(b))
	return v
}
