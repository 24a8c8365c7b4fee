//go:build linux

// Bench times ibex beside Debian's OpenSM and ibsim, in one run, and prints the
// ratios. Run it from a checkout: go run ./internal/bench
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"
)

func main() {
	spec := flag.String("topology", "fattree:radix=20,levels=3", "a file or a generator")
	runs := flag.Int("runs", 3, "how many times to measure; the median is shown")
	flag.Parse()
	log.SetFlags(0)
	if err := run(*spec, max(1, *runs)); err != nil {
		log.Fatal("bench: ", err)
	}
}

// A bench is a scratch directory with ibex and a topology file in it.
type bench struct {
	ctx             context.Context
	dir, ibex, file string
	runs            int
}

// A measurement is one run of some work, from the start of its first process.
type measurement struct {
	took   time.Duration
	memory int64 // the peaks of its processes, added up, in bytes
}

func run(spec string, runs int) error {
	dir, err := os.MkdirTemp("", "ibex-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it is temporary
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b := &bench{ctx, dir, filepath.Join(dir, "ibex"), filepath.Join(dir, "fabric.topo"), runs}
	if err := b.prepare(spec); err != nil {
		return err
	}
	return b.fileToActive()
}

func (b *bench) prepare(spec string) error {
	if out, err := exec.Command("go", "build", "-o", b.ibex, "github.com/ibex-fabric/ibex/cmd/ibex").CombinedOutput(); err != nil {
		return fmt.Errorf("build ibex: %w\n%s", err, out)
	}
	printer := exec.Command(b.ibex, "topo", "print", spec)
	printer.Stderr = os.Stderr
	text, err := printer.Output()
	if err == nil {
		err = os.WriteFile(b.file, text, 0o600)
	}
	if err != nil {
		return err
	}
	counts, err := exec.Command(b.ibex, "topo", "check", b.file).Output()
	fmt.Printf("%s: %s\n", spec, counts)
	return err
}

func (b *bench) median(name string, work func() (measurement, error)) (measurement, error) {
	var all []measurement
	for range b.runs {
		m, err := work()
		if err != nil {
			return m, fmt.Errorf("%s: %w", name, err)
		}
		log.Printf("%s: %.3f s", name, m.took.Seconds())
		all = append(all, m)
	}
	slices.SortFunc(all, func(a, b measurement) int { return cmp.Compare(a.took, b.took) })
	return all[len(all)/2], nil
}

// fileToActive gives OpenSM each of its better settings, and compares with all.
func (b *bench) fileToActive() error {
	ours, err := b.median("ibex up", b.ibexUp)
	if err != nil {
		return err
	}
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "FILE TO ACTIVE SUBNET\tSECONDS\tMB\tTIME / IBEX'S\tMEMORY / IBEX'S")
	row := func(name string, m measurement) {
		fmt.Fprintf(w, "%s\t%.3f\t%d\t%.1f\t%.1f\n", name, m.took.Seconds(), m.memory>>20,
			float64(m.took)/float64(ours.took), float64(m.memory)/float64(ours.memory))
	}
	row("ibex up", ours)
	for _, flags := range [][]string{{"-R", "minhop", "--maxsmps", "4"}, {"-R", "minhop", "--maxsmps", "32"}, {"-R", "ftree", "--maxsmps", "32"}} {
		name := fmt.Sprint("opensm on ibsim ", flags)
		theirs, err := b.median(name, func() (measurement, error) { return b.openSMOnIbsim(flags) })
		if err != nil {
			return err
		}
		row(name, theirs)
	}
	return w.Flush()
}
