package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ibex-fabric/ibex/internal/control"
	"github.com/ibex-fabric/ibex/topology"
)

const topologyHelp = `TOPOLOGY is a file of ibnetdiscover's output or in ibsim's form, - for standard
input, or a generator: fattree:radix=36,levels=3, torus:4x4x4,
dragonfly:groups=9,switches=4,global=2 or random:switches=32,degree=4,seed=1.`

// topologyFlags say how to read a topology.
type topologyFlags struct{ partial bool }

func (f *topologyFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.partial, "partial", false, "leave out cables to nodes that the file never defines")
}

func (f *topologyFlags) load(spec string) (*topology.Topology, error) {
	t, err := topology.Load(spec, topology.Options{Partial: f.partial, Warn: func(w topology.Warning) { warn(w.String()) }})
	if errors.Is(err, topology.ErrUndefinedPeer) {
		err = fmt.Errorf("%w\nThe file may be cut short. --partial loads the rest", err)
	}
	return t, err
}

func topoCommand() *cobra.Command {
	return group("topo", "Check or print a topology",
		"  ibex topo check cluster.topo\n  ibex topo print fattree:radix=8,levels=3 > tree.topo",
		topoCheckCommand(), topoPrintCommand())
}

func topoCheckCommand() *cobra.Command {
	var flags topologyFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "check TOPOLOGY",
		Short:   "Read a topology, and count what is in it",
		Long:    "Read a topology, and count what is in it.\n\n" + topologyHelp,
		Example: "  ibex topo check cluster.topo\n  ibnetdiscover | ibex topo check - --json",
		Args:    takes(0, 1),
		RunE: does(func(_ *cobra.Command, args []string) error {
			t, err := flags.load(optional(args))
			if err != nil {
				return err
			}
			return show(t.Counts(), asJSON, func(w io.Writer, c topology.Counts) { fmt.Fprintln(w, describeCounts(c)) })
		}),
	}
	flags.register(cmd)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func topoPrintCommand() *cobra.Command {
	var flags topologyFlags
	var asJSON, running bool
	cmd := &cobra.Command{
		Use:     "print TOPOLOGY",
		Short:   "Print a topology, or the running fabric, in ibnetdiscover's format",
		Long:    "Print a topology in ibnetdiscover's format, which ibsim reads too.\n\n" + topologyHelp,
		Example: "  ibex topo print torus:4x4x4 > torus.topo\n  ibex topo print cluster.topo --json\n  ibex topo print --running > saved.topo",
		Args:    takes(0, 1),
		PreRunE: func(_ *cobra.Command, args []string) error {
			if running && len(args) > 0 {
				return errors.New("give a TOPOLOGY or --running, not both")
			}
			return nil
		},
		RunE: does(func(cmd *cobra.Command, args []string) (err error) {
			var t *topology.Topology
			if running {
				t, err = runningTopology(cmd)
			} else {
				t, err = flags.load(optional(args))
			}
			if err != nil {
				return err
			}
			return printTopology(t, asJSON)
		}),
	}
	flags.register(cmd)
	jsonFlag(cmd, &asJSON)
	cmd.Flags().BoolVar(&running, "running", false, "print the running cluster's fabric as it is now")
	return cmd
}

func runningTopology(cmd *cobra.Command) (*topology.Topology, error) {
	socket, err := control.Socket(socketFlag(cmd))
	if err != nil {
		return nil, err
	}
	snapshot, err := control.Client{Socket: socket}.Snapshot(cmd.Context())
	if err != nil {
		return nil, err
	}
	return topology.Parse(strings.NewReader(snapshot.Topology), "the running fabric", topology.Options{})
}

func printTopology(t *topology.Topology, asJSON bool) error {
	if asJSON {
		return show(graphOf(t), true, nil)
	}
	_, err := t.WriteTo(os.Stdout)
	return err
}
