package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/ibex-fabric/ibex/internal/control"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/logs"
	"github.com/ibex-fabric/ibex/internal/text"
	"github.com/ibex-fabric/ibex/topology"
)

const defaultTopologyHelp = `
With none: 4 leaves, 2 spines and 8 hosts of two adapters each, at NDR.`

type upFlags struct {
	clusterFlags
	detach  bool
	timeout time.Duration
}

func upCommand() *cobra.Command {
	var flags upFlags
	cmd := &cobra.Command{
		Use:   "up [TOPOLOGY]",
		Short: "Run a cluster until a signal or 'ibex down'",
		Long: `Run a cluster until a signal or 'ibex down'. With --detach it runs in the
background, and the command returns when the subnet has settled.

` + topologyHelp + defaultTopologyHelp,
		Example: "  ibex up\n  ibex up cluster.topo --detach\n  ibex up fattree:radix=20,levels=3 --sm none",
		Args: cobra.MatchAll(takes(0, 1), func(cmd *cobra.Command, _ []string) error {
			if cmd.Flag("timeout").Changed && !flags.detach {
				return errors.New("--timeout needs --detach")
			}
			return nil
		}),
		RunE: does(func(cmd *cobra.Command, args []string) error {
			return flags.up(cmd.Context(), optional(args), socketFlag(cmd))
		}),
	}
	cmd.Flags().BoolVarP(&flags.detach, "detach", "d", false, "run in the background, with a log that 'ibex logs' reads")
	flags.register(cmd)
	timeoutFlag(cmd, &flags.timeout)
	return cmd
}

func (f *upFlags) up(ctx context.Context, spec, givenSocket string) (err error) {
	socket, err := control.Socket(givenSocket)
	if err != nil {
		return err
	}
	if f.detach && !isDetached() {
		return startDetached(socket)
	}
	queueStderr()
	f.levels.Verbose = logs.Events
	f.origin.Topology = topologyName(spec)
	var background *detached
	if f.detach {
		background, err = newDetached(socket)
		if err != nil {
			return err
		}
		f.log = queueLog(background.log)
		f.origin.Log = background.log.Path()
	}
	var hangups <-chan os.Signal
	if f.settings.given() { // otherwise closing the terminal ends the cluster, as usual
		var release func()
		hangups, release = catchHangups()
		defer release()
	}
	began := time.Now()
	keepSpareProcessor()
	restoreGC := prepareHeap(spec)
	d, err := f.start(socket, f.files(spec), func() (*topology.Topology, error) { return f.load(spec) })
	if err != nil {
		return err
	}
	defer func() { err = d.finish(err) }()
	// Until now a signal simply ended the process, which may have been waiting for standard input.
	ctx, stop := untilSignal(ctx)
	defer stop()
	if f.detach {
		err = background.settle(ctx, d, f.timeout)
	} else {
		err = d.settle(ctx)
	}
	restoreGC()
	if err != nil && (f.detach || ctx.Err() == nil && !errors.Is(err, host.ErrClosed)) {
		return err
	}
	d.capture.commit()
	if err != nil {
		return nil // it was ended before it had settled
	}
	d.welcome(time.Since(began), givenSocket, f.detach)
	log := f.levels.Logger(f.logOutput())
	if f.detach {
		if err := background.leaveCaller(); err != nil {
			return err
		}
		// By these lines, a log without the second is that of a cluster which runs or has crashed.
		logs.Events.Of(log).Info("cluster-up", "pid", os.Getpid(), "topology", f.origin.Topology)
		defer logs.Events.Of(log).Info("cluster-down")
	}
	f.settings.reloadUntil(ctx, d.Down(), hangups, logs.SM.Of(log), d.cluster.Reconfigure)
	return nil
}

// welcome shows what is running, and what to try with this very topology. It is
// part of the log: the cluster runs whether or not anyone reads it.
func (d *daemon) welcome(took time.Duration, socket string, detached bool) {
	status := d.Status()
	flushLogs()
	_ = inColumns(queueLog(os.Stdout), status, printStatus) // a queue does not fail
	flushLogs()
	invitation := "In another terminal, try"
	if detached {
		invitation = "Try"
	}
	say("\nUp in %v. %s:\n", took.Round(time.Millisecond), invitation)
	try := func(format string, args ...any) { say("    "+format, args...) }
	if socket != "" {
		try("export %s=%s", control.SocketVariable, text.ShellWord(socket))
	}
	if hosts := d.cluster.Names().Hosts(); len(hosts) > 0 {
		first := hosts[0]
		if len(status.Managers) == 0 {
			try("ibex exec %s -- opensm", first.Name)
		}
		try("ibex exec %s -- ibstat", first.Name)
		try("ibex exec %s -- iblinkinfo", first.Name)
		if cables, _ := d.cluster.ListLinks(d.cluster.Names().Name(first.Adapters[0].Node)); len(cables) > 0 { // none if it has just been removed
			try("ibex link down %s", text.ShellWord(cables[0].Name))
		}
		try("ibex status %s", first.Name)
	}
	if detached {
		try("ibex logs")
	}
	try("ibex down")
}

func downCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "down",
		Short:   "Shut the cluster down",
		Long:    "Shut every host down, end the programs on them, and stop the cluster.",
		Example: "  ibex down",
		Args:    takes(0, 0),
		RunE:    asks(func(ctx context.Context, c control.Client, _ []string) error { return c.Down(ctx) }),
	}
}

// startupGrace lets "ibex up & ibex wait" work, though the socket is not there yet.
const startupGrace = 3 * time.Second

func waitCommand() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until the subnet has settled",
		Long: `Wait until the subnet has settled: no trap is pending, every port that a manager
can reach is Active and routed, and every IP interface is up or refused. This
judges by the fabric's own state, with any manager, and never forces a sweep.
With no manager it returns at once.`,
		Example: "  ibex link down leaf1:7 && ibex wait --timeout 10s",
		Args:    takes(0, 0),
		RunE: asks(func(ctx context.Context, c control.Client, _ []string) error {
			for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
				err := c.Wait(ctx, timeout-time.Since(began))
				if !errors.Is(err, control.ErrNoCluster) || time.Since(began) > min(timeout, startupGrace) {
					return err
				}
			}
		}),
	}
	timeoutFlag(cmd, &timeout)
	return cmd
}

func timeoutFlag(cmd *cobra.Command, timeout *time.Duration) {
	cmd.Flags().DurationVar(timeout, "timeout", 2*time.Minute, "how long the subnet may take to settle")
}
