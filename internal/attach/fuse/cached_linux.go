package fuse

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// keptName is how long the kernel remembers the name of a Kept node. Every use of it but
	// readlink is checked against its attributes as well, which expire at a change.
	keptName = 100 * time.Millisecond
	// afterOpen is how long the text that an open of a read-only file has found serves reads unchecked.
	// The kernel rounds it up to a tick of its clock.
	afterOpen = time.Microsecond
)

// A Source is what [ServeCached] needs beside the tree.
type Source struct {
	// Watch has expire called after each change of a node that is not Live, until stop.
	// expire never blocks, and calls no function of a node.
	Watch func(expire func()) (stop func())
	// Continues reports whether a thread's read is known to start past the beginning of its file.
	Continues func(thread int) bool
}

// A cache answers for a mount whose files are read through the kernel's page cache.
//
// The kernel tells it of no open, and of no read that the page can serve. So an inode
// holds one text, and its time of modification moves when that is replaced.
//
//	a lookup of a file that is Live or Resizes   it gets an inode of its own
//	a read from the beginning                    other text replaces the inode's
//	a read that continues                        the text stays, so that the pieces agree
//
// Only attributes are ever invalidated. To invalidate a name or a page the kernel takes
// locks that clients hold while they wait, which can hang a server that is being killed.
type cache struct {
	*server
	source Source
	trust  trust
}

// ServeCached is [Serve] for a tree of short text files, like sysfs. Its mount must have
// default_permissions, by which the kernel checks the attributes of all that a path passes.
func ServeCached(ctx context.Context, device int, root Node, owner Owner, source Source) error {
	c := newCache(newServer(ctx, root, owner), source)
	return c.run(ctx, device, func() (stop func()) { return source.Watch(c.expire) })
}

func newCache(s *server, source Source) *cache {
	c := &cache{server: s, source: source, trust: trust{inodes: map[uint64]struct{}{}}}
	s.inodes.byID[rootID].repeatsLeft = repeats // the kernel starts the root with no permissions
	s.inodes.onForget = c.trust.forget
	s.answerFiles = c.answer
	s.features = initAutoInvalidate | initBigWrites | initMaxPages | initCacheSymlinks
	return c
}

func (c *cache) expire() {
	const noPages = ^uint64(0)
	c.trust.revoke(func(id uint64) {
		c.send(append64(make([]byte, outHeaderSize), id, noPages, 0), 0, notifyInvalidateInode)
	})
}

func (c *cache) answer(call *Call, r *request, out []byte) ([]byte, error) {
	n := c.inodes.byID[r.node]
	if n == nil {
		return nil, unix.ESTALE
	}
	switch r.op {
	case opLookup:
		return c.lookup(r, n, out)
	case opGetattr:
		lifetime, err := c.check(call, r, n)
		return c.appendAttributes(appendLifetime(out, lifetime), n, n.mode()), err
	case opSetattr:
		if r.flags&setattrOwnership != 0 {
			return nil, unix.EPERM
		}
		if r.flags&setattrSize != 0 && n.Store == nil {
			return nil, unix.EACCES
		}
		return c.appendAttributes(appendLifetime(out, 0), n, n.mode()), nil
	case opReadlink:
		return append(out, n.Link...), nil
	case opReaddir:
		if n.List == nil {
			return nil, unix.ENOTDIR
		}
		if r.offset == 0 {
			n.isListingOutdated = false
		}
		return n.listing.read(n.List, r, out), nil
	case opRead:
		rest := n.text[min(r.offset, uint64(len(n.text))):]
		return append(out, rest[:min(len(rest), int(r.size))]...), nil
	case opWrite:
		n.touch() // the kernel has put the data in its page
		if n.Store == nil {
			return nil, unix.EACCES
		}
		return append32(out, uint32(len(r.data)), 0), n.Store(call.Thread, string(r.data))
	case opIoctl:
		return nil, unix.ENOTTY
	}
	return nil, unix.ENOSYS // to an open, this says that none need be sent
}

func (c *cache) lookup(r *request, dir *inode, out []byte) ([]byte, error) {
	child, err := dir.lookup(string(r.data))
	if err != nil {
		return nil, err
	}
	revocations := c.trust.count()
	var text string
	if child.Text != nil {
		text, err = child.Text()
	}
	if errors.Is(err, unix.ENODEV) {
		return nil, unix.ENOENT
	}
	id, n := c.inodes.remember(r.node, child, text)
	// Attributes that are to last come from check, as expire cannot reach an inode that the kernel is yet to make.
	var name, attributes time.Duration
	switch {
	case child.Live && child.Text != nil:
		if err == nil && child.Store == nil {
			attributes = afterOpen
		}
	case child.Resizes:
		n.repeatsLeft = repeats // a change can void this reply too
		if err == nil && c.trust.grant(id, revocations) {
			attributes = afterOpen
		}
	case child.Fixed:
		name = forever
	case child.Kept:
		name = keptName
	}
	return c.appendAttributes(appendEntry(out, id, name, attributes), n, n.mode()), nil
}

// check brings an inode up to date, and returns for how long its attributes hold.
func (c *cache) check(call *Call, r *request, n *inode) (lifetime time.Duration, err error) {
	revocations := c.trust.count()
	isWatched := !n.Live && (n.Lags == nil || !n.Lags())
	if isWatched && c.trust.has(r.node) {
		return forever, nil
	}
	isCurrent := true
	if n.Text == nil {
		err = c.checkName(n)
	} else {
		isCurrent, err = c.checkText(call, r, n)
	}
	switch {
	case err != nil:
		return 0, err
	case n.repeatsLeft > 0:
		n.repeatsLeft--
		return 0, nil
	case isCurrent && isWatched && c.trust.grant(r.node, revocations):
		return forever, nil
	}
	return 0, nil
}

// checkText is check for a file. isCurrent says that the inode is known to have the node's present text.
func (c *cache) checkText(call *Call, r *request, n *inode) (isCurrent bool, err error) {
	isRead := r.flags&getattrOfOpenFile != 0
	if n.isPrivate() && !isRead {
		return false, nil
	}
	text, err := n.Text()
	switch {
	case err != nil && isRead:
		return false, err
	case err != nil:
		return false, unix.ENOENT
	case text == n.text:
		return true, nil
	case isRead && c.source.Continues(call.Thread):
		return false, nil
	}
	n.text = text
	n.touch()
	return true, nil
}

// checkName is check for a directory or a link.
func (c *cache) checkName(n *inode) error {
	if parent := c.inodes.byID[n.parent]; parent != nil {
		now, err := parent.lookup(n.Name)
		if err != nil {
			return err
		}
		if now.Version != n.Version {
			return unix.ESTALE // the kernel walks the path again, and looks each name up
		}
	}
	if n.listing == nil || n.isListingOutdated {
		return nil
	}
	sameName := func(a, b Node) bool { return a.Name == b.Name }
	if n.Live || !slices.EqualFunc(n.listing.children(), n.List(), sameName) {
		n.isListingOutdated = true
		n.touch()
	}
	return nil
}

// touch moves the time of modification, on which the kernel drops its page or its listing.
func (n *inode) touch() {
	n.changes++
	n.repeatsLeft = repeats
}
