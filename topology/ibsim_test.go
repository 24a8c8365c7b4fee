package topology_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/testenv"
	"github.com/ibex-fabric/ibex/topology"
)

// simulate loads text into ibsim, and returns a function that runs ibnetdiscover on it.
func simulate(t *testing.T, text string) func(flags ...string) *topology.Topology {
	t.Helper()
	ibsim, ibnetdiscover := testenv.Program(t, "ibsim"), testenv.Program(t, "ibnetdiscover")
	libraries, _ := filepath.Glob("/usr/lib/*/umad2sim/libumad2sim.so")
	if len(libraries) == 0 {
		testenv.Need(t, errors.New("not installed"), "libumad2sim")
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "net"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	env := append(os.Environ(), "IBSIM_SOCKNAME="+rand.Text())
	sim := exec.CommandContext(ctx, ibsim, "-s", "-n", "net")
	sim.Dir, sim.Env = dir, env
	out, err := sim.StdoutPipe()
	if err == nil {
		sim.Stderr = sim.Stdout
		err = sim.Start()
	}
	t.Cleanup(func() {
		cancel()
		_ = sim.Wait() // it was killed
	})
	if err != nil {
		t.Fatal(err)
	}
	awaitReady(t, out)
	return func(flags ...string) *topology.Topology {
		t.Helper()
		cmd := exec.CommandContext(ctx, ibnetdiscover, flags...)
		cmd.Dir, cmd.Env = dir, append([]string{"LD_PRELOAD=" + libraries[0]}, env...)
		text, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("ibnetdiscover: %v\n%s", err, text)
		}
		return parse(t, string(text))
	}
}

func awaitReady(t *testing.T, out io.Reader) {
	t.Helper()
	var log strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(out, &log)); lines.Scan(); {
		if strings.Contains(lines.Text(), "simulator ready") {
			return
		}
	}
	t.Fatalf("ibsim refused the file:\n%s", log.String())
}

func TestThroughIbsimAndBack(t *testing.T) {
	for _, spec := range []string{
		"fattree:radix=4,levels=3,adapters=2,link=4xHDR", "torus:3x3,link=4xFDR10", "dragonfly:link=12xQDR", "random:link=2xEDR", "testdata/lab.topo",
	} {
		t.Run(spec, func(t *testing.T) {
			topo := load(t, spec)
			discover := simulate(t, write(t, topo))
			for _, flag := range []string{"-s", "-f", "-g", "-p"} {
				same(t, cables(discover(flag)), cables(topo))
			}
		})
	}
}

func TestShortFormMeansWhatItDoesToIbsim(t *testing.T) {
	text := fixture(t, "short.net")
	ours, theirs := parse(t, text), simulate(t, text)()
	same(t, cables(ours), cables(theirs))
	for _, n := range ours.Nodes {
		other := find(t, theirs, n.Description)
		same(t, []ib.GUID{n.GUID, n.Ports[0].GUID, n.Ports[1].GUID}, []ib.GUID{other.GUID, other.Ports[0].GUID, other.Ports[1].GUID})
	}
}

func TestIbsimLoadsAwkwardDescriptions(t *testing.T) {
	topo := &topology.Topology{}
	hub := add(topo, ib.Switch, "hub\n", len(awkwardDescriptions))
	for i, description := range awkwardDescriptions {
		sw, ca := add(topo, ib.Switch, description, 2), add(topo, ib.Adapter, description, 2)
		ca.Ports[1].LID = 900 + ib.LID(i) // which takes a note
		join(hub, i+1, sw, 1, hdr)
		join(sw, 2, ca, 2, hdr)
	}
	same(t, simulate(t, write(t, topo))().Counts(), topo.Counts())
}
