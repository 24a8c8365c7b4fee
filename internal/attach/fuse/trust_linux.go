package fuse

import "sync"

// repeats is how many replies give an inode's new attributes before the kernel may keep them.
//
// The kernel drops a reply if the inode has been invalidated, or has had another reply, since it asked.
// It then goes on with the attributes and the page that it had. So an inode with new attributes is not
// trusted, and thus not invalidated, until a reply has surely got through. The first may not: its
// request can be older than the invalidation that ended the trust.
const repeats = 2

// trust knows the inodes whose attributes the kernel may be keeping.
type trust struct {
	mu          sync.Mutex
	inodes      map[uint64]struct{}
	revocations uint64
}

// count comes before a node is looked at. It returns what grant needs.
func (t *trust) count() (revocations uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.revocations
}

func (t *trust) has(id uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, ok := t.inodes[id]
	return ok
}

// grant trusts an inode, unless something has changed since count.
func (t *trust) grant(id, revocations uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if revocations != t.revocations {
		return false
	}
	t.inodes[id] = struct{}{}
	return true
}

func (t *trust) forget(id uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.inodes, id)
}

// revoke invalidates every trusted inode.
func (t *trust) revoke(invalidate func(id uint64)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.revocations++
	for id := range t.inodes {
		invalidate(id)
	}
	clear(t.inodes)
}
