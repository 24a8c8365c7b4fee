package control

import (
	"errors"
	"net"

	"golang.org/x/sys/windows"
)

// On Windows the temporary directory is the user's own, and its rights pass to
// what is made in it.

func isRefused(err error) bool { return errors.Is(err, windows.WSAECONNREFUSED) }

func isOwn(string) bool { return true }

func lockDirectory(string) (unlock func(), err error) { return func() {}, nil }

func listenPrivately(path string) (net.Listener, error) { return net.Listen("unix", path) }
