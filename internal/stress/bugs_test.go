package stress

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A bug is one of the earlier stack's, put back into a copy of a source file.
type bug struct {
	name, file     string
	before, insert string // insert goes just before the one place where before stands
	scenarios      []string
	cause          string // a pattern for what the report must say
}

var bugs = []bug{
	{
		name: "shutdown cuts the power under running calls", file: "../host/power.go",
		before:    "h.remove(h.present(), true, parallel)",
		insert:    "for _, s := range h.present() { s.node.PowerOff() }; breathe()",
		scenarios: []string{"shutdown", "mixed"}, cause: "call into an adapter that has no power",
	},
	{
		name: "posted buffers are not back when removal returns", file: "../host/gsi/service.go",
		before:    "for i := range s.queues {\n\t\ts.account.giveBack",
		insert:    "s.queues[1].posted = loan{}",
		scenarios: []string{"disable-enable", "mixed"}, cause: "stopped with 1 MAD buffers on loan",
	},
	{
		name: "a posted buffer is returned twice", file: "../host/gsi/service.go",
		before:    "s.account.settle()",
		insert:    "s.account.giveBack(s.queues[0].posted)",
		scenarios: []string{"disable-enable"}, cause: `no longer had: at \S+service.go:\d+, and before at \S+service.go:\d+`,
	},
	{
		name: "a power request waits for its clients", file: "../host/bus.go",
		before:    "if !over {",
		insert:    "<-o.Closed()",
		scenarios: []string{"reboot", "mixed"}, cause: `(hung|is stuck)(?s:.*)held by "stubborn client`,
	},
	{
		name: "sleep is treated as removal", file: "../host/power.go",
		before:    "takeDown(h.present(), parallel, func(s *slot) { s.device.Suspend() })",
		insert:    "h.remove(h.present(), false, parallel)",
		scenarios: []string{"sleep-wake", "mixed"}, cause: "adapter was removed",
	},
	{
		name: "wake does not rebuild queue pairs", file: "../host/access/device.go",
		before:    "errs = append(errs, qp.build(d.adapter))",
		insert:    "if qp.Number() > 1 { continue }",
		scenarios: []string{"sleep-wake"}, cause: "adapter is asleep",
	},
	{
		name: "close frees the queues under running calls", file: "../host/gsi/port.go",
		before:    "p.object.Close(mad.ErrClosed)",
		insert:    "if p.object.Enter() == nil { p.release(); p.object.Leave(); breathe() }",
		scenarios: []string{"close-race"}, cause: "a call that raced Close: no such agent",
	},
	{
		name: "close does not wake a blocked read", file: "../host/gsi/port.go",
		before:    "select {\n\t\tcase <-p.wake:",
		insert:    `if p.object.Holder() == "racing client" { <-p.wake; continue }`,
		scenarios: []string{"close-race"}, cause: "hung",
	},
	{
		name: "a removal leaves the peers of its sockets guessing", file: "../host/stream/protocol.go",
		before:    "return []byte{farewellRemoved}",
		insert:    "return nil",
		scenarios: []string{"disable-enable"}, cause: "the peer's end of a stream ended with",
	},
	{
		name: "a refused join is not undone", file: "../host/ipoib/machine.go",
		before:    "defer a.closeTable()",
		insert:    "defer func() { if !a.wasUp { _ = a.table.open(a.endpoint()) } }()",
		scenarios: []string{"link-width", "mixed"}, cause: "own endpoint is in its table already",
	},
}

// buildWithBugs builds ibex with every bug, each of which wakes only when the
// environment names it. The tree itself is not touched.
func buildWithBugs(t *testing.T) string {
	dir, sources := t.TempDir(), map[string]string{}
	for _, b := range bugs {
		path, _ := filepath.Abs(b.file)
		if sources[path] == "" {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			sources[path] = string(text)
		}
		if strings.Count(sources[path], b.before) != 1 {
			t.Fatalf("%s no longer has exactly one %q", b.file, b.before)
		}
		sources[path] = strings.Replace(sources[path], b.before, fmt.Sprintf("if bug == %q { %s }\n%s", b.name, b.insert, b.before), 1)
		sources[filepath.Join(filepath.Dir(path), "bug.go")] = "package " + filepath.Base(filepath.Dir(path)) +
			`; import ("os"; "runtime"); var bug = os.Getenv("BUG"); func breathe() { runtime.Gosched() }`
	}
	replace := map[string]string{}
	for path, text := range sources {
		replace[path] = filepath.Join(dir, fmt.Sprint(len(replace), ".go"))
		if err := os.WriteFile(replace[path], []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replace})
	overlayPath, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "ibex.exe")
	if err := os.WriteFile(overlayPath, overlay, 0o600); err != nil {
		t.Fatal(err)
	}
	build := exec.Command("go", "build", "-buildvcs=false", "-overlay", overlayPath, "-o", binary, "../../cmd/ibex")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return binary
}

func TestEachHistoricalBugIsCaught(t *testing.T) {
	binary := buildWithBugs(t)
	for _, b := range bugs {
		for _, scenario := range b.scenarios {
			t.Run(b.name+" in "+scenario, func(t *testing.T) {
				cmd := exec.Command(binary, "stress", scenario, "--seed", "5", "--json")
				if strings.Contains(b.cause, "hung") {
					cmd.Args = append(cmd.Args, "--patience", "2s")
				}
				cmd.Env = append(os.Environ(), "BUG="+b.name)
				out, err := cmd.Output()
				var exit *exec.ExitError
				var results []Result
				if !errors.As(err, &exit) || exit.ExitCode() != 1 || json.Unmarshal(out, &results) != nil || results[0].Failures != 1 {
					t.Fatalf("%v\n%s", err, out)
				}
				if f := results[0].Failure; !regexp.MustCompile(b.cause).MatchString(f.Cause + f.Recorder) {
					t.Errorf("it failed for another reason: %s", f.Cause)
				}
				for _, want := range []string{"--seed 5", "The steps of that cycle", "Live objects"} {
					if !strings.Contains(string(exit.Stderr), want) {
						t.Errorf("the report lacks %q", want)
					}
				}
			})
		}
	}
}
