package smp_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/madport/smp"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/mad"
)

func TestTimeoutsNarrowTheWindowAndResponsesWidenIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, w, spine := open(t, smp.Config{Timeout: time.Second, Retries: -1, InFlight: 16, PerSwitch: 16})
		local := spine.Parent
		// rounds sends requests that no one answers, and counts those that time out together.
		rounds := func(count int) (sizes []int) {
			start := time.Now()
			r := getPort(func(smp.Request, []byte, error) {
				round := int(time.Since(start)/time.Second) - 1
				sizes = append(sizes, make([]int, round+1-len(sizes))...)
				sizes[round]++
			})
			r.Via = 6 // has no cable
			w.QueueRange(local, r, count)
			if err := w.Run(t.Context()); err != nil {
				t.Fatal(err)
			}
			return sizes
		}
		if got := rounds(36); len(got) != 7 || got[0] != 16 || got[1] != 8 || got[2] != 4 || got[5] != 2 {
			t.Errorf("in flight, round by round: %v", got)
		}
		w.QueueRange(local, smp.Request{Op: &smp.Op{Method: mad.MethodGet, Attr: mad.AttrNodeInfo, Done: func(smp.Request, []byte, error) {}}}, 200)
		if err := w.Run(t.Context()); err != nil {
			t.Fatal(err)
		}
		if got := rounds(16); len(got) != 1 {
			t.Errorf("after responses: %v", got)
		}
	})
}

// The port repeats what a switch drops, so only the lateness of a response tells of the loss.
func TestASwitchThatDropsSMPsGetsOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rig, w, spine := open(t, smp.Config{PerSwitch: 8})
		smtest.LoseSMPs(t, rig.Cluster, "spine1", fabric.Loss{Delay: time.Millisecond})
		node := rig.Fabric().Node(smtest.Must(rig.Names().Node("spine1"))(t))
		for range 2 {
			w.QueueRange(spine, getPort(func(_ smp.Request, _ []byte, err error) { smtest.Check(t, err) }), 9)
			smtest.Check(t, w.Run(t.Context()))
			var counters fabric.Counters
			node.ReadCounters(1, time.Now(), &counters)
			if dropped := counters[fabric.VL15Dropped]; dropped != 4 {
				t.Errorf("%d SMPs were dropped, want the 4 of the first window that found no buffer", dropped)
			}
		}
	})
}

// A burstWatch notes the size of each exchange.
type burstWatch struct {
	mad.Port
	sizes []int
}

func (p *burstWatch) Exchange(smps []mad.Message) error {
	p.sizes = append(p.sizes, len(smps))
	return p.Port.(smp.Exchanger).Exchange(smps)
}

func TestOnlyASwitchThatHasJustAnsweredAtOnceGetsAWholeBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rig, _, spine := open(t, smp.Config{})
		port := &burstWatch{Port: rig.Open("leaf1").Port}
		w := smtest.Must(smp.Open(port, smp.Config{}))(t)
		op := &smp.Op{Method: mad.MethodGet, Attr: mad.AttrNodeInfo}
		op.Done = func(_ smp.Request, _ []byte, err error) { smtest.Check(t, err) }
		w.QueueRange(spine, smp.Request{Op: op}, 40)
		smtest.Check(t, w.Run(t.Context()))
		if !slices.Equal(port.sizes, []int{4, 32, 4}) {
			t.Errorf("a sound switch got bursts of %v", port.sizes)
		}
		smtest.LoseSMPs(t, rig.Cluster, "spine1", fabric.Loss{Delay: time.Millisecond})
		port.sizes = nil
		w.QueueRange(spine, smp.Request{Op: op}, 40)
		smtest.Check(t, w.Run(t.Context()))
		if slices.Max(port.sizes) > smp.DefaultPerSwitch {
			t.Errorf("a slow switch got bursts of %v", port.sizes)
		}
	})
}
