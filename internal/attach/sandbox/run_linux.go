package sandbox

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Spec says what to run, and what it sees.
type Spec struct {
	Args, Env []string
	Mounts    []Mount
}

// A Mount shows a top-level directory of the FUSE file system at a path, whose
// own directory must exist.
type Mount struct{ Source, Target string }

// The stages' names leave out the program's, so that who kills by that name
// signals the caller alone, which passes it on.
const (
	keeperName = "sandbox-keeper"
	parentName = "sandbox-parent"
)

// atStart is how the process stood when it called Init.
var atStart struct {
	known   bool
	ignored []syscall.Signal
}

// Init must be called first thing in main. In a stage it never returns.
func Init() {
	// os.Exit would run the hooks of the race detector and of coverage.
	switch os.Args[0] {
	case keeperName:
		unix.Exit(runKeeper(os.Args[1:]))
	case parentName:
		unix.Exit(runParent(os.Args[1:]))
	}
	atStart.known = true
	for _, sig := range relayed {
		if signal.Ignored(sig) {
			atStart.ignored = append(atStart.ignored, sig)
		}
	}
}

// Messages between the caller and the stages.
type (
	// A setup is the keeper's order. A probe only tries to mount.
	setup struct {
		Mounts               []Mount
		UserNamespace, Probe bool
	}
	// The keeper sends a report when the mounts are made, and a last one at its end.
	report struct {
		Last bool
		Exit int
		Err  string
	}
	// A launch is the parent's order. Signals to relay follow it.
	launch struct {
		Args, Env []string
		Ignored   []syscall.Signal
	}
)

// Run runs a command on the process's own descriptors, with a file system served
// by the daemon that calls [Accept] on the other end of conn, which Run closes.
// It passes signals on, and returns when every descendant has ended.
//
// exit is as a shell gives it. An error says why the command was cut short or never
// tried; exit holds then too, and is not 0.
func Run(conn *net.UnixConn, spec Spec) (exit int, err error) {
	defer conn.Close()
	if len(spec.Args) == 0 {
		return 1, errors.New("no command to run")
	}
	signals := make(chan os.Signal, 32)
	notify(signals, relayed)
	defer signal.Stop(signals)
	raw, err := conn.SyscallConn()
	if err != nil {
		return 1, err
	}
	var s *stages
	if cerr := raw.Control(func(fd uintptr) { s, err = startStages(setup{Mounts: spec.Mounts}, int(fd)) }); cerr != nil || err != nil {
		return 1, errors.Join(cerr, err)
	}
	conn.Close() // the daemon must see the keeper's end as the end
	return s.supervise(launch{spec.Args, spec.Env, atStart.ignored}, signals)
}

// Probe reports what would keep [Run] from making these mounts, and the remedy.
func Probe(mounts []Mount) error {
	s, err := startStages(setup{Mounts: mounts, Probe: true})
	if err == nil {
		_, err = s.supervise(launch{}, nil)
	}
	return err
}

// stages is the caller's hold on the keeper and the parent.
type stages struct {
	pid            int // the keeper's
	keeper, parent *link
}

func startStages(order setup, daemon ...int) (*stages, error) {
	if !atStart.known {
		return nil, errors.New("the program did not call Init first")
	}
	keeper, keeperEnd, err := newLink()
	if err != nil {
		return nil, err
	}
	defer unix.Close(keeperEnd)
	parent, parentEnd, err := newLink()
	if err != nil {
		keeper.close()
		return nil, err
	}
	defer unix.Close(parentEnd)

	order.UserNamespace = !mayMount()
	pid, err := startStage(keeperName, namespaces(order.UserNamespace), append([]int{keeperEnd, parentEnd}, daemon...))
	if err != nil {
		keeper.close()
		parent.close()
		return nil, explain(makeNamespace, err, observe(order.UserNamespace))
	}
	keeper.send(order)
	return &stages{pid, keeper, parent}, nil
}

func mayMount() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	// Only root keeps its capabilities across an exec as a matter of course.
	return err == nil && os.Geteuid() == 0 && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

func namespaces(user bool) *syscall.SysProcAttr {
	if !user {
		return &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	}
	uid, gid := os.Geteuid(), os.Getegid()
	return &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWNS | unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN},
	}
}

func (s *stages) supervise(command launch, signals <-chan os.Signal) (int, error) {
	reports := make(chan report)
	go func() {
		defer close(reports)
		for {
			var r report
			if s.keeper.receive(&r) != nil {
				return
			}
			reports <- r
		}
	}()
	var (
		last     report
		launched bool
		early    []os.Signal // came before there was a command to get them
	)
	for {
		select {
		case sig := <-signals:
			switch {
			case launched:
				s.parent.send(sig)
			case slices.Contains(fatal, sig.(syscall.Signal)):
				_ = unix.Kill(s.pid, unix.SIGKILL) // it is not reaped yet, so this cannot fail
				last = report{Last: true, Exit: 128 + int(sig.(syscall.Signal))}
			case !slices.Contains(early, sig):
				early = append(early, sig)
			}
		case r, open := <-reports:
			switch {
			case !open:
				return s.finish(last)
			case last.Last:
			case r.Last:
				last = r
			default:
				launched = true
				s.parent.send(command)
				for _, sig := range early {
					s.parent.send(sig)
				}
			}
		}
	}
}

// finish follows the keeper's end. If that was violent the parent is still there,
// and takes the end of its link as the order to end everything.
func (s *stages) finish(last report) (int, error) {
	defer s.keeper.close()
	defer s.parent.close()
	var status unix.WaitStatus
	for {
		if _, err := unix.Wait4(s.pid, &status, 0, nil); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	if s.parent.conn.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, s.parent.conn) // any outcome means that it has gone
	}
	if !last.Last {
		last = stageLost(keeperName, status)
	}
	if last.Err != "" {
		return max(last.Exit, 1), errors.New(last.Err)
	}
	return last.Exit, nil
}

// stageLost reports a stage that did not end by itself.
func stageLost(name string, status unix.WaitStatus) report {
	r := report{Last: true, Exit: max(exitStatus(status), 1)}
	switch {
	case !status.Signaled():
		r.Err = fmt.Sprintf("%s failed with status %d", name, status.ExitStatus())
	case !slices.Contains(fatal, status.Signal()): // those reach a stage only as it starts: Ctrl-C, say
		r.Err = fmt.Sprintf("%s was ended by %s, and the command with it", name, unix.SignalName(status.Signal()))
	}
	return r
}

func exitStatus(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
