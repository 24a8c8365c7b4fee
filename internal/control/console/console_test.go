package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ibex-fabric/ibex/discover"
	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/names"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/mad"
)

// net has a manager on "left", and a free port 4 on each switch.
const net = `Switch 4 "left"
[1] "a"[1]
[2] "right"[2]
[3] "right"[3]

Switch 4 "right"
[1] "b"[1]
[2] "left"[2]
[3] "left"[3]

Hca 1 "a"
[1] "left"[1]

Hca 1 "b"
[1] "right"[1]
`

type rig struct {
	*cluster.Cluster
	t *testing.T
}

func withCluster(t *testing.T, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := rig{smtest.Must(cluster.Start(smtest.Load(t, net), cluster.Config{ManagerOn: "left"}))(t), t}
		defer r.Close()
		r.settle()
		test(r)
	})
}

func (r rig) settle() {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	smtest.Check(r.t, r.Wait(ctx))
}

// try returns what a script printed, and its errors.
func (r rig) try(script string) (string, error) {
	var out strings.Builder
	var failures []error
	s := Session{
		Out:     &out,
		Do:      func(_ context.Context, line string) error { return Run(r.Cluster, nil, line, &out) },
		Refused: func(err error) error { failures = append(failures, err); return nil },
	}
	err := s.Run(r.t.Context(), strings.NewReader(script), "in")
	return out.String(), errors.Join(append(failures, err)...)
}

func (r rig) do(script string) string {
	r.t.Helper()
	return smtest.Must(r.try(script))(r.t)
}

func (r rig) port(name string) fabric.PortView {
	ref := smtest.Must(r.Names().Port(name))(r.t)
	return r.Fabric().Node(ref.Node).ViewPort(ref.Port)
}

func (r rig) wantLinks(active, all int) {
	r.t.Helper()
	r.settle()
	if s := r.Status(); s.ActiveLinks != active || s.Links != all {
		r.t.Errorf("%d of %d links are active, want %d of %d", s.ActiveLinks, s.Links, active, all)
	}
}

func (r rig) open(host string) mad.Port {
	return smtest.Must(smtest.Must(r.Host(host))(r.t).OpenPort("", 0, "test"))(r.t)
}

func (r rig) wantIn(text string, parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestCables(t *testing.T) {
	t.Parallel()
	withCluster(t, func(r rig) {
		r.do("\ufeffUNLINK \"left\"[2]\r\n  # a comment\r\n\r\n")
		r.wantLinks(3, 4)
		r.do(`u "right" # all that is left`)
		r.wantLinks(1, 4)
		r.do(`relink right`)
		r.wantLinks(4, 4)
		r.do(`Link "left" [4]	right:4`)
		r.wantLinks(5, 5)

		// A host moves to the other switch, and keeps its LID.
		lid := r.port("b:1").Info.LID
		r.do("Unlink \"b\"\nunl left:4\nl \"b\"[1] \"left\"[0x4]")
		r.wantLinks(4, 4)
		if want, got := fmt.Sprintf("From node \"a\" port 1 lid %[1]d\n[1] -> \"left\"[1]\n[4] -> \"b\"[1]\nTo node \"b\" port 1 lid %[2]d\n", r.port("a:1").Info.LID, lid),
			r.do(fmt.Sprintf("r %d %d", r.port("a:1").Info.LID, lid)); got != want {
			r.t.Errorf("got the route\n%swant\n%s", got, want)
		}
		if s := smtest.Must(r.HostStatus("right"))(r.t).Nodes[0].Ports[1]; s.Peer != "" || s.Why != "no cable" {
			r.t.Errorf("the host's old port is %+v", s)
		}
	})
}

func TestBaselidWithNoManagerLeft(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		bare := smtest.Start(t, smtest.Load(t, net))
		smtest.Check(t, bare.Up(bare.Open("left"), sm.Config{}).Close())
		r := rig{bare.Cluster, t}
		from := r.port("a:1").Info.LID
		r.do(`Baselid "b"[1] 0x40 1`)
		r.wantIn(r.do(`dump "b"`), "Ca 1 \"b\"", "[1]\t\"right\"[1]\t lid 64 lmc 1 ", "Active/LinkUp", "dumped 1 nodes")
		r.wantIn(r.do("d"), "portchange 1", "Forwarding table 0-", "dumped 4 nodes")
		_, err := r.try(fmt.Sprintf("Route %d 65", from))
		r.wantIn(fmt.Sprint(err), `ends at "left": the forwarding table has no entry for LID 65`)
	})
}

func TestAddresses(t *testing.T) {
	t.Parallel()
	withCluster(t, func(r rig) {
		r.do(`Baselid "b"[1] 0x40 1`)
		r.wantLinks(4, 4)

		r.do(`Clear "b"`)
		if p := r.port("b:1"); p.Info.LID != 0 || p.Info.SMLID != 0 || p.Info.State != ib.PortDown {
			r.t.Errorf("a cleared port is %+v", p.Info)
		}
		r.do("Guid \"b\" 0xb0\nGuid \"b\"[1] 0xb1\nReLink \"b\"[1]")
		r.wantLinks(4, 4)
		port := r.open("a")
		defer port.Close()
		b := smtest.Must(discover.Walk(r.t.Context(), port, discover.Options{}))(r.t).Nodes[3]
		if b.GUID != 0xb0 || b.Ports[1].GUID != 0xb1 || b.Ports[1].LID == 0 {
			r.t.Errorf("found %+v", b)
		}
	})
}

func TestSilentAgents(t *testing.T) {
	t.Parallel()
	withCluster(t, func(r rig) {
		client := mad.NewClient(r.open("a"))
		defer client.Close()
		right := mad.Route{Path: []uint8{1, 2}}
		ask := func(to mad.Route, attr mad.Attribute, want error) {
			r.t.Helper()
			if err := client.Get(r.t.Context(), to, 0, attr); !errors.Is(err, want) {
				r.t.Errorf("got %v, want %v", err, want)
			}
		}
		r.do(`Error "right"[2] 100 16`)
		ask(right, new(mad.NodeDescription), mad.ErrTimeout)
		ask(right, new(mad.NodeInfo), nil)
		ask(mad.Route{Path: []uint8{1, 3}}, new(mad.NodeDescription), nil)
		r.wantIn(r.do(`Dump "right"`), "# err_rate 100\t# err_attr 16")

		r.do(`Error "right" 100`)
		ask(right, new(mad.NodeInfo), mad.ErrTimeout)
		ask(mad.Route{Path: []uint8{1, 2, 1}}, new(mad.NodeInfo), nil)
		r.wantLinks(4, 4)

		// A link comes up to a silent host: all else settles, and the host is adopted when it answers.
		r.do("Error \"right\" 0\nError \"b\" 100\nUnlink \"b\"\nReLink \"b\"")
		r.settle()
		if state := r.port("b:1").Info.State; state != ib.PortInit {
			r.t.Errorf("the silent host's port is %v", state)
		}
		r.do(`Error "b" 0`)
		r.wantLinks(4, 4)
	})
}

func TestLossFollowsItsSeed(t *testing.T) {
	t.Parallel()
	lost := func(loss fabric.Loss) (which []int) {
		synctest.Test(t, func(t *testing.T) {
			r := smtest.Start(t, smtest.Load(t, net))
			client, to := r.Client("a"), mad.Route{Path: []uint8{1}}
			client.Retries = 0
			smtest.LoseSMPs(t, r.Cluster, "", loss)
			for i := range 1000 {
				if client.Set(t.Context(), to, 0, &mad.LEDInfo{On: true}) != nil {
					which = append(which, i)
				}
			}
			var led mad.LEDInfo
			smtest.LoseSMPs(t, r.Cluster, "left", fabric.Loss{})
			smtest.Check(t, client.Get(t.Context(), to, 0, &led))
			if led.On != (loss.Share < 1 || loss.Replies) {
				t.Errorf("with %+v the LED is on: %v", loss, led.On)
			}
		})
		return which
	}
	first := lost(fabric.Loss{Share: 0.05, Seed: 1})
	if len(first) < 25 || len(first) > 75 || !slices.Equal(first, lost(fabric.Loss{Share: 0.05, Seed: 1})) || slices.Equal(first, lost(fabric.Loss{Share: 0.05, Seed: 2})) {
		t.Errorf("lost %v, want about 50 that depend on the seed alone", first)
	}
	for _, replies := range []bool{false, true} {
		if got := len(lost(fabric.Loss{Share: 1, Replies: replies})); got != 1000 {
			t.Errorf("a silent agent lost %d of 1000", got)
		}
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	withCluster(t, func(r rig) {
		for line, want := range map[string]string{
			`Frobnicate`:                   `in:1: unknown command "Frobnicate"`,
			`Unlink`:                       `a node is missing; the form is: Unlink "node"[port]`,
			`Unlink "left`:                 "closing quote",
			`Unlink "left"[1`:              "closing bracket",
			`Unlink "left" 1`:              "one word too many",
			`Unlink "lefd"`:                "left",
			`Unlink "left"[9]`:             "no port 9",
			`Unlink "left"[4]`:             "not linked",
			`ReLink "left"[1]`:             "no cable was taken out",
			`Link "left"[4] "right"[1]`:    "already has a cable",
			`Link "left"[4] "right"[0]`:    "port 0 takes no cable",
			`Link "left" "right"[4]`:       "a port at each end",
			`Error "a" 101`:                "want 0 to 100",
			`Error "a"`:                    "a number is missing",
			`Baselid "a" 5`:                "which port",
			`Baselid "left"[1] 5`:          "only port 0",
			`Baselid "a"[1] 0xc000`:        "want a LID",
			`Route 1 999`:                  "do not both belong",
			`X 0`:                          "no client 0",
			`Verbose 1`:                    "without --ibsim",
			`!`:                            "a file is missing",
			`perf "a"[1] PortCounters.X=1`: "no counter is called",
			strings.Repeat("x", MaxLine+1): "longer than",
		} {
			if out, err := r.try(line); out != "" || err == nil || !strings.Contains(err.Error(), want) {
				r.t.Errorf("%.40s: got %q and %v, want an error with %q", line, out, err, want)
			}
		}
		r.wantLinks(4, 4)
	})
}

func TestFiles(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "my script")
	smtest.Check(t, os.WriteFile(path, []byte("Start network\r\n!"+path+"\r\nWait 30\r\nUnlink \"b\"\r\n?\r\nquit\r\nUnlink \"a\""), 0o600))
	withCluster(t, func(r rig) {
		began := time.Now()
		out, err := r.try("! " + path + "\nUnlink \"a\"")
		if want := path + ":2: " + path + " runs itself"; fmt.Sprint(err) != want || time.Since(began) != 30*time.Second {
			r.t.Errorf("got %v after %v, want %s", err, time.Since(began), want)
		}
		r.wantIn(out, "Baselid")
		r.wantLinks(3, 4)
	})
}

func FuzzLine(f *testing.F) {
	for _, v := range verbs {
		f.Add(v.name+` "left"[4] "right"[4]`, v.name+` "a"[1] 3 1`)
		f.Add(v.name+` b`, v.name+` 1 2`)
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		r := smtest.Start(t, smtest.Load(t, net))
		for _, line := range []string{first, second} {
			var out strings.Builder
			if err := Run(r.Cluster, nil, line, &out); err != nil && out.Len() > 0 {
				t.Errorf("%q failed with %v, after it wrote %q", line, err, &out)
			}
		}
		smtest.Check(t, Run(r.Cluster, nil, "Dump", io.Discard))
		for _, n := range r.Names().Nodes() {
			for _, at := range names.PortsOf(n) {
				if far := r.Fabric().Node(n).ViewPort(at.Port).Peer; far.Node != nil && r.Fabric().Node(far.Node).ViewPort(far.Port).Peer != at {
					t.Errorf("the cable in %s does not lead back", label(at))
				}
			}
		}
	})
}
