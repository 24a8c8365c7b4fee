//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// A process is a program whose output is watched.
type process struct {
	cmd    *exec.Cmd
	output *os.File
	lines  *bufio.Scanner
}

// start runs a program in dir, with a standard input that stays open and empty.
func (b *bench) start(dir string, env []string, args ...string) (*process, error) {
	path, err := exec.LookPath(args[0])
	if err != nil {
		path = filepath.Join("/usr/sbin", args[0])
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer w.Close()
	cmd := exec.CommandContext(b.ctx, path, args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, append(os.Environ(), env...), w, w
	if _, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return &process{cmd, r, bufio.NewScanner(r)}, nil
}

// await reads up to a line that has text.
func (p *process) await(text string) error {
	last := ""
	for p.lines.Scan() {
		if last = p.lines.Text(); strings.Contains(last, text) {
			return nil
		}
	}
	return fmt.Errorf("%s ended without %q; its last line was %q", p.cmd.Path, text, last)
}

// end kills the process, and adds its peak of memory to m.
func (p *process) end(m *measurement) {
	_ = p.cmd.Process.Kill() // it may have ended
	_ = p.cmd.Wait()
	p.output.Close()
	m.memory += int64(p.cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) << 10 //nolint:unconvert // it is narrower on some processors
}

// ibexUp ends when ibex itself has checked that every port is Active and routed.
func (b *bench) ibexUp() (m measurement, err error) {
	began := time.Now()
	p, err := b.start(b.dir, nil, b.ibex, "up", b.file, "--socket", "sock")
	if err != nil {
		return m, err
	}
	defer p.end(&m)
	err = p.await("  settled")
	return measurement{took: time.Since(began)}, err
}

func (b *bench) openSMOnIbsim(flags []string) (m measurement, err error) {
	shims, _ := filepath.Glob("/usr/lib/*/umad2sim/libumad2sim.so")
	if len(shims) == 0 {
		return m, errors.New("install opensm, ibsim-utils and libumad2sim0")
	}
	dir, err := os.MkdirTemp(b.dir, "run-") // with no cache of LIDs from an earlier run
	if err != nil {
		return m, err
	}
	env := []string{"IBSIM_SOCKNAME=" + filepath.Base(dir), "OSM_TMP_DIR=" + dir, "OSM_CACHE_DIR=" + dir}

	began := time.Now()
	ibsim, err := b.start(dir, env, "ibsim", "-s", "-N", "50000", "-S", "4000", "-P", "280000", b.file)
	if err != nil {
		return m, err
	}
	defer ibsim.end(&m)
	if err := ibsim.await("ready"); err != nil {
		return m, err
	}
	opensm, err := b.start(dir, append(env, "LD_PRELOAD="+shims[0]), append([]string{"opensm", "-F", os.DevNull, "-d2", "-f", "stdout"}, flags...)...)
	if err != nil {
		return m, err
	}
	defer opensm.end(&m)
	err = opensm.await("SUBNET UP")
	return measurement{took: time.Since(began)}, err
}
