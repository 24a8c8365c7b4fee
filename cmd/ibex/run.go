package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/ibex-fabric/ibex/internal/attach"
	"github.com/ibex-fabric/ibex/internal/control"
	"github.com/ibex-fabric/ibex/internal/fabric/capture"
	"github.com/ibex-fabric/ibex/internal/madport/ibsim"
	"github.com/ibex-fabric/ibex/topology"
)

type runFlags struct {
	clusterFlags
	host    string
	program programFlags
	check   checkFlags
	timeout time.Duration

	restoreGC func()
}

func runCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run [TOPOLOGY] -- CMD...",
		Short: "Run a program on a cluster of its own",
		Long: `Bring a cluster up, wait for it, run a program on one of its hosts, and shut it
down. ibex exits as the program does. The program may be a script of further
ibex commands: they reach this cluster, and no other run.

` + topologyHelp + defaultTopologyHelp,
		Example: `  ibex run -- ibstat
  ibex run cluster.topo --host gpu01 -- ibnetdiscover
  ibex run --net -- ping -c 3 node2
  ibex run -- sh -c 'ibex link down leaf1:7 && ibex wait && iblinkinfo -d'`,
		Args: beforeCommand(0, 1),
		RunE: does(func(cmd *cobra.Command, args []string) error {
			queueStderr()
			dash := cmd.ArgsLenAtDash()
			spec, command := optional(args[:dash]), args[dash:]
			keepSpareProcessor()
			flags.restoreGC = prepareHeap(spec)
			// Until the file is read there is nothing to clean up, and a signal may simply end the process.
			t, err := flags.load(spec)
			if err != nil {
				return err
			}
			flags.origin.Topology = topologyName(spec)
			return flags.run(cmd.Context(), t, flags.files(spec), socketFlag(cmd), command)
		}),
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&flags.host, "host", "", "the `HOST` to run on (default: the first)")
	flags.program.register(cmd)
	flags.check.register(cmd)
	timeoutFlag(cmd, &flags.timeout)
	return cmd
}

func (f *runFlags) run(ctx context.Context, t *topology.Topology, inputs []string, socket string, command []string) (err error) {
	starting, started := untilSignal(ctx)
	defer started()
	dir, err := privateDirectory()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // nothing more can be done about it
	socket, err = control.Socket(cmp.Or(socket, filepath.Join(dir, "sock")))
	if err != nil {
		return err
	}
	f.ibsim.Host = f.host
	env := environment(dir)
	program, errProgram := lookPath(command[0], env)
	inputs = slices.Concat(inputs, []string{program, standardInput}, slices.DeleteFunc(slices.Clone(command[1:]), mayBeCapture))
	d, err := f.start(socket, inputs, func() (*topology.Topology, error) { return t, nil })
	if err != nil {
		return err
	}
	defer func() { err = d.finish(err) }()
	if _, err := d.cluster.Host(f.host); err != nil { // before any long wait
		return err
	}
	ready := sync.OnceValue(func() error {
		err := d.settleWithin(starting, f.timeout)
		f.restoreGC()
		if err != nil {
			return err
		}
		if d.capture.isWaiting() && errProgram == nil && f.canAttach() {
			d.capture.commit()
		}
		flushLogs() // before the command's own output
		started()   // from here on, signals are the command's
		return nil
	})
	err = f.execute(ctx, d, socket, dir, command, env, ready)
	if err := ready(); err != nil {
		return err
	}
	if err != nil {
		sayWhy(d.cluster)
	}
	if status, exited := errors.AsType[exitStatus](err); err == nil || exited && status != exitNotFound && status != exitNotExecutable {
		d.capture.commit()
	}
	return err
}

// canAttach starts a process to find out.
func (f *runFlags) canAttach() bool {
	if f.program.network {
		return attach.Available() == nil && attach.NetworkAvailable() == nil
	}
	return f.ibsim.Name != "" || attach.Available() == nil
}

// mayBeCapture tells an argument that may name the capture, to read it, from one
// that names a script or its data.
func mayBeCapture(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return true
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return capture.IsCapture(file)
}

// execute makes the sandbox while the subnet settles, unless the command has a network, which needs the subnet, or may get no sandbox.
func (f *runFlags) execute(ctx context.Context, d *daemon, socket, dir string, command, env []string, ready func() error) error {
	if f.program.network || f.ibsim.Name != "" {
		if err := ready(); err != nil {
			return err
		}
	}
	if f.ibsim.Name != "" {
		env = withVariable(env, ibsim.NameVariable, f.ibsim.Name)
		if err := attach.Available(); err != nil && !f.program.network {
			warn("the command runs on no host, and has only ibsim's protocol: " + err.Error())
			for _, name := range []string{"OSM_CACHE_DIR", "OSM_TMP_DIR"} {
				env = withVariable(env, name, cmp.Or(os.Getenv(name), dir)) // no mount guards the machine's
			}
			flushLogs()
			return runPlainly(socket, command, env, d.Down())
		}
	}
	program := f.program.command(command, env)
	program.Ready = ready
	return f.check.execOn(ctx, control.Client{Socket: socket}, f.host, program)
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
