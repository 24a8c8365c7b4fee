package stress

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
)

// A bug is one of the earlier stack's. Its code takes the place of the line
// "//ibex:bug NAME", which stands exactly once in the sources under internal/.
type bug struct {
	name      string
	insert    string // statements, which may call breathe() to let other goroutines run
	scenarios []string
	cause     string // a pattern for what the report must say
	// flags shorten a wait that the bug makes last to its limit.
	flags []string
}

var bugs = []bug{
	{
		// Shutdown cuts the power under running calls.
		name:      "shutdown-under-calls",
		insert:    "for _, s := range h.present() { s.node.PowerOff() }; breathe()",
		scenarios: []string{"shutdown", "mixed"},
		cause:     "call into an adapter that has no power",
	},
	{
		// Posted buffers are not back when removal returns.
		name:      "posted-buffer-lost",
		insert:    "s.queues[1].posted = loan{}",
		scenarios: []string{"disable-enable", "mixed"},
		cause:     "stopped with 1 MAD buffers on loan",
	},
	{
		// A posted buffer is returned twice.
		name:      "posted-buffer-returned-twice",
		insert:    "s.account.giveBack(s.queues[0].posted)",
		scenarios: []string{"disable-enable"},
		cause:     `no longer had: at \S+service.go:\d+, and before at \S+service.go:\d+`,
	},
	{
		// A power request waits for its clients.
		name:      "removal-waits-for-clients",
		insert:    "<-o.Closed()",
		scenarios: []string{"reboot", "mixed"},
		cause:     `(hung|is stuck)(?s:.*)held by "stubborn client`,
		flags:     []string{"--patience", "2s"},
	},
	{
		// Sleep is treated as removal.
		name:      "sleep-is-removal",
		insert:    "h.remove(h.present(), false, parallel)",
		scenarios: []string{"sleep-wake", "mixed"},
		cause:     "adapter was removed",
	},
	{
		// Queue pairs do not outlive a sleep.
		name:      "wake-loses-queue-pairs",
		insert:    "for key, q := range d.table.qps { if q.init.Type == UC { delete(d.table.qps, key) } }; d.table.recent.Store(nil)",
		scenarios: []string{"sleep-wake"},
		cause:     "message was lost",
		flags:     []string{"--adapters", "1", "--patience", "10s"},
	},
	{
		// Close frees the queues under running calls.
		name:      "close-under-calls",
		insert:    "if p.object.Enter() == nil { p.release(); p.object.Leave(); breathe() }",
		scenarios: []string{"close-race"},
		cause:     "a call that raced Close: no such agent",
	},
	{
		// Close does not wake a blocked read.
		name:      "close-wakes-no-read",
		insert:    `if p.object.Holder() == "racing client" { <-p.wake; continue }`,
		scenarios: []string{"close-race"},
		cause:     "hung",
		flags:     []string{"--patience", "2s"},
	},
	{
		// A removal leaves the peers of its sockets guessing.
		name:      "removal-not-told-to-peer",
		insert:    "return nil",
		scenarios: []string{"disable-enable"},
		cause:     "the peer's end of a stream ended with",
	},
	{
		// A refused join is not undone.
		name:      "refused-join-not-undone",
		insert:    "defer func() { if !a.wasUp { _ = a.table.open(a.endpoint()) } }()",
		scenarios: []string{"link-width", "mixed"},
		cause:     "own endpoint is in its table already",
	},
}

var (
	marker        = regexp.MustCompile(`(?m)^\t+//ibex:bug (\S+)`)
	packageClause = regexp.MustCompile(`(?m)^package \w+`)
)

// sourcesWithBugs returns, by path, the files that change when every bug is put
// back. A bug takes effect only if the variable BUG names it.
func sourcesWithBugs(t *testing.T) map[string]string {
	unplaced := map[string]bug{}
	for _, b := range bugs {
		unplaced[b.name] = b
	}
	sources := map[string]string{}
	root := smtest.Must(filepath.Abs(".."))(t)
	smtest.Check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		text := string(smtest.Must(os.ReadFile(path))(t))
		for _, found := range marker.FindAllStringSubmatch(text, -1) {
			b, ok := unplaced[found[1]]
			if !ok {
				t.Fatalf("%s marks the bug %s, which is unknown or marked already", path, found[1])
			}
			delete(unplaced, b.name)
			text = strings.Replace(text, found[0], fmt.Sprintf("if bug == %q { %s }", b.name, b.insert), 1)
			sources[path] = text
			sources[filepath.Join(filepath.Dir(path), "bug.go")] = packageClause.FindString(text) +
				`; import ("os"; "runtime"); var bug = os.Getenv("BUG"); func breathe() { runtime.Gosched() }`
		}
		return nil
	}))
	for name := range unplaced {
		t.Fatalf("no source has the line //ibex:bug %s", name)
	}
	return sources
}

func TestEachHistoricalBugHasItsMarker(t *testing.T) { sourcesWithBugs(t) }

// buildWithBugs builds ibex through an overlay, so the tree itself is not touched.
func buildWithBugs(t *testing.T) string {
	dir := t.TempDir()
	replace := map[string]string{}
	for path, text := range sourcesWithBugs(t) {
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
	smtest.Check(t, testenv.BuildIbex(binary, false, "-overlay", overlayPath))
	return binary
}

func TestEachHistoricalBugIsCaught(t *testing.T) {
	testenv.Program(t, "cp")
	testenv.SlowUnderRace(t) // the binary is built without it
	binary := buildWithBugs(t)
	for _, b := range bugs {
		for _, scenario := range b.scenarios {
			t.Run(b.name+" in "+scenario, func(t *testing.T) {
				t.Parallel()
				cmd := exec.Command(binary, "stress", scenario, "--seed", "5", "--json")
				cmd.Args = append(cmd.Args, b.flags...)
				cmd.Env = append(os.Environ(), "BUG="+b.name)
				var report strings.Builder
				cmd.Stderr = &report
				out, err := cmd.Output()
				var exit *exec.ExitError
				var results []Result
				if !errors.As(err, &exit) || exit.ExitCode() != 1 || json.Unmarshal(out, &results) != nil || results[0].Failures != 1 {
					t.Fatalf("%v\n%s%s", err, out, &report)
				}
				if f := results[0].Failure; !regexp.MustCompile(b.cause).MatchString(f.Cause + f.Recorder) {
					t.Errorf("it failed for another reason: %s", f.Cause)
				}
				for _, want := range []string{"--seed 5", "The steps of that cycle", "Live objects"} {
					if !strings.Contains(report.String(), want) {
						t.Errorf("the report lacks %q", want)
					}
				}
			})
		}
	}
}
