//go:build linux

package main

import (
	"cmp"
	"fmt"
	"io"
	"log"
	"slices"
	"text/tabwriter"
	"time"
)

// A work is something that both ibex and a peer can do.
type work string

const (
	fileToActive work = "File to active subnet"
	startToUp    work = "A manager on ibsim, start to SUBNET UP"
	computing    work = "Computing the tables (ibex also checks them)"
	cableCut     work = "One cable cut on ibsim, to SUBNET UP"
	openSMOn     work = "OpenSM through libumad2sim, start to SUBNET UP"
	discovery    work = "Discovery on ibsim"
	pathRecords  work = "100,000 path records on ibsim, 32 in flight"
	largest      work = "File to active subnet at 43,904 hosts (the peer's figure is that above)"
)

var works = []work{fileToActive, startToUp, computing, cableCut, openSMOn, discovery, pathRecords, largest}

// A measurement is one run of a work. Memory and SMPs are zero where not counted.
type measurement struct {
	took   time.Duration
	memory int64 // the peaks of its processes, added up, in bytes
	smps   int
}

// A contender is a program with its settings, and its runs of one work.
type contender struct {
	name string
	runs []measurement
}

func (c *contender) median() measurement {
	slices.SortFunc(c.runs, func(a, b measurement) int { return cmp.Compare(a.took, b.took) })
	return c.runs[len(c.runs)/2]
}

// results lists the contenders of each work. Ours is always measured first.
type results map[work][]*contender

func (r results) add(w work, name string, m measurement) {
	log.Printf("%s: %s: %.3f s", w, name, m.took.Seconds())
	i := slices.IndexFunc(r[w], func(c *contender) bool { return c.name == name })
	if i < 0 {
		i, r[w] = len(r[w]), append(r[w], &contender{name: name})
	}
	r[w][i].runs = append(r[w][i].runs, m)
}

// fastestPeer returns the peer at its best settings.
func (r results) fastestPeer(w work) *contender {
	return slices.MinFunc(r[w][1:], func(a, b *contender) int { return cmp.Compare(a.median().took, b.median().took) })
}

func (r results) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, w := range works {
		if len(r[w]) == 0 {
			continue
		}
		fmt.Fprintf(table, "%s\n\tSECONDS\t/ OURS\tMB\t/ OURS\tSMPS\t/ OURS\n", w)
		ours := r[w][0].median()
		for _, c := range r[w] {
			m := c.median()
			fmt.Fprintf(table, "  %s\t%.3f\t%.2f\t%s\t%s\n", c.name, m.took.Seconds(), float64(m.took)/float64(ours.took),
				withRatio(m.memory>>20, ours.memory>>20), withRatio(int64(m.smps), int64(ours.smps)))
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

func withRatio(value, ours int64) string {
	if value == 0 || ours == 0 {
		return "-\t-"
	}
	return fmt.Sprintf("%d\t%.1f", value, float64(value)/float64(ours))
}
