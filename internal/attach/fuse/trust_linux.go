package fuse

import "sync"

// repeats is how many replies give an inode's new attributes before the kernel may keep them.
//
// The kernel drops a reply if the inode was invalidated since it asked, and goes on with the
// attributes and the page that it had. Only a trusted inode is invalidated, so a reply that
// may be dropped has nothing new. The first reply does not suffice: its request may be older
// than the invalidation that ended the trust.
const repeats = 2

// trust knows the inodes whose attributes the kernel may be keeping.
type trust struct {
	mu      sync.Mutex
	inodes  map[uint64]struct{}
	changes uint64 // how often revoke was called
}

// state returns whether an inode is trusted, and what grant needs.
func (t *trust) state(id uint64) (isTrusted bool, changes uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, isTrusted = t.inodes[id]
	return isTrusted, t.changes
}

// grant trusts an inode, unless something has changed since state.
func (t *trust) grant(id, changes uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if changes != t.changes {
		return false
	}
	t.inodes[id] = struct{}{}
	return true
}

// revoke invalidates every trusted inode.
func (t *trust) revoke(invalidate func(id uint64)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changes++
	for id := range t.inodes {
		invalidate(id)
	}
	clear(t.inodes)
}
