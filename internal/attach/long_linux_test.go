package attach_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ibex-fabric/ibex/internal/host/gsi"
	"github.com/ibex-fabric/ibex/mad"
)

var (
	rmppClient = agent{qp: 1, class: 3, version: 2, rmpp: 1}
	rmppServer = agent{qp: 1, class: 3, version: 2, rmpp: 1, methods: 1 << mad.MethodSend}
)

// long makes an RMPP message of the SA's class, whose headers take 56 bytes.
func (f *file) long(payload int) []byte {
	b := f.message(mad.ClassSA, mad.MethodSend, rand.Uint64(), 56+payload)
	copy(b[64+24:], []byte{1, 1, 1}) // version, data, active
	_, _ = rand.NewChaCha8([32]byte{byte(payload)}).Read(b[64+56:])
	return b
}

func samePayload(t *testing.T, got, sent []byte) {
	t.Helper()
	if len(got) != len(sent) || !bytes.Equal(got[64+56:], sent[64+56:]) {
		t.Fatalf("the %d bytes read are not the %d written", len(got), len(sent))
	}
}

func TestShortBufferLearnsTheLength(t *testing.T) {
	if !insideAsEach(t) {
		return
	}
	f, receiver := open(t, 0).register(rmppClient).register(client), open(t, 0).register(rmppServer)
	sent := f.long(1000)
	f.write(sent)
	receiver.poll(unix.POLLIN, -1)
	receiver.refuses(100, unix.EINVAL)
	for _, size := range []int{320, 1119} {
		got := receiver.refuses(size, unix.ENOSPC)
		equal(t, native.Uint32(got[16:]), 1120)
		equal(t, got[120:320], sent[120:320])
		equal(t, got[320:], make([]byte, size-320))
	}
	got := receiver.read(1120)
	samePayload(t, got, sent)
	equal(t, got[90]&7, 3)
	equal(t, got[92:100], []byte{0, 0, 0, 1, 0, 0, 1100 >> 8, 1100 & 0xff})
	f.drained(1)
}

func TestUserRMPP(t *testing.T) {
	if !inside(t) {
		return
	}
	raw := rmppServer
	raw.flags = 1
	f, receiver := open(t, 0).register(rmppClient), open(t, 0).register(raw)
	sent := withTimeout(f.long(1000), 10, 0)
	f.write(sent)
	equal(t, receiver.read(2000)[120:], sent[120:320])
	equal(t, native.Uint32(f.read(320)[4:]), 110)
	equal(t, receiver.poll(unix.POLLIN, 0), 0)
}

func TestMegabytes(t *testing.T) {
	if !insideAsEach(t) {
		return
	}
	const piece = 1 << 20
	f, receiver := open(t, 0).register(rmppClient), open(t, 0).register(rmppServer)
	// The kernel cuts at a page, so sizes near a piece are tried at either end of one.
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 32<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	must(t, err)
	for _, test := range []struct{ size, skew int }{
		{piece - page, page - 1}, {piece - page + 1, page - 1}, {piece - page + 2, page - 1}, {piece - 1, 0},
		{piece, 0}, {piece + 1, 0}, {2 * piece, 0}, {12<<20 + 3, 100},
	} {
		sent, buffer := f.long(test.size-120), memory[test.skew:]
		f.write(buffer[:copy(buffer, sent)])
		receiver.poll(unix.POLLIN, -1)
		for _, size := range []int{320, test.size - 1} {
			clear(buffer[:320])
			_, err := receiver.tryRead(buffer[:size])
			fails(t, err, unix.ENOSPC)
			equal(t, int(native.Uint32(buffer[16:])), test.size)
		}
		f.datagram(sent).SetTID(rand.Uint64())
		f.write(sent)
		for _, size := range []int{len(buffer), test.size} {
			clear(buffer[:test.size])
			got, err := receiver.tryRead(buffer[:size])
			must(t, err)
			samePayload(t, got, sent)
		}
	}
	tooLong := append(f.long(0), make([]byte, gsi.MaxMessage)...)
	fails(t, f.tryWrite(tooLong), unix.ENOMEM)
}

func TestUntraceableReaderIsExplainedOnce(t *testing.T) {
	if !isInside {
		equal(t, strings.Count(runInside(t, asUser()), "non-dumpable"), 1)
		return
	}
	f, receiver := open(t, 0).register(rmppClient), open(t, 0).register(rmppServer)
	must(t, unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
	sent := f.long(1000)
	f.write(sent)
	for range 3 {
		equal(t, receiver.refuses(320, unix.ENOSPC), make([]byte, 320))
	}
	samePayload(t, receiver.read(4<<20), sent)
	fails(t, f.tryWrite(f.long(2<<20)), unix.EMSGSIZE)
	must(t, unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
}
