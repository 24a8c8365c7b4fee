package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ibex-fabric/ibex/internal/attach"
	"github.com/ibex-fabric/ibex/internal/control"
	"github.com/ibex-fabric/ibex/internal/ibsim"
)

// beforeCommand checks for a command after "--", and the number of arguments before.
func beforeCommand(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash < least || dash > most || dash == len(args) {
			return misuse(cmd)
		}
		return nil
	}
}

func execCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "exec HOST -- CMD...",
		Short: "Run a program as on one of the cluster's hosts",
		Long: `Run a program as on one of the cluster's hosts: it sees the host's adapters in
/dev/infiniband and /sys/class/infiniband, and all else as it is. ibex exits as
the program does, and ends it if the cluster goes down. HOST may be a switch.`,
		Example: "  ibex exec node1 -- ibstat\n  ibex exec node2 -- bash",
		Args:    beforeCommand(1, 1),
		RunE: asks(func(ctx context.Context, c control.Client, args []string) error {
			return execOn(ctx, c, args[0], args[1:], os.Environ())
		}),
	}
}

// execOn runs a command whose own ibex commands reach the same cluster.
func execOn(ctx context.Context, c control.Client, host string, args, env []string) error {
	socket, err := filepath.Abs(c.Socket)
	if err != nil {
		return err
	}
	conn, err := c.Attach(ctx, host)
	if err != nil {
		return err
	}
	status, err := attach.Exec(conn, attach.Command{Args: args, Env: withVariable(env, control.SocketVariable, socket)})
	if err == nil && status != 0 {
		return exitStatus(status)
	}
	return err
}

func withVariable(env []string, name, value string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	return append(env, name+"="+value)
}

func withFirstOnPath(dir string) []string {
	return withVariable(os.Environ(), "PATH", dir+string(filepath.ListSeparator)+os.Getenv("PATH"))
}

func runCommand() *cobra.Command {
	var flags clusterFlags
	var host string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "run [TOPOLOGY] -- CMD...",
		Short: "Run a program on a cluster of its own",
		Long: `Bring a cluster up, wait for it, run a program on one of its hosts, and shut it
down. ibex exits as the program does. The program may be a script of further
ibex commands: they reach this cluster, and no other run.

` + topologyHelp + defaultTopologyHelp,
		Example: `  ibex run -- ibstat
  ibex run cluster.topo --host gpu01 -- ibnetdiscover
  ibex run -- sh -c 'ibex link down leaf1:5 && ibex wait && iblinkinfo -d'`,
		Args: beforeCommand(0, 1),
		RunE: does(func(cmd *cobra.Command, args []string) error {
			dir, err := privateDirectory()
			if err != nil {
				return err
			}
			defer os.RemoveAll(dir) //nolint:errcheck // nothing more can be done about it
			socket := socketFlag(cmd)
			if socket == "" {
				socket = filepath.Join(dir, "sock")
			}
			if socket, err = control.Socket(socket); err != nil {
				return err
			}
			dash := cmd.ArgsLenAtDash()
			flags.ibsim.Host = host
			d, err := flags.start(optional(args[:dash]), socket)
			if err != nil {
				return err
			}
			defer d.Close()
			if err := d.prepare(cmd.Context(), host, timeout); err != nil {
				return err
			}
			env := withFirstOnPath(dir)
			if flags.ibsim.Name != "" {
				env = withVariable(env, ibsim.NameVariable, flags.ibsim.Name)
				if err := attach.Available(); err != nil {
					warn("the command runs on no host, and has only ibsim's protocol: " + err.Error())
					return runPlainly(socket, args[dash:], env, d.Down())
				}
			}
			return execOn(cmd.Context(), control.Client{Socket: socket}, host, args[dash:], env)
		}),
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&host, "host", "", "the `HOST` to run on (default: the first)")
	timeoutFlag(cmd, &timeout)
	return cmd
}

// privateDirectory makes a place for a run's socket, in which this binary is "ibex".
func privateDirectory() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", "ibex-")
	if err != nil {
		return "", fmt.Errorf("make a directory for the control socket: %w", err)
	}
	if err := os.Symlink(self, filepath.Join(dir, "ibex")); err != nil {
		_ = os.Remove(dir)
		return "", err
	}
	return dir, nil
}

// prepare finds the host, before any long wait, and then lets the subnet settle.
func (d daemon) prepare(ctx context.Context, host string, timeout time.Duration) error {
	if _, err := d.cluster.Host(host); err != nil {
		return err
	}
	ctx, stop := untilSignal(ctx)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return d.settle(ctx)
}
