package fuse

import (
	"context"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A Node is a directory, if it has List; a symbolic link, if it has Link; a character
// device, if it has Device but not Open; or else a file. A file has Open under [Serve], and
// Text under [ServeCached]. Its functions must not wait, but for Open after [Call.Detach].
type Node struct {
	Name string
	// Version tells a node from an earlier one of the same name.
	Version uint64
	// Fixed says that the node is there for as long as its directory, which lets
	// the kernel remember the name.
	Fixed bool
	// Kept lets a cache do so for a node that can go, if its [Source] tells of that.
	Kept bool
	// Live says that a text or a list changes without a word from the [Source].
	Live bool
	// Resizes says that the length of a text changes. The kernel takes a new size and a new page
	// one after the other, so each open then has an inode of its own, as for a Live text.
	Resizes bool
	// Lags, if set, reports whether the [Source] may now be late to tell of a change of a
	// text. Each use of the file is then checked.
	Lags func() bool
	// Perm are the permission bits. Under Serve a file without a write bit cannot be
	// opened for writing, and nothing else is enforced.
	Perm uint32
	// Size is only reported: reads and writes are not held to it.
	Size uint64
	// Stream makes a file that has no position. Each system call starts at offset
	// 0, so an offset above that marks a later piece of a long one.
	Stream bool
	// ParallelWrites lets a write to a Stream begin while another waits, where
	// [Call.HasParallelWrites]. Closing such a file asks nothing of the server, which may
	// therefore hold it open itself.
	ParallelWrites bool
	// Link is the text of a symbolic link. The kernel keeps it, so another needs another Version.
	Link string
	// Device is a device number, only to be seen: the mount must have nodev.
	Device uint64
	// Inspects is for a file that has both Device and Open. It reports whether a thread
	// that looks the file up is only after its attributes, and so is to see a device.
	Inspects func(thread int) bool

	List func() []Node
	// Find, if set, spares a lookup the whole List.
	Find func(name string) (Node, bool)
	Open func(*Call) (Handle, error)
	// Text fails with ENODEV once the file has gone. Any other error is that of a read.
	Text func() (string, error)
	// Store, if set, takes each write.
	Store func(thread int, text string) error
}

func (n *Node) find(name string) (Node, bool) {
	if n.Find != nil {
		return n.Find(name)
	}
	for _, child := range n.List() {
		if child.Name == name {
			return child, true
		}
	}
	return Node{}, false
}

// isPrivate reports whether a cache gives each open an inode of its own.
func (n *Node) isPrivate() bool { return n.Text != nil && (n.Live || n.Resizes) }

// mode has the type that a listing shows.
func (n *Node) mode() uint32 {
	switch {
	case n.List != nil:
		return unix.S_IFDIR | n.Perm
	case n.Link != "":
		return unix.S_IFLNK | 0o777
	case n.Device != 0:
		return unix.S_IFCHR | n.Perm
	}
	return unix.S_IFREG | n.Perm
}

// A Handle is an open file. Its methods run one at a time, except for those that
// have detached. An error that is not a [unix.Errno] is reported as EIO.
type Handle interface {
	// Read returns up to size bytes, which may be in [Call.Buffer].
	Read(c *Call, offset uint64, size int) ([]byte, error)
	// Write takes all of data, which is valid until it returns or detaches.
	Write(c *Call, offset uint64, data []byte) error
	// Ioctl may change arg, which goes back to the caller even with an error if
	// the command's number says so. For a command that only reads, arg is zeros.
	// It must not detach.
	Ioctl(c *Call, command uint32, arg []byte) error
	// Poll returns the events that hold now. If the waker is not zero somebody
	// may go on to wait for those wanted, and needs waking when they change.
	Poll(wanted uint32, waker Waker) uint32
	// Close is called once, when no other call is running.
	Close()
}

// A Call is the request that a handler is serving.
type Call struct {
	// Thread is the caller's id in the PID namespace of the mount, or 0.
	Thread int
	// Flags are the file's present open flags, in Open, Read and Write.
	Flags int

	server *server
	unique uint64
	out    []byte
	cancel context.CancelFunc // set once detached
}

// Nonblocking reports whether the caller's file has O_NONBLOCK.
func (c *Call) Nonblocking() bool { return c.Flags&unix.O_NONBLOCK != 0 }

// HasParallelWrites reports whether the kernel has them, as Linux does from 6.2.
func (c *Call) HasParallelWrites() bool { return c.server.minor >= parallelWritesMinor }

// Buffer returns n bytes of any content, valid until the reply is sent.
func (c *Call) Buffer(n int) []byte {
	if end := outHeaderSize + n; end <= cap(c.out) {
		return c.out[outHeaderSize:end]
	}
	return make([]byte, n)
}

// Detach lets the handler wait, while other requests are served. The context
// ends when a signal interrupts the caller, to which the handler should answer
// EINTR soon, or when serving ends. It may be called once, and fails with ENOMEM
// if too many handlers are waiting.
func (c *Call) Detach() (context.Context, error) { return c.server.detach(c) }

// MaxPiece is the most that one Read or Write carries on any machine.
const MaxPiece = 1 << 20

// piecePages is how many pages this machine's kernel puts in one request. It cuts
// down what a server asks for without telling it.
var piecePages = sync.OnceValue(func() int {
	pages := MaxPiece / os.Getpagesize()
	setting, _ := os.ReadFile("/proc/sys/fs/fuse/max_pages_limit") // before Linux 6.13 the limit is fixed
	if limit, err := strconv.Atoi(strings.TrimSpace(string(setting))); err == nil {
		return min(pages, limit)
	}
	return pages
})

// MayContinue reports whether a Read or Write of this size may be only the first
// piece of its system call. The kernel counts pages, and a buffer can begin
// anywhere in one.
func MayContinue(size int) bool { return size > (piecePages()-1)*os.Getpagesize() }

// A Waker makes those who poll a file ask again. The zero Waker does nothing.
type Waker struct {
	server *server
	id     uint64
}

// Wake may be called from any goroutine, until the file's Close returns.
func (w Waker) Wake() {
	if w.server != nil {
		w.server.send(native.AppendUint64(make([]byte, outHeaderSize, outHeaderSize+8), w.id), 0, notifyPoll)
	}
}
