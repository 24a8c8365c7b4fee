package sandbox

import (
	"encoding/gob"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// A link carries Go values between two processes. Gob, unlike JSON, leaves alone
// arguments that are not UTF-8.
type link struct {
	conn    *net.UnixConn
	encoder *gob.Encoder
	decoder *gob.Decoder
}

func linkOn(conn *net.UnixConn) *link {
	return &link{conn, gob.NewEncoder(conn), gob.NewDecoder(conn)}
}

// newLink returns a link, and the descriptor of its far end.
func newLink() (*link, int, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, 0, os.NewSyscallError("socketpair", err)
	}
	l, err := openLink(ends[0])
	if err != nil {
		unix.Close(ends[1])
		return nil, 0, err
	}
	return l, ends[1], nil
}

// openLink takes fd over.
func openLink(fd int) (*link, error) {
	file := os.NewFile(uintptr(fd), "link")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, fmt.Errorf("descriptor %d is not a Unix socket", fd)
	}
	return linkOn(unixConn), nil
}

// send reports nothing: it fails when the peer has gone, which receive tells.
func (l *link) send(v any) { _ = l.encoder.Encode(v) }

func (l *link) receive(v any) error { return l.decoder.Decode(v) }

func (l *link) close() { l.conn.Close() }
