package devfs

import (
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/ibex-fabric/ibex/internal/attach/fuse"
)

// attribute makes a file of sysfs that is asked for its line at each use. show reports
// false once the file has been removed.
func attribute(name string, show func() (string, bool)) fuse.Node {
	return rawAttribute(name, func() (string, bool) {
		line, ok := show()
		return line + "\n", ok
	})
}

// rawAttribute is an attribute whose show gives every byte.
func rawAttribute(name string, show func() (string, bool)) fuse.Node {
	return fuse.Node{Name: name, Fixed: true, Live: true, Perm: 0o444, Text: func() (string, error) {
		text, ok := show()
		if !ok {
			return "", unix.ENODEV
		}
		return text, nil
	}}
}

// cached marks an attribute that changes only when [host.Host.Watch] tells, if at all.
func cached(n fuse.Node) fuse.Node {
	n.Live = false
	return n
}

// resizing is cached for a text whose length changes.
func resizing(n fuse.Node) fuse.Node {
	n.Resizes = true
	return cached(n)
}

// abiVersion is that of a class.
func abiVersion(version int) fuse.Node {
	return cached(attribute("abi_version", func() (string, bool) { return strconv.Itoa(version), true }))
}
