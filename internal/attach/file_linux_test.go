package attach_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ibex-fabric/ibex/mad"
)

// The numbers and offsets here are those of Linux's ib_user_mad.h, written out so
// that a mistake in package umadabi cannot cancel itself.
const (
	registerAgent   = 0xc01c1b01
	unregisterAgent = 0x40041b02
	enablePKey      = 0x1b03
	registerAgent2  = 0xc0281b04

	umad0 = "/dev/infiniband/umad0"
	issm0 = "/dev/infiniband/issm0"

	vendorClass = 0x09 // nothing else uses it, and it has no RMPP
)

var native = binary.NativeEndian

// A file is a umad file, used by bare system calls.
type file struct {
	t      testing.TB
	fd     int
	header int
}

func open(t testing.TB, flags int) *file {
	t.Helper()
	fd, err := unix.Open(umad0, unix.O_RDWR|unix.O_CLOEXEC|flags, 0)
	must(t, err)
	f := &file{t, fd, 64}
	t.Cleanup(f.close)
	return f
}

func (f *file) close() {
	if f.fd >= 0 {
		must(f.t, unix.Close(f.fd))
		f.fd = -1
	}
}

func (f *file) ioctl(command uintptr, arg []byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(f.fd), command, uintptr(unsafe.Pointer(unsafe.SliceData(arg)))); errno != 0 {
		return errno
	}
	return nil
}

type agent struct {
	qp, class, version, rmpp uint8
	methods                  uint64
	oui, flags               uint32
}

func (a agent) request(command uintptr) []byte {
	if command == registerAgent {
		b := make([]byte, 28)
		native.PutUint64(b[4:], a.methods)
		copy(b[20:], []byte{a.qp, a.class, a.version, byte(a.oui >> 16), byte(a.oui >> 8), byte(a.oui), a.rmpp})
		return b
	}
	b := make([]byte, 40)
	native.PutUint32(b[4:], uint32(a.qp))
	b[8], b[9], b[36] = a.class, a.version, a.rmpp
	native.PutUint32(b[12:], a.flags)
	native.PutUint64(b[16:], a.methods)
	native.PutUint32(b[32:], a.oui)
	return b
}

func (f *file) tryRegister(command uintptr, a agent) (uint32, error) {
	arg := a.request(command)
	native.PutUint32(arg, 0xdead)
	err := f.ioctl(command, arg)
	return native.Uint32(arg), err
}

func (f *file) register(a agent) *file {
	f.t.Helper()
	_, err := f.tryRegister(registerAgent2, a)
	must(f.t, err)
	return f
}

func (f *file) unregister(id uint32) error {
	return f.ioctl(unregisterAgent, native.AppendUint32(nil, id))
}

// client and server are agents of vendorClass. The server takes Get.
var (
	client = agent{qp: 1, class: vendorClass, version: 1}
	server = agent{qp: 1, class: vendorClass, version: 1, methods: 1 << mad.MethodGet}
)

func sysfs(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile("/sys/class/infiniband/" + path)
	must(t, err)
	return strings.TrimSuffix(string(text), "\n")
}

func ownLID(t testing.TB) uint16 {
	lid, err := strconv.ParseUint(sysfs(t, "mlx5_0/ports/1/lid"), 0, 16)
	must(t, err)
	return uint16(lid)
}

// message makes a header and a datagram of size bytes, from agent 0 to the port itself.
func (f *file) message(class mad.Class, method mad.Method, tid uint64, size int) []byte {
	b := make([]byte, f.header+size)
	binary.BigEndian.PutUint32(b[20:], 1)
	binary.BigEndian.PutUint32(b[24:], 0x80010000)
	binary.BigEndian.PutUint16(b[28:], ownLID(f.t))
	d := mad.Datagram(b[f.header:])
	d.Init(class, method, 0x10, 0)
	d.SetTID(tid)
	return b
}

func (f *file) get(tid uint64) []byte { return f.message(vendorClass, mad.MethodGet, tid, mad.Size) }

func withTimeout(b []byte, milliseconds, retries uint32) []byte {
	native.PutUint32(b[8:], milliseconds)
	native.PutUint32(b[12:], retries)
	return b
}

func (f *file) tryWrite(b []byte) error {
	n, err := unix.Write(f.fd, b)
	if err == nil && n != len(b) {
		return fmt.Errorf("wrote %d of %d bytes", n, len(b))
	}
	return err
}

func (f *file) write(b []byte) {
	f.t.Helper()
	must(f.t, f.tryWrite(b))
}

func (f *file) tryRead(b []byte) ([]byte, error) {
	for {
		if n, err := unix.Read(f.fd, b); !errors.Is(err, unix.EINTR) {
			return b[:max(n, 0)], err
		}
	}
}

func (f *file) refuses(size int, want error) []byte {
	f.t.Helper()
	b := make([]byte, size)
	_, err := f.tryRead(b)
	fails(f.t, err, want)
	return b
}

// read waits for a message, and reads it into a buffer of this size.
func (f *file) read(size int) []byte {
	f.t.Helper()
	f.poll(unix.POLLIN, -1)
	b, err := f.tryRead(make([]byte, size))
	must(f.t, err)
	return b
}

func (f *file) poll(events int16, timeout int) int16 {
	fds := []unix.PollFd{{Fd: int32(f.fd), Events: events}}
	for {
		if _, err := unix.Poll(fds, timeout); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents
		}
	}
}

func (f *file) datagram(b []byte) mad.Datagram { return b[f.header:] }

// answer turns a request that was read into its response.
func (f *file) answer(request []byte) []byte {
	f.datagram(request).Answer(mad.StatusOK)
	return request
}

// drained shows that nothing is queued or due: a request sent now times out first.
func (f *file) drained(agent uint32) {
	f.t.Helper()
	b := withTimeout(f.message(vendorClass, mad.MethodSend, 0xd0e, mad.Size), 150, 0)
	native.PutUint32(b, agent)
	f.write(b)
	equal(f.t, uint32(f.datagram(f.read(320)).TID()), 0xd0e)
}

// block starts a call on a thread of its own, and returns once that is asleep in it.
func block[T any](t *testing.T, call func() T) (thread int, result <-chan T) {
	threads, results := make(chan int), make(chan T, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		threads <- unix.Gettid()
		results <- call()
	}()
	thread = <-threads
	asleep := func() bool {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/self/task/%d/syscall", thread))
		number, _, _ := strings.Cut(string(text), " ")
		n, err := strconv.Atoi(number)
		return err == nil && (n == unix.SYS_READ || n == unix.SYS_PPOLL || n == unix.SYS_OPENAT)
	}
	// Requests are served in order, so the thread's has been seen once a later one is
	// answered. An open makes a lookup first.
	for range 2 {
		eventually(t, "the call blocks", asleep)
		_, _ = os.Stat("/dev/infiniband/none")
	}
	if len(results) > 0 {
		t.Fatalf("the call did not block: %v", <-results)
	}
	return thread, results
}

func (f *file) readError() error {
	_, err := f.tryRead(make([]byte, 320))
	return err
}
