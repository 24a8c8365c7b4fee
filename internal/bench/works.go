//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/plan"
)

// A manager is a way to run one on a simulator.
type manager struct {
	name string
	args []string
	// thorough says to go on to the other works, once the subnet is up.
	thorough bool
}

func (m manager) isOpenSM() bool { return m.args[0] == "opensm" }

// No manager sweeps by the clock, which would disturb the next measurement.
func openSM(engine string, inFlight int, thorough bool) manager {
	flags := []string{"-R", engine, "--maxsmps", fmt.Sprint(inFlight)}
	return manager{
		fmt.Sprintf("opensm -R %s --maxsmps %d", engine, inFlight),
		append([]string{"opensm", "-F", "opensm.conf", "-s", "0", "-d2", "-f", "stdout"}, flags...), thorough,
	}
}

// bestOpenSM is the fastest on perfect trees.
var bestOpenSM = openSM("ftree", 32, true)

func (b *bench) measureAll(t *tree) (results, error) {
	r := results{}
	ours := manager{"ibex sm", []string{b.ibex, "sm", "-F", "opensm.conf", "-s", "0", "-f", "stdout", "--ibsim", ""}, true}
	for range b.runs {
		m, err := b.ibexUp(t)
		if err != nil {
			return nil, err
		}
		r.add(fileToActive, "ibex up", m)
		if err := errors.Join(b.compute(r, t), b.openSMOnIbex(r, t)); err != nil {
			return nil, err
		}
		for _, m := range []manager{ours, bestOpenSM, openSM("minhop", 32, true), openSM("ftree", 4, false)} {
			if err := b.onIbsim(r, t, m); err != nil {
				return nil, fmt.Errorf("%s: %w", m.name, err)
			}
		}
	}
	return r, nil
}

// ibexUp ends when ibex has checked that every port is Active and routed.
func (b *bench) ibexUp(t *tree) (measurement, error) {
	p, err := b.start(b.dir, nil, b.ibex, "up", t.file, "--socket", "sock")
	if err != nil {
		return measurement{}, err
	}
	defer p.kill()
	m, err := p.until(ibexSettled)
	if err != nil {
		return m, err
	}
	ask := exec.Command(b.ibex, "status", "--json", "--socket", "sock")
	ask.Dir = b.dir
	var status cluster.Status
	text, err := ask.Output()
	if err = errors.Join(err, json.Unmarshal(text, &status)); err != nil || status.ActiveLinks != status.Links {
		return m, fmt.Errorf("%d of %d links are active: %w", status.ActiveLinks, status.Links, err)
	}
	m.smps = status.Managers[0].SMPs
	return m, nil
}

func (b *bench) compute(r results, t *tree) error {
	began := time.Now()
	p, err := plan.Make(b.ctx, t.Topology, plan.Options{})
	if err != nil {
		return err
	}
	r.add(computing, "ibex", measurement{took: time.Since(began)})
	return p.Report().Err()
}

// bringUp starts a manager, and measures it up to SUBNET UP.
func (s *simulator) bringUp(m manager) (*process, measurement, error) {
	args := slices.Clone(m.args)
	if !m.isOpenSM() {
		args[len(args)-1] = s.name
	}
	if err := s.configure(""); err != nil {
		return nil, measurement{}, err
	}
	p, err := s.run(args...)
	if err != nil {
		return nil, measurement{}, err
	}
	up, err := p.until(subnetUp)
	if err == nil {
		up.smps, err = s.smps()
	}
	if err != nil {
		p.kill()
	}
	return p, up, err
}

func (s *simulator) configure(text string) error {
	return os.WriteFile(filepath.Join(s.dir, "opensm.conf"), []byte(text), 0o600)
}

// withLoading adds the simulator's share to a manager's start.
func (s *simulator) withLoading(up measurement) measurement {
	return measurement{s.loaded.took + up.took, s.peakMemory() + up.memory, up.smps}
}

func (b *bench) openSMOnIbex(r results, t *tree) error {
	s, err := b.simulate(t, true)
	if err != nil {
		return err
	}
	defer s.kill()
	p, up, err := s.bringUp(bestOpenSM)
	if err != nil {
		return err
	}
	p.kill()
	r.add(openSMOn, "on ibex", measurement{took: up.took, smps: up.smps})
	return nil
}

func (b *bench) onIbsim(r results, t *tree, m manager) error {
	s, err := b.simulate(t, false)
	if err != nil {
		return err
	}
	defer s.kill()
	p, up, err := s.bringUp(m)
	if err != nil {
		return err
	}
	defer p.kill()
	r.add(startToUp, m.name, up)
	if m.isOpenSM() {
		r.add(fileToActive, m.name+" on ibsim", s.withLoading(up))
	}
	if m.name == bestOpenSM.name {
		r.add(openSMOn, "on ibsim", measurement{took: up.took, smps: up.smps})
	}
	if !m.thorough {
		return nil
	}
	if err := s.askPaths(r, m.name); err != nil {
		return err
	}
	if m.isOpenSM() {
		// The cut comes last, as ftree refuses a tree that is not perfect.
		return errors.Join(s.recompute(r, m, p), s.cut(r, m, p))
	}
	if err := errors.Join(s.discover(r), s.cut(r, m, p)); err != nil {
		return err
	}
	p.stop(syscall.SIGTERM)
	return s.askIdleResponder(r)
}

// recompute times OpenSM's engine in a second sweep, in which it has no block to
// send. Only a verbose log tells when that step begins, so it is on for that sweep alone.
func (s *simulator) recompute(r results, m manager, p *process) error {
	sweep := func(logFlags string) error {
		p.forget()
		return errors.Join(s.configure("log_flags "+logFlags+"\n"), p.cmd.Process.Signal(syscall.SIGHUP))
	}
	if err := sweep("0x07"); err != nil {
		return err
	}
	began, err := p.await(routingBegins)
	if err != nil {
		return err
	}
	ended, err := p.await(routingEnds)
	if err != nil {
		return err
	}
	r.add(computing, m.name, measurement{took: ended.Sub(began)})
	if _, err := p.await(subnetUp); err != nil {
		return err
	}
	time.Sleep(100 * time.Millisecond) // a verbose log says it twice
	if err := sweep("0x03"); err != nil {
		return err
	}
	_, err = p.await(subnetUp)
	return err
}

// cut takes away the first cable up from the last host's leaf.
func (s *simulator) cut(r results, m manager, p *process) error {
	leaf := s.tree.hosts[len(s.tree.hosts)-1].Adapters[0].Node.Ports[1].Peer
	port := 1
	for leaf.Ports[port].Peer.Type != ib.Switch {
		port++
	}
	before, err := s.smps()
	if err != nil {
		return err
	}
	p.forget()
	began := time.Now()
	if _, err := fmt.Fprintf(s.input, "Unlink %q[%d]\n", leaf.ID, port); err != nil {
		return err
	}
	ended, err := p.await(subnetUp)
	if err != nil {
		return err
	}
	time.Sleep(500 * time.Millisecond) // SMPs that follow the announcement count too
	after, err := s.smps()
	r.add(cableCut, m.name, measurement{took: ended.Sub(began), smps: after - before})
	return err
}

func (s *simulator) discover(r results) error {
	for _, c := range []manager{
		{name: "ibex discover", args: []string{s.bench.ibex, "discover", "--ibsim", s.name}},
		{name: "ibnetdiscover", args: []string{"ibnetdiscover"}},
		{name: "ibnetdiscover -o 32", args: []string{"ibnetdiscover", "-o", "32"}},
	} {
		p, err := s.run(c.args...)
		if err != nil {
			return err
		}
		if p.stop(0); !p.cmd.ProcessState.Success() {
			return fmt.Errorf("%s failed: %s", c.name, p.last)
		}
		r.add(discovery, c.name, measurement{took: time.Since(p.started)})
	}
	return nil
}
