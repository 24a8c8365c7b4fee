package sm

import (
	"bytes"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/smp"
	"github.com/ibex-fabric/ibex/internal/walk"
	"github.com/ibex-fabric/ibex/mad"
)

const blockSize = len(mad.LinearForwardingTable{}.Ports)

// A switchTable is what a switch's linear forwarding table is known to hold. It
// stays true whenever a sweep is given up.
type switchTable struct {
	node  *walk.Node
	ports []uint8 // shared with a subnet, and never changed
	held  []bool  // by block: the switch has confirmed that it has those ports
	marks marks
	// running says that the switch has a table from elsewhere. Reading it costs
	// no more than writing it, and disturbs nothing.
	running bool
	// unconfirmed says that a new top was sent and not answered. The marks then
	// prove nothing: the switch may have lost power just before.
	unconfirmed bool
	// failed says that this sweep could not load the table.
	failed bool
}

// marks are what the manager left on a switch. If they are gone, the switch has
// lost power or has had another manager.
type marks struct{ lid, smLID, top ib.LID }

func block(ports []uint8, i int) []uint8 { return ports[i*blockSize:][:blockSize] }

// loadTables brings every switch's table to the wanted state.
func (s *sweep) loadTables() error {
	l := &loader{sweep: s}
	l.setSwitch = smp.Op{Method: mad.MethodSet, Attr: mad.AttrSwitchInfo, Fill: l.fillSwitch, Done: l.switchSet}
	l.getBlock = smp.Op{Method: mad.MethodGet, Attr: mad.AttrLinearForwardingTable, Done: l.blockRead}
	l.setBlock = smp.Op{Method: mad.MethodSet, Attr: mad.AttrLinearForwardingTable, Fill: fillBlock, Done: l.blockWritten}

	before := s.loaded
	s.loaded = make(map[ib.GUID]*switchTable, len(before))
	for _, n := range s.net.Nodes {
		if !n.IsSwitch() {
			continue
		}
		t := s.wantedTable(n, before[n.Info.NodeGUID])
		s.loaded[n.Info.NodeGUID] = t
		// The top goes first: a loss of power at any later moment then shows,
		// because it resets the top.
		if n.Switch.LinearTop != t.marks.top || n.Switch.LifeTime != s.cfg.Limits.PacketLife {
			s.window.Queue(n.Target, smp.Request{Op: &l.setSwitch, Subject: t})
		} else {
			l.queueBlocks(t)
		}
	}
	return s.flush()
}

func (s *sweep) wantedTable(n *walk.Node, old *switchTable) *switchTable {
	ports, self := s.net.Tables[n.Index], &n.Ports[0]
	t := &switchTable{
		node: n, ports: ports, held: make([]bool, len(ports)/blockSize),
		marks: marks{s.net.LID(self), s.net.LID(s.net.Local), s.net.TopLID()},
	}
	info := s.net.Info(self)
	if old == nil || old.unconfirmed || old.marks != (marks{info.LID, info.SMLID, n.Switch.LinearTop}) {
		t.running = n.Switch.LinearTop != 0
		s.joins.forwarding.Forget(n, t.running)
		return t
	}
	for i := range min(len(t.held), len(old.held)) {
		t.held[i] = old.held[i] && bytes.Equal(block(ports, i), block(old.ports, i))
	}
	return t
}

type loader struct {
	*sweep
	setSwitch, getBlock, setBlock smp.Op
}

func (l *loader) fillSwitch(r smp.Request, data []byte) {
	t := r.Subject.(*switchTable)
	info := t.node.Switch
	info.LinearTop, info.LifeTime = t.marks.top, l.cfg.Limits.PacketLife
	info.MulticastTop = l.firstMulticastTop(t)
	info.PortStateChange = false // true would clear it, and hide a change
	info.Encode(data)
	l.wrote = true
	t.unconfirmed = true
}

func (l *loader) switchSet(r smp.Request, data []byte, err error) {
	t := r.Subject.(*switchTable)
	if err != nil {
		t.failed = true
		l.fail("set up", t.node, err)
		return
	}
	t.node.Switch.Decode(data)
	t.unconfirmed = false
	if t.node.Switch.PortStateChange { // it may have lost power since it was read
		clear(t.held)
		l.joins.forwarding.Forget(t.node, true)
		t.running = true
	}
	l.queueBlocks(t)
}

// queueBlocks queues each run of blocks that the switch is not known to hold.
func (l *loader) queueBlocks(t *switchTable) {
	op := &l.setBlock
	if t.running {
		op = &l.getBlock
	}
	for first := 0; first < len(t.held); first++ {
		end := first
		for end < len(t.held) && !t.held[end] {
			end++
		}
		l.window.QueueRange(t.node.Target, smp.Request{Op: op, Subject: t, Modifier: uint32(first)}, end-first)
		first = end
	}
}

func (l *loader) blockRead(r smp.Request, data []byte, err error) {
	t := r.Subject.(*switchTable)
	if err == nil && bytes.Equal(data, block(t.ports, int(r.Modifier))) {
		t.held[r.Modifier] = true
		return
	}
	r.Op = &l.setBlock
	l.window.Queue(t.node.Target, r)
}

func fillBlock(r smp.Request, data []byte) {
	copy(data, block(r.Subject.(*switchTable).ports, int(r.Modifier)))
}

func (l *loader) blockWritten(r smp.Request, _ []byte, err error) {
	t := r.Subject.(*switchTable)
	l.wrote = true
	t.held[r.Modifier] = err == nil
	if err != nil && !t.failed {
		t.failed = true
		l.fail("load the routes of", t.node, err)
	}
}
