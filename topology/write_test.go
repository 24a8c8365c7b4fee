package topology_test

import (
	"errors"
	"flag"
	"io"
	"os"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/topology"
)

func TestMain(m *testing.M) {
	// The same cases on every run, unless -rapid.seed asks for others.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func isPrintable(t failer, text string) {
	t.Helper()
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		t.Fatalf("not safe to print: %q", text)
	}
}

// records drops the header, which has the date.
func records(text string) string {
	_, rest, _ := strings.Cut(text, "\nvendid=")
	return rest
}

func TestWriteMatchesIbnetdiscover(t *testing.T) {
	text := fixture(t, "lab.topo")
	same(t, records(write(t, parse(t, text))), records(text))
}

var awkwardDescriptions = []string{
	"", " ", `"`, `a" lid 7 1xSDR`, `x" base port 0 lid 9 lmc 1`, "# #", "row=40 s=99", "line\nSwitch 4 \"x\"", "cr\r", "nul\x00",
	"\x1b[2J\x1b]0;title\a", "\xff\xfe", "\u009b2J", "\u202eabc", "größe 机架", `back\slash\n`, strings.Repeat("\n", 64), strings.Repeat("w", 64),
}

// described returns a switch and an adapter that both have a description.
func described(description string) *topology.Topology {
	topo := &topology.Topology{}
	join(add(topo, ib.Switch, description, 2), 1, add(topo, ib.Adapter, description, 2), 2, hdr)
	return topo
}

func FuzzDescription(f *testing.F) {
	for _, description := range awkwardDescriptions {
		f.Add(description)
	}
	f.Fuzz(func(t *testing.T, description string) {
		topo := described(description[:min(len(description), 64)])
		roundTrips(t, topo)
		isPrintable(t, strings.NewReplacer("\n", "", "\t", "").Replace(write(t, topo)))
		checkHosts(t, topo)
	})
}

// drawTopology draws any mix of nodes and cables: loops, loopback plugs,
// adapters back to back, and port GUIDs that are other nodes' GUIDs.
func drawTopology(t *rapid.T) *topology.Topology {
	topo := &topology.Topology{}
	guids := func(label string) []int {
		all := make([]int, 40)
		for i := range all {
			all[i] = i + 1
		}
		return rapid.Permutation(all).Draw(t, label)
	}
	nodeGUIDs, portGUIDs := guids("node GUIDs"), guids("port GUIDs")
	descriptions := rapid.OneOf(rapid.SampledFrom(awkwardDescriptions), rapid.StringMatching(`(a|a-2|n1)( (HCA-[0-2]|mlx5_[01]))?`))
	var free []topology.PortRef
	for i := range rapid.IntRange(1, 8).Draw(t, "nodes") {
		n := add(topo, ib.NodeType(rapid.IntRange(1, 3).Draw(t, "type")), descriptions.Draw(t, "description"), rapid.IntRange(1, 4).Draw(t, "ports"))
		n.GUID, n.SystemGUID = ib.GUID(nodeGUIDs[i]), ib.GUID(rapid.IntRange(1, 3).Draw(t, "system"))
		n.VendorID, n.DeviceID = rapid.Uint32Max(1<<24-1).Draw(t, "vendor"), rapid.Uint16().Draw(t, "device")
		n.EnhancedPort0 = n.Type == ib.Switch && rapid.Bool().Draw(t, "enhanced")
		for j := range n.Ports {
			if p := &n.Ports[j]; p.GUID != 0 {
				p.GUID, portGUIDs = ib.GUID(portGUIDs[0]), portGUIDs[1:]
				if rapid.Bool().Draw(t, "addressed") {
					p.LID, p.LMC = ib.LID(rapid.Uint16().Draw(t, "LID")), rapid.Uint8Max(7).Draw(t, "LMC")
				}
			}
			if j > 0 {
				free = append(free, topology.PortRef{Node: n, Port: uint8(j)})
			}
		}
	}
	for free = rapid.Permutation(free).Draw(t, "order"); len(free) > 0; {
		ends := rapid.IntRange(0, min(2, len(free))).Draw(t, "ends")
		if ends > 0 {
			a, b := free[0], free[ends-1]
			join(a.Node, int(a.Port), b.Node, int(b.Port), ib.Link{
				Width: rapid.SampledFrom([]ib.Width{1, 2, 4, 8, 12}).Draw(t, "width"),
				Speed: ib.Speed(rapid.IntRange(int(ib.SDR), int(ib.XDR)).Draw(t, "speed")),
			})
		}
		free = free[max(ends, 1):]
	}
	return topo
}

func TestAnyGraphRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { roundTrips(t, drawTopology(t)) })
}

// A fullDisk takes so many bytes.
type fullDisk struct{ room int }

func (d *fullDisk) Write(b []byte) (int, error) {
	n := min(len(b), d.room)
	if d.room -= n; n < len(b) {
		return n, io.ErrShortWrite
	}
	return n, nil
}

func TestWriteReportsFailure(t *testing.T) {
	topo := load(t, "fattree:radix=8,levels=3")
	for _, room := range []int{10, len(write(t, topo)) - 1} {
		if n, err := topo.WriteTo(&fullDisk{room}); n != int64(room) || !errors.Is(err, io.ErrShortWrite) {
			t.Errorf("with room for %d bytes: %d, %v", room, n, err)
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	topo := load(b, "fattree:radix=36,levels=3")
	b.ReportAllocs()
	for b.Loop() {
		if _, err := topo.WriteTo(io.Discard); err != nil {
			b.Fatal(err)
		}
	}
}
