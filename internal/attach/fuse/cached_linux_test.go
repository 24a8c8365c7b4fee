package fuse

import (
	"context"
	"slices"
	"testing"
	"time"
)

// newCachedRig has the file "note", whose text is at text, as node 2.
func newCachedRig(t *testing.T, text *string, continues *bool) *rig {
	file := Node{Name: "note", Live: true, Perm: 0o644, Text: func() (string, error) { return *text, nil }}
	file.Store = func(_ int, written string) error {
		*text = written
		return nil
	}
	r := &rig{t: t, server: newServer(context.Background(), Node{Perm: 0o755, List: func() []Node { return []Node{file} }}, Owner{})}
	t.Cleanup(func() { r.stop(nil) })
	newCache(r.server, Source{Continues: func(int) bool { return *continues }})
	r.must(packet(opLookup, rootID, []byte("note\x00")))
	return r
}

func TestATextIsReplacedOnlyForAReadFromItsBeginning(t *testing.T) {
	text := "99"
	continues := true
	r := newCachedRig(t, &text, &continues)
	read := func(node uint64, want string) {
		t.Helper()
		r.must(packet(opGetattr, node, append32(nil, getattrOfOpenFile, 0, 0, 0)))
		if got := string(r.must(packet(opRead, node, transfer(0, 0, 4096)))); got != want {
			t.Errorf("read %q, want %q", got, want)
		}
	}
	text = "100"
	read(2, "99")
	opened := native.Uint64(r.must(packet(opLookup, rootID, []byte("note\x00"))))
	read(opened, "100")
	read(2, "99")
	continues = false
	read(2, "100")
}

func FuzzCachedRequest(f *testing.F) {
	for op := range opcode(50) {
		f.Add(packet(op, rootID, transfer(0, 3, 40)))
		f.Add(packet(op, 2, transfer(1, 1<<63, 0)))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var req request
		if len(b) >= 4 {
			b = slices.Clone(b)
			native.PutUint32(b, uint32(len(b)))
		}
		if req.decode(b) != nil {
			return
		}
		out, err := newCachedRig(t, new("some text"), new(false)).reply(&req)
		if want, fixed := replySizes[req.op]; err == nil && (fixed && len(out) != want || !fixed && len(out) > int(req.size)) {
			t.Errorf("operation %d with room for %d got %d bytes", req.op, req.size, len(out))
		}
	})
}

func TestTheKernelKeepsOnlyAttributesThatItHasHad(t *testing.T) {
	r := newCachedRig(t, new(""), new(false))
	for i, want := range []time.Duration{0, 0, forever, forever} {
		reply := r.must(packet(opGetattr, rootID, append32(nil, 0, 0, 0, 0)))
		if got := time.Duration(native.Uint64(reply)) * time.Second; got != want {
			t.Errorf("reply %d holds for %v, want %v", i, got, want)
		}
	}
}

func TestAForgottenInodeIsNoLongerTrusted(t *testing.T) {
	dir := Node{Name: "dir", Perm: 0o755, List: func() []Node { return nil }}
	r := &rig{t: t, server: newServer(t.Context(), Node{Perm: 0o755, List: func() []Node { return []Node{dir} }}, Owner{})}
	c := newCache(r.server, Source{})
	id := native.Uint64(r.must(packet(opLookup, rootID, []byte("dir\x00"))))
	r.must(packet(opGetattr, id, append32(nil, 0, 0, 0, 0)))
	before := len(c.trust.inodes)
	r.inodes.forget(id, 1)
	if after := len(c.trust.inodes); before != 1 || after != 0 {
		t.Errorf("%d inodes were trusted, and %d still are", before, after)
	}
}
