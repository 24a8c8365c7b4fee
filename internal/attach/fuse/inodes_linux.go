package fuse

import "golang.org/x/sys/unix"

// inodes numbers the nodes that the kernel knows, for as long as it knows them.
type inodes struct {
	byID   map[uint64]*inode
	byName map[inodeName]uint64
	lastID uint64
	// onForget, if set, is told of each id that goes.
	onForget func(id uint64)
}

type inodeName struct {
	parent, version uint64
	name            string
}

type inode struct {
	Node
	parent  uint64
	lookups uint64
	// number is what stat shows. All the inodes of one file have the same.
	number uint64

	// These are for a cache.
	text              string
	listing           listing
	isListingOutdated bool // and the time of modification has moved for that
	changes           uint32
	repeatsLeft       int
	numbers           map[string]uint64 // of a directory's files
}

// asDevice is set in the id under which the kernel knows a file as a character device.
const asDevice = 1 << 63

func newInodes(root Node) inodes {
	return inodes{byID: map[uint64]*inode{rootID: {Node: root, number: rootID}}, byName: map[inodeName]uint64{}, lastID: rootID}
}

// remember counts one lookup of a node that has a text, and returns its id.
func (t *inodes) remember(parent uint64, node Node, text string) (uint64, *inode) {
	name := inodeName{parent, node.Version, node.Name}
	id := t.byName[name]
	n := t.byID[id]
	if n == nil || n.text != text || node.isPrivate() {
		t.lastID++
		id = t.lastID
		n = &inode{Node: node, parent: parent, number: id, text: text}
		if node.Text != nil {
			n.number = t.byID[parent].numberOf(node.Name, id)
		}
		t.byName[name] = id
		t.byID[id] = n
	}
	n.lookups++
	return id, n
}

func (t *inodes) forget(id, lookups uint64) {
	id &^= asDevice
	n := t.byID[id]
	if n == nil || id == rootID {
		return
	}
	n.lookups -= min(lookups, n.lookups)
	if n.lookups > 0 {
		return
	}
	delete(t.byID, id)
	if t.onForget != nil {
		t.onForget(id)
	}
	if name := (inodeName{n.parent, n.Version, n.Name}); t.byName[name] == id {
		delete(t.byName, name)
	}
}

func (n *inode) lookup(name string) (Node, error) {
	if n.List == nil {
		return Node{}, unix.ENOTDIR
	}
	child, ok := n.find(name)
	if !ok {
		return Node{}, unix.ENOENT
	}
	return child, nil
}

// numberOf returns that of a directory's file, which is id if it has had none.
func (n *inode) numberOf(name string, id uint64) uint64 {
	if n.numbers == nil {
		n.numbers = map[string]uint64{}
	}
	if n.numbers[name] == 0 {
		n.numbers[name] = id
	}
	return n.numbers[name]
}
