package ibsim

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ibex-fabric/ibex/internal/fifo"
)

const batchSize = 32

// A batch is the packets of one recvmmsg or sendmmsg.
type batch struct {
	packets [batchSize]Packet
	vectors [batchSize]unix.Iovec
	headers [batchSize]struct {
		unix.Msghdr
		size uint32
	}
}

func (b *batch) init() {
	for i := range batchSize {
		b.vectors[i].Base = &b.packets[i][0]
		b.vectors[i].SetLen(PacketSize)
		b.headers[i].Iov = &b.vectors[i]
		b.headers[i].SetIovlen(1)
	}
}

// transfer never blocks, and so need not tell Go's scheduler of the call.
func (b *batch) transfer(call, fd uintptr, from, to int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(&b.headers[from])), uintptr(to-from), unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// A Line carries packets over a connected data socket, many to a system call.
// Reading and writing never wait for each other: ibsim serves nobody while it
// cannot write, so a client that stopped reading to write would hang both.
type Line struct {
	socket *Socket
	in     batch
	limit  int
	wake   chan struct{} // for Write

	queueMu sync.Mutex
	queue   fifo.Queue[Packet]

	sendMu     sync.Mutex // taken before queueMu
	out        batch
	sent, have int // of out's packets
	failure    unix.Errno
	flush      func(fd uintptr)
}

// NewLine returns a line on which at most limit packets wait to be sent.
func NewLine(s *Socket, limit int) *Line {
	l := &Line{socket: s, limit: limit, wake: make(chan struct{}, 1)}
	l.in.init()
	l.out.init()
	l.flush = func(fd uintptr) { // made once, as it would be allocated for each call
		if !l.send(fd) || l.failure != 0 {
			l.Wake()
		}
	}
	return l
}

// Read calls each with every packet, and then with idle after each batch of them,
// until the socket is interrupted or fails. What had arrived by then is read too.
// A message of the wrong length is skipped.
func (l *Line) Read(each func(*Packet), idle func()) error {
	var errno unix.Errno
	next := func(fd uintptr) (more bool) {
		var n int
		n, errno = l.in.transfer(unix.SYS_RECVMMSG, fd, 0, batchSize)
		for i := range n {
			if h := &l.in.headers[i]; h.size == PacketSize && h.Flags&unix.MSG_TRUNC == 0 {
				each(&l.in.packets[i])
			}
		}
		if n > 0 {
			idle()
		}
		return n == batchSize
	}
	// Each full batch goes back through the poller, which is where an interruption shows.
	wait := func(fd uintptr) bool { return next(fd) || errno != 0 && errno != unix.EAGAIN }
	var err error
	for err == nil && (errno == 0 || errno == unix.EAGAIN) {
		err = l.socket.raw.Read(wait)
	}
	if err == nil {
		return errno
	}
	const lastBatches = 16 // more than a socket holds
	_ = l.socket.raw.Control(func(fd uintptr) {
		for i := 0; i < lastBatches && next(fd); {
			i++
		}
	})
	return err
}

// Queue adds a packet for Flush or Wake to send, unless too many are waiting.
func (l *Line) Queue(p *Packet) bool {
	l.queueMu.Lock()
	defer l.queueMu.Unlock()
	if l.queue.Len() >= l.limit {
		return false
	}
	l.queue.Push(*p)
	return true
}

// Wake has Write send the queue. What is queued until it runs joins the batch.
func (l *Line) Wake() { fifo.Signal(l.wake) }

// Flush sends what the socket takes at once, and leaves the rest to Write.
func (l *Line) Flush() {
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	_ = l.socket.raw.Control(l.flush) // a closed socket takes nothing
}

// Write sends the queue whenever it is woken, until stop is closed or the socket
// is interrupted or fails.
func (l *Line) Write(stop <-chan struct{}) error {
	var failure unix.Errno
	send := func(fd uintptr) bool {
		l.sendMu.Lock()
		defer l.sendMu.Unlock()
		done := l.send(fd)
		failure = l.failure
		return done
	}
	for failure == 0 {
		select {
		case <-l.wake:
		case <-stop:
			return nil
		}
		if err := l.socket.raw.Write(send); err != nil {
			return err
		}
	}
	return failure
}

// send reports false if the socket is full.
func (l *Line) send(fd uintptr) bool {
	for l.failure == 0 && (l.sent < l.have || l.refill()) {
		n, errno := l.out.transfer(unix.SYS_SENDMMSG, fd, l.sent, l.have)
		if errno == unix.EAGAIN {
			return false
		}
		l.sent, l.failure = l.sent+n, errno
	}
	return true
}

func (l *Line) refill() bool {
	l.queueMu.Lock()
	defer l.queueMu.Unlock()
	l.sent, l.have = 0, min(l.queue.Len(), batchSize)
	for i := range l.have {
		l.out.packets[i], _ = l.queue.Pop()
	}
	return l.have > 0
}
