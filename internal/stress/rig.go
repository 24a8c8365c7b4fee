package stress

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/ipoib"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/topology"
)

// A rig is a small cluster to stress. The host nodeN has N adapters. The host
// "peer" and the switch "spine", where the manager runs, are never touched.
type rig struct {
	opts    Options
	log     journal
	random  *rand.Rand
	cluster *cluster.Cluster
	hosts   []*subject
	peer    *peer
	program *program
	hung    bool
	// pauseEnd is nil but during a pause.
	pauseEnd atomic.Pointer[chan struct{}]

	manager *sm.Manager
	lids    sm.LIDCache

	// The state of the present cycle.
	subject    *subject
	stale      []*client // handles of adapters that have been removed
	goroutines int       // how many there are between cycles
	orders     []order   // of disable-enable, still to come
}

// A subject is a host that gets stressed.
type subject struct {
	*host.Host
	devices []string
	usage   host.Usage // between cycles
	events  *eventCheck
}

// rigTopology spreads each host's adapters over two leaves.
func rigTopology() (*topology.Topology, error) {
	var leaves [2][]string
	var text strings.Builder
	adapter := func(name string, leaf int) {
		leaves[leaf] = append(leaves[leaf], name)
		fmt.Fprintf(&text, "Hca 1 %q\n[1] \"leaf%d\"[%d]\n\n", name, leaf+1, len(leaves[leaf])+1)
	}
	for size := 1; size <= MaxAdapters; size++ {
		for i := range size {
			adapter(fmt.Sprintf("node%d mlx5_%d", size, i), (size+i)%2)
		}
	}
	adapter("peer mlx5_0", 0)
	fmt.Fprint(&text, "Switch 2 \"spine\"\n[1] \"leaf1\"[1]\n[2] \"leaf2\"[1]\n\n")
	for i, names := range leaves {
		fmt.Fprintf(&text, "Switch 8 \"leaf%d\"\n[1] \"spine\"[%d]\n", i+1, i+1)
		for j, name := range names {
			fmt.Fprintf(&text, "[%d] %q[1]\n", j+2, name)
		}
		fmt.Fprintln(&text)
	}
	return topology.Parse(strings.NewReader(text.String()), "the stress rig", topology.Options{})
}

func newRig(opts Options) (*rig, error) {
	r := &rig{opts: opts, random: rand.New(rand.NewPCG(opts.Seed, 0))}
	r.log.step("start the cluster")
	t, err := rigTopology()
	if err != nil {
		return nil, err
	}
	// The rig runs the manager itself, so that it can stop and start it.
	r.cluster, err = cluster.Start(t, cluster.Config{
		NoManager: true,
		Log:       slog.New(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelWarn})),
		Fabric:    fabric.Config{TrapRetry: opts.Timeout},
		Host:      host.Config{Grace: opts.Grace, Stuck: opts.HangTimeout / 2, CallSites: true, IPoIB: ipoib.Config{Backoff: opts.Timeout}},
	})
	return r, err
}

func (r *rig) populate() (err error) {
	if err := r.startManager("spine"); err != nil {
		return err
	}
	if err := r.settle(); err != nil {
		return err
	}
	r.peer, err = startPeer(r.cluster)
	if err != nil {
		return err
	}
	for size := 1; size <= MaxAdapters; size++ {
		h, err := r.cluster.Host(fmt.Sprintf("node%d", size))
		if err != nil {
			return err
		}
		// Its IP stack starts now, or its goroutines would later look like a leak.
		socket, err := h.Network().ListenPacket("udp", ":0")
		if err != nil {
			return err
		}
		socket.Close()
		s := &subject{Host: h, events: newEventCheck(h)}
		for _, d := range h.Devices() {
			s.devices = append(s.devices, d.Name)
		}
		r.hosts = append(r.hosts, s)
	}
	if err := r.settle(); err != nil {
		return err
	}
	for _, s := range r.hosts {
		s.usage = s.Usage()
	}
	return nil
}

func (r *rig) startProgram() (err error) {
	if r.opts.Program != nil {
		r.program, err = startProgram(r, r.hosts[r.opts.Adapters-1].Name())
	}
	return err
}

func (r *rig) close() {
	if r.program != nil {
		r.program.kill()
	}
	if r.hung {
		return
	}
	r.stopManager()
	r.cluster.Close()
	if r.peer != nil {
		r.peer.socket.Close()
		r.peer.answering.Wait()
	}
	if r.program != nil {
		r.program.cleanUp()
	}
}

func (r *rig) startManager(on string) error {
	h, err := r.cluster.Host(on)
	if err != nil {
		return err
	}
	port, err := h.OpenPort("", 0, "subnet manager")
	if err != nil {
		return err
	}
	// The highest priority leaves a program that is a manager on standby.
	r.manager, err = sm.Start(port, sm.Config{Priority: 15, LIDs: &r.lids, Timeout: 10 * r.opts.Timeout})
	return err
}

func (r *rig) stopManager() {
	if r.manager != nil {
		r.manager.Close()
		r.manager = nil
	}
}

// settle also waits for the manager, so that its SA knows the subnet as it is.
func (r *rig) settle() error {
	ctx, cancel := r.patient()
	defer cancel()
	for {
		if err := r.manager.WaitIdle(ctx); err != nil {
			return fmt.Errorf("the manager did not finish its sweep: %w", err)
		}
		sweeps := r.manager.Status().Sweeps
		if err := r.cluster.Wait(ctx); err != nil {
			return err
		}
		if status := r.manager.Status(); !status.Busy && status.Sweeps == sweeps {
			return nil
		}
	}
}

// patient returns a context for a wait that must end. It gives up before the
// watch on the whole step does, which can say less about the cause.
func (r *rig) patient() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), r.opts.HangTimeout/2)
}

// cycle runs one cycle of a scenario between two checks of health. The second
// check of one cycle cannot stand in for the first of the next: the host differs.
func (r *rig) cycle(number int, s scenario) error {
	r.subject = r.hosts[s.size(r)-1]
	r.log.begin(number, r.subject.Host)
	if err := r.checkHealth(); err != nil {
		return err
	}
	if err := s.cycle(r); err != nil {
		return err
	}
	if err := r.checkHealth(); err != nil {
		return err
	}
	return r.checkLeaks()
}

// anySize returns the number of adapters of the next host to stress.
func (r *rig) anySize() int {
	if r.opts.Adapters != 0 {
		return r.opts.Adapters
	}
	return 1 + r.random.IntN(MaxAdapters)
}

func (r *rig) coin() bool { return r.random.IntN(2) == 0 }

// do asks something of the stressed host, and lets a program see the outcome.
func (r *rig) do(request host.Request) error {
	how := ""
	if request.Parallel {
		how = ", all adapters at once"
	}
	r.log.step("%s: %v%s", r.subject.Name(), request, how)
	if err := <-r.subject.Submit(request); err != nil {
		return err
	}
	return r.pause()
}

func (r *rig) pause() error {
	if r.opts.Pause > 0 {
		end := make(chan struct{})
		r.pauseEnd.Store(&end)
		time.Sleep(r.opts.Pause)
		r.pauseEnd.Store(nil)
		close(end)
	}
	if r.program != nil {
		return r.program.check()
	}
	return nil
}
