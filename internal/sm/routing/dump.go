package routing

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/mad"
)

// A Dump is a set of forwarding tables read from text.
type Dump struct {
	switches map[ib.GUID][]uint8
	// owners has the port GUID that each LID had when the dump was made, if it says.
	owners map[ib.LID]ib.GUID
}

// ParseDump reads forwarding tables as OpenSM writes them to opensm-lfts.dump,
// or as dump_fts and ibroute print them. Errors begin with name and the line.
//
//	Unicast lids [0-9] of switch Lid 1 guid 0x0002c90300000001 ('leaf1'):
//	0x0002 013 # Channel Adapter portguid 0x0002c90300000011: 'node1 mlx5_0'
func ParseDump(name string, r io.Reader) (*Dump, error) {
	p := dumpParser{Dump: &Dump{switches: map[ib.GUID][]uint8{}, owners: map[ib.LID]ib.GUID{}}}
	if err := eachPlainLine(name, r, p.line); err != nil {
		return nil, err
	}
	if len(p.switches) == 0 {
		return nil, fmt.Errorf(`%s: no forwarding tables: each begins with a line "Unicast lids ... guid 0x..."`, name)
	}
	return p.Dump, nil
}

type dumpParser struct {
	*Dump
	current ib.GUID
}

// line passes over what starts like no record: headings, totals, a shell's prompt.
func (p *dumpParser) line(line string) error {
	words := strings.Fields(strings.ToLower(line))
	switch {
	case words[0] == "unicast":
		return p.heading(words)
	case words[0] == "multicast":
		return errors.New("these are multicast tables: dump the unicast ones, without -M")
	case strings.HasPrefix(words[0], "0x"):
		return p.entry(words)
	}
	return nil
}

func (p *dumpParser) heading(words []string) error {
	guid, ok := guidAfter(words, "guid")
	if !ok {
		return errors.New(`the heading lacks "guid" and the switch's GUID`)
	}
	if _, ok := p.switches[guid]; ok {
		return fmt.Errorf("a second table for switch %v", guid)
	}
	p.current, p.switches[guid] = guid, nil
	return nil
}

func (p *dumpParser) entry(words []string) error {
	if p.current == 0 {
		return errors.New(`an entry before the first "Unicast lids" heading`)
	}
	lid, err := strconv.ParseUint(words[0][2:], 16, 16)
	if err != nil || ib.LID(lid) > ib.MaxUnicastLID {
		return fmt.Errorf("%.40q is not a unicast LID", words[0])
	}
	if len(words) < 2 {
		return fmt.Errorf("LID %s has no port", words[0])
	}
	number, _, _ := strings.Cut(words[1], "#")
	port, err := strconv.ParseUint(number, 10, 8)
	if err != nil {
		return fmt.Errorf("%.40q is not a port from 0 to 255", words[1])
	}
	table := p.switches[p.current]
	for len(table) <= int(lid) {
		table = append(table, mad.NoRoute)
	}
	if was := table[lid]; was != mad.NoRoute && was != uint8(port) {
		return fmt.Errorf("LID %s has both port %d and port %d", words[0], was, port)
	}
	table[lid], p.switches[p.current] = uint8(port), table
	if guid, ok := guidAfter(words, "portguid"); ok {
		p.owners[ib.LID(lid)] = guid
	}
	return nil
}

// guidAfter reads the GUID that follows the first occurrence of a word.
func guidAfter(words []string, key string) (ib.GUID, bool) {
	i := slices.Index(words, key) + 1
	if i == 0 || i == len(words) {
		return 0, false
	}
	guid, err := ib.ParseGUID(strings.TrimRight(words[i], ":)"))
	return guid, err == nil && guid != 0
}

// tables returns the dump's tables for the switches and LIDs of n.
func (d *Dump) tables(n *net) (Tables, error) {
	if d == nil {
		return nil, errors.New("no file of tables was given")
	}
	source := d.formerLIDs(n)
	tables, found := emptyTables(n.size(), n.width), false
	for s, table := range tables {
		dumped, ok := d.switches[n.sw(int32(s)).GUID]
		found = found || ok
		for lid, former := range source {
			if former != 0 {
				table[lid] = entry(dumped, int(former))
			}
		}
	}
	if !found && n.size() > 0 {
		return nil, errors.New("the file has none of the subnet's switches")
	}
	return tables, nil
}

// formerLIDs gives for each LID of n the one that its port had in the dump, so
// that a dump outlasts a change of LIDs. Where nothing tells, it is the same.
func (d *Dump) formerLIDs(n *net) []ib.LID {
	had := make(map[ib.GUID][]ib.LID)
	for lid := range ib.MaxUnicastLID + 1 {
		if guid, ok := d.owners[lid]; ok {
			had[guid] = append(had[guid], lid)
		}
	}
	former := make([]ib.LID, n.width)
	for lid, h := range n.homes {
		if h.sw == none {
			continue
		}
		former[lid] = ib.LID(lid)
		if lids := had[n.sw(h.sw).Ports[h.port].GUID]; len(lids) > 0 {
			former[lid] = lids[int(h.offset)%len(lids)]
		}
	}
	return former
}
