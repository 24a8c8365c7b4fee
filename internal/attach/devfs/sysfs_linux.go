package devfs

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/attach/fuse"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
)

func (t *tree) adapterClass() fuse.Node {
	dir := directory(AdapterClass, func() []fuse.Node {
		return t.eachAdapter(func(s slot, a adapter) []fuse.Node { return []fuse.Node{s.classLink(AdapterClass, a.name)} })
	})
	dir.Find = func(name string) (fuse.Node, bool) {
		for _, s := range t.slots() {
			if s.Name == name {
				a, ok := s.adapter()
				return a.keep(s.classLink(AdapterClass, name)), ok
			}
		}
		return fuse.Node{}, false
	}
	return dir
}

func (a adapter) files(d *host.Device) []fuse.Node {
	ports := make([]fuse.Node, len(d.Ports))
	for i := range ports {
		ports[i] = a.listing(strconv.Itoa(int(d.Ports[i].Number)), portOf{a, i}.files)
	}
	description := a.value("node_desc", func(d *host.Device) string { return oneLine(d.Description) })
	description.Perm = 0o644
	description.Store = a.describe
	return []fuse.Node{
		a.value("board_id", func(d *host.Device) string { return d.Model.BoardID }),
		resizing(a.value("fw_ver", func(d *host.Device) string { return d.Model.Firmware.String() })),
		a.constant("hca_type", "MT"+strconv.Itoa(int(d.DeviceID))),
		a.constant("hw_rev", strconv.FormatUint(uint64(d.Revision), 16)),
		description,
		a.constant("node_guid", groups(uint64(d.GUID))),
		a.constant("node_type", numbered(uint8(d.Type), "", "CA", "switch", "router")),
		a.directory("ports", ports...),
		a.constant("sys_image_guid", groups(uint64(d.SystemGUID))),
	}
}

// descriptionSize is the room in a NodeDescription.
const descriptionSize = 64

// describe drops the newline that echo adds, which Linux would make part of the
// description, and cuts at a whole character.
func (a adapter) describe(_ int, text string) error {
	if !a.present() {
		return unix.ENODEV
	}
	text, _, _ = strings.Cut(text, "\x00")
	text = oneLine(strings.TrimRight(text, "\r\n"))
	if a.host.SetDescription(a.name, strings.ToValidUTF8(text[:min(len(text), descriptionSize)], "")) != nil {
		return unix.EIO
	}
	return nil
}

// oneLine keeps a description from ending its line or steering a terminal.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// listing makes a directory that keeps the entries which it has when it is first used, until the adapter goes.
func (a adapter) listing(name string, list func(*host.Device) []fuse.Node) fuse.Node {
	children := sync.OnceValue(func() []fuse.Node {
		d, ok := a.device()
		if !ok {
			return nil
		}
		return list(&d)
	})
	return a.changing(name, children)
}

// changing makes a directory that is listed afresh each time, until the adapter goes.
func (a adapter) changing(name string, list func() []fuse.Node) fuse.Node {
	return directory(name, func() []fuse.Node {
		if !a.present() {
			return nil
		}
		return list()
	})
}

func (a adapter) directory(name string, children ...fuse.Node) fuse.Node {
	return a.listing(name, func(*host.Device) []fuse.Node { return children })
}

func (a adapter) constant(name, text string) fuse.Node {
	return cached(attribute(name, func() (string, bool) { return text, a.present() }))
}

func (a adapter) value(name string, show func(*host.Device) string) fuse.Node {
	return attribute(name, func() (string, bool) {
		d, ok := a.device()
		return show(&d), ok
	})
}

// portOf is a port, by its place in the adapter's list.
type portOf struct {
	adapter
	index int
}

// value is for a text that keeps its length.
func (p portOf) value(name string, show func(*host.Port) string) fuse.Node {
	return cached(attribute(name, func() (string, bool) {
		d, ok := p.device()
		if !ok {
			return "", false
		}
		return show(&d.Ports[p.index]), true
	}))
}

func (p portOf) resizing(name string, show func(*host.Port) string) fuse.Node {
	return resizing(p.value(name, show))
}

func (p portOf) files(d *host.Device) []fuse.Node {
	port := &d.Ports[p.index]
	return []fuse.Node{
		p.capabilities(),
		p.listing("counters", p.counters),
		p.table("gids", len(port.GUIDs), p.gid),
		p.listing("hw_counters", p.hwCounters),
		p.resizing("lid", func(p *host.Port) string { return fmt.Sprintf("%#x", uint16(p.Info.LID)) }),
		p.value("lid_mask_count", func(p *host.Port) string { return strconv.Itoa(int(p.Info.LMC)) }),
		p.constant("link_layer", "InfiniBand"),
		p.resizing("phys_state", func(p *host.Port) string {
			return numbered(uint8(p.Info.PhysState), "", "Sleep", "Polling", "Disabled", "PortConfigurationTraining",
				"LinkUp", "LinkErrorRecovery", "Phy Test")
		}),
		p.table("pkeys", len(port.PKeys), p.pkey),
		p.resizing("rate", func(p *host.Port) string { return rate(p.Link) }),
		p.resizing("sm_lid", func(p *host.Port) string { return fmt.Sprintf("%#x", uint16(p.Info.SMLID)) }),
		p.resizing("sm_sl", func(p *host.Port) string { return strconv.Itoa(int(p.Info.SMSL)) }),
		p.resizing("state", func(p *host.Port) string {
			return numbered(uint8(p.Info.State), "NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER")
		}),
	}
}

// capabilities allows for the close of an issm, which returns before it is served.
func (p portOf) capabilities() fuse.Node {
	n := p.value("cap_mask", func(p *host.Port) string { return fmt.Sprintf("0x%08x", uint32(p.Info.Capabilities)) })
	n.Lags = func() bool { return p.issmQueue.Load() != nil }
	text := n.Text
	n.Text = func() (string, error) {
		if queue := p.issmQueue.Load(); queue != nil {
			queue.Drain()
		}
		return text()
	}
	return n
}

func (p portOf) gid(i int) fuse.Node {
	return p.value(strconv.Itoa(i), func(p *host.Port) string {
		return groups(p.Info.GIDPrefix) + ":" + groups(uint64(entry(p.GUIDs, i)))
	})
}

func (p portOf) pkey(i int) fuse.Node {
	return p.value(strconv.Itoa(i), func(p *host.Port) string { return entry(p.PKeys, i).String() })
}

func (p portOf) counters(d *host.Device) (files []fuse.Node) {
	number := d.Ports[p.index].Number
	for c := range fabric.NumMainCounters {
		if c.File() != "" {
			files = append(files, attribute(c.File(), func() (string, bool) {
				value, err := p.host.Counter(p.name, number, c)
				return strconv.FormatUint(c.InFile(value), 10), err == nil && p.present()
			}))
		}
	}
	return files
}

func (p portOf) hwCounters(d *host.Device) []fuse.Node {
	number := d.Ports[p.index].Number
	files := []fuse.Node{p.constant("lifespan", "0")} // for how many milliseconds a value is cached
	for c := range transport.NumHWCounters {
		files = append(files, attribute(c.String(), func() (string, bool) {
			value, err := p.host.HWCounter(p.name, number, c)
			return strconv.FormatUint(value, 10), err == nil && p.present()
		}))
	}
	return files
}

// table makes a directory of files named from 0. The tools read every P_Key as they
// start, so a lookup does not make the whole list.
func (p portOf) table(name string, size int, file func(i int) fuse.Node) fuse.Node {
	dir := p.listing(name, func(*host.Device) []fuse.Node {
		nodes := make([]fuse.Node, size)
		for i := range size {
			nodes[i] = file(i)
		}
		return nodes
	})
	dir.Find = func(name string) (fuse.Node, bool) {
		i, err := strconv.Atoi(name)
		return file(i), err == nil && i >= 0 && i < size && strconv.Itoa(i) == name && p.present()
	}
	return dir
}

func entry[T any](table []T, i int) (value T) {
	if i < len(table) {
		value = table[i]
	}
	return value
}

// groups writes 64 bits as sysfs does: 0002:c903:0010:0000.
func groups(n uint64) string {
	return fmt.Sprintf("%04x:%04x:%04x:%04x", uint16(n>>48), uint16(n>>32), uint16(n>>16), uint16(n))
}

// numbered gives a number with its name: "4: ACTIVE".
func numbered(n uint8, names ...string) string {
	name := entry(names, int(n))
	if name == "" {
		name = "<unknown>"
	}
	return fmt.Sprintf("%d: %s", n, name)
}

// rate gives "100 Gb/sec (4X EDR)". With no link, adapters report 4X SDR.
func rate(link ib.Link) string {
	if link == (ib.Link{}) {
		link = ib.Link{Width: ib.Width4x, Speed: ib.SDR}
	}
	return fmt.Sprintf("%sec (%dX %s)", link.Rate(), uint8(link.Width), link.Speed)
}
