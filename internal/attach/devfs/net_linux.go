package devfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/ibex-fabric/ibex/internal/attach/fuse"
	"github.com/ibex-fabric/ibex/internal/attach/rtnl"
	"github.com/ibex-fabric/ibex/internal/host"
)

// A Network is the network namespace that has a host's interfaces as TUN devices.
type Network struct {
	// Kernel is its /sys/devices/virtual/net.
	Kernel *os.Root
	// MayChange reports whether a thread has the right to write those files itself.
	MayChange func(thread int) bool
}

// netClass links the host's interfaces to their adapters, and others to where the kernel has them.
func (t *tree) netClass() (links []fuse.Node) {
	if t.network == nil {
		return nil
	}
	own := t.eachAdapter(func(s slot, a adapter) []fuse.Node { return s.classLinks(NetClass, s.netMembers(a)) })
	for _, entry := range t.network.entries(".") {
		n, ok := named(own, entry.Name())
		if !ok {
			n = fuse.Node{Name: entry.Name(), Link: "../../devices/virtual/net/" + entry.Name()}
		}
		links = append(links, n)
	}
	return links
}

// netMembers returns the directories of an adapter's interfaces.
func (s slot) netMembers(a adapter) (nodes []fuse.Node) {
	for _, l := range a.host.IPLinks() {
		if l.Device != a.name {
			continue
		}
		if _, err := s.tree.network.Kernel.Stat(l.Name); err == nil { // root may have renamed it
			nodes = append(nodes, a.own(a.listing(l.Name, func(*host.Device) []fuse.Node { return s.netFiles(a, l) })))
		}
	}
	return nodes
}

// onlyOfTUN are the files that an IPoIB interface lacks.
var onlyOfTUN = []string{"group", "owner", "tun_flags"}

// netFiles are the TUN device's, but for those in which IPoIB differs.
func (s slot) netFiles(a adapter, l host.IPLink) []fuse.Node {
	network := s.tree.network
	value := func(name string, show func(host.IPLink) any) fuse.Node {
		return attribute(name, func() (string, bool) {
			links := a.host.IPLinks()
			i := slices.IndexFunc(links, func(now host.IPLink) bool { return now.Name == l.Name })
			if i < 0 {
				return "", false
			}
			return fmt.Sprint(show(links[i])), a.present()
		})
	}
	files := append(s.memberLinks(NetClass),
		a.constant("addr_len", strconv.Itoa(len(l.Address))),
		value("address", func(l host.IPLink) any { return l.Address }),
		value("broadcast", func(l host.IPLink) any { return l.Broadcast }),
		a.constant("dev_id", fmt.Sprintf("0x%x", l.Port-1)),
		a.constant("dev_port", strconv.Itoa(int(l.Port-1))),
		network.flags(a, l.Name),
		a.constant("mode", "datagram"),
		value("pkey", func(l host.IPLink) any { return l.PKey }),
		a.constant("umcast", "0"),
	)
	if l.Parent != "" {
		files = append(files, a.constant("parent", l.Parent), network.file(a, "iflink", l.Parent+"/ifindex", 0o444))
	}
	for _, n := range network.files(a, l.Name) {
		if _, differs := named(files, n.Name); !differs && !slices.Contains(onlyOfTUN, n.Name) {
			files = append(files, n)
		}
	}
	return files
}

func (n *Network) entries(dir string) []fs.DirEntry {
	entries, _ := fs.ReadDir(n.Kernel.FS(), dir) // it may have just gone
	return entries
}

// files repeats the subdirectories of one of the kernel's, and the files that anybody may read.
func (n *Network) files(a adapter, dir string) (nodes []fuse.Node) {
	for _, entry := range n.entries(dir) {
		name := path.Join(dir, entry.Name())
		switch info, err := entry.Info(); {
		case err != nil:
		case info.IsDir():
			nodes = append(nodes, live(a.changing(entry.Name(), func() []fuse.Node { return n.files(a, name) })))
		case info.Mode().IsRegular() && info.Mode()&0o004 != 0:
			nodes = append(nodes, n.file(a, entry.Name(), name, info.Mode().Perm()))
		}
	}
	return nodes
}

func (n *Network) file(a adapter, name, source string, perm fs.FileMode) fuse.Node {
	node := fuse.Node{Name: name, Live: true, Perm: uint32(perm)}
	node.Text = func() (string, error) {
		text, err := n.Kernel.ReadFile(source)
		if errors.Is(err, fs.ErrNotExist) || !a.present() {
			return "", unix.ENODEV
		}
		return string(text), err
	}
	if perm&0o200 != 0 {
		node.Store = func(thread int, text string) error {
			if !n.MayChange(thread) {
				return unix.EPERM
			}
			if !a.present() {
				return unix.ENODEV
			}
			return n.Kernel.WriteFile(source, []byte(text), 0)
		}
	}
	return node
}

// flags agrees with rtnetlink.
func (n *Network) flags(a adapter, name string) fuse.Node {
	node := n.file(a, "flags", name+"/flags", 0o644)
	kernels := node.Text
	node.Text = func() (string, error) {
		text, err := kernels()
		if err != nil {
			return "", err
		}
		var flags uint32
		_, err = fmt.Sscan(text, &flags)
		return fmt.Sprintf("%#x\n", rtnl.Flags(flags)), err
	}
	return node
}
