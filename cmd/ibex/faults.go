package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ibex-fabric/ibex/internal/control"
)

// An action is one change that can be made to a kind of thing.
type action struct {
	name, short string
	takesDown   bool // it takes a host's adapters down, one by one or all at once
}

// changes returns the commands that change one kind of thing by its name alone.
func changes(kind, operand, sample string, actions ...action) []*cobra.Command {
	var commands []*cobra.Command
	for _, a := range actions {
		var change control.Change
		cmd := &cobra.Command{
			Use: a.name + " " + operand, Short: a.short, Args: takes(1, 1),
			Example: fmt.Sprintf("  ibex %s %s %s && ibex wait", kind, a.name, sample),
			RunE: asks(func(ctx context.Context, c control.Client, args []string) error {
				change.Name = args[0]
				return c.Change(ctx, kind, a.name, change)
			}),
		}
		if a.takesDown {
			cmd.Flags().BoolVar(&change.Parallel, "parallel", false, "take the adapters down all at once, not one by one")
		}
		commands = append(commands, cmd)
	}
	return commands
}

// family groups the commands for one kind of thing.
func family(kind, short string, commands []*cobra.Command, more ...*cobra.Command) *cobra.Command {
	return group(kind, short, commands[0].Example, append(commands, more...)...)
}

func switchCommand() *cobra.Command {
	return family("switch", "Turn a switch off or on, or add, move or remove one", changes("switch", "NODE", "spine2",
		action{name: "off", short: "Cut a switch's power"},
		action{name: "on", short: "Give a switch power; it starts with empty tables"},
		action{name: "remove", short: "Take a switch away for good, with its cables"}),
		addCommand("switch", "Add a switch, with a cable from each of its first ports", "  ibex switch add leaf5 spine1 spine2 --ports 8"),
		moveCommand("switch", "Move a switch's cables to other switches", "  ibex switch move leaf5 spine3 spine4"))
}

func hcaCommand() *cobra.Command {
	return family("hca", "Remove an adapter from its host, or add it again", changes("hca", "HOST/DEVICE", "node1/mlx5_1",
		action{name: "disable", short: "Remove an adapter in good order: clients are told first"},
		action{name: "enable", short: "Undo disable"},
		action{name: "unplug", short: "Remove an adapter by surprise: clients are told afterwards"},
		action{name: "plug", short: "Undo unplug"}))
}

func hostCommand() *cobra.Command {
	return family("host", "Change a host's power, or add, move or remove one", changes("host", "HOST", "node1",
		action{name: "sleep", short: "Take the adapters' power, and keep clients' handles", takesDown: true},
		action{name: "wake", short: "Give the power back, and rebuild what clients had"},
		action{name: "shutdown", short: "Remove every adapter in good order", takesDown: true},
		action{name: "boot", short: "Add every adapter that is not disabled or unplugged"},
		action{name: "reboot", short: "Shut down, then boot", takesDown: true},
		action{name: "remove", short: "Shut a host down, and take it away for good with its cables"}),
		addCommand("host", "Add a host, with an adapter for each cable", "  ibex host add node9 leaf1 leaf2"),
		moveCommand("host", "Move a host's cables to other ports", "  ibex host move node1 leaf3 leaf4"))
}
