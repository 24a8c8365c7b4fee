package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ibex-fabric/ibex/internal/control"
)

func discoverCommand() *cobra.Command {
	var host string
	cmd := &cobra.Command{
		Use:     "discover",
		Short:   "Walk the live fabric, and print it in ibnetdiscover's format",
		Long:    "Walk the live fabric with MADs, and print it in ibnetdiscover's format.",
		Example: "  ibex discover > now.topo\n  ibex discover --host node3",
		Args:    takes(0, 0),
		RunE: asks(func(ctx context.Context, c control.Client, _ []string) error {
			found, err := c.Discover(ctx, host)
			if err != nil {
				return err
			}
			for _, text := range found.Warnings {
				warn(text)
			}
			_, err = fmt.Print(found.Topology)
			return err
		}),
	}
	cmd.Flags().StringVar(&host, "host", "", "the `HOST` of the running cluster to start from (default: the first)")
	return cmd
}
