package cluster_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ibex-fabric/ibex/discover"
	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/ipoib"
	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/internal/sm/partition"
	"github.com/ibex-fabric/ibex/mad"
)

var onlyNode1 = cluster.Config{Boot: 1}

func (w *world) wantStarted(hosts string) {
	w.Helper()
	if got := w.started(); got != hosts {
		w.Fatalf("%q have started, want %q", got, hosts)
	}
}

func (w *world) resolve(ip netip.Addr) error {
	_, err := w.host("node1").Network().Resolve(w.Context(), ip)
	return err
}

func TestAskingForAnAddressStartsItsHost(t *testing.T) {
	storage := sm.Config{Partitions: must(partition.Parse("test",
		strings.NewReader("Default=0x7fff, ipoib: ALL=full;\nStorage=0x1, ipoib: ALL=full;\nBare=0x2: ALL=full;"), partition.Options{}))}
	var interfaces []ipoib.Status
	inBubble(t, "", cluster.Config{Manager: storage}, func(w *world) { interfaces = w.host("node7").Network().Interfaces() })
	if len(interfaces) != 4 {
		t.Fatalf("node7 has %+v", interfaces)
	}
	for _, s := range interfaces {
		for _, prefix := range s.Addresses {
			ip := prefix.Addr()
			if ip.IsLinkLocalUnicast() {
				ip = ip.WithZone(s.Name)
			}
			t.Run(s.Name+" "+ip.String(), func(t *testing.T) {
				inBubble(t, "", cluster.Config{Boot: 1, Manager: storage}, func(w *world) {
					began := time.Now()
					w.ok(w.resolve(ip))
					if took := time.Since(began); took > 20*time.Millisecond {
						w.Errorf("it took %v, so a first try was lost", took)
					}
					w.wantStarted("node1 node7")
				})
			})
		}
	}
}

// The stack in the process needs real time.
func TestTheFirstPacketsForAHostArrive(t *testing.T) {
	w := start(t, "", onlyNode1)
	n := w.host("node1").Network()
	var dials sync.WaitGroup
	for _, dial := range [][2]string{{"tcp4", "node2:1"}, {"tcp4", "node2:2"}, {"tcp6", "node3:1"}, {"tcp", "node4-ib1:1"}} {
		dials.Go(func() {
			if _, err := n.Dial(w.Context(), dial[0], dial[1]); !errors.Is(err, syscall.ECONNREFUSED) {
				w.Errorf("%s: got %v, want the host's own refusal", dial, err)
			}
		})
	}
	if _, err := w.host("node1").Streams().Dial(w.Context(), "node5:1"); !errors.Is(err, syscall.ECONNREFUSED) {
		w.Errorf("a stream: got %v, want the host's own refusal", err)
	}
	dials.Wait()
	w.wantStarted("node1 node2 node3 node4 node5")
}

func (w *world) lidOf(port string) ib.LID {
	at := must(w.Names().Port(port))
	return w.Fabric().Node(at.Node).ViewPort(at.Port).Info.LID
}

// recordsIn counts the packets of a pcap file that have some bytes in them.
func recordsIn(pcap, part []byte) (count int) {
	for rest := pcap[24:]; len(rest) > 0; {
		end := 16 + binary.LittleEndian.Uint32(rest[8:])
		if bytes.Contains(rest[:end], part) {
			count++
		}
		rest = rest[end:]
	}
	return count
}

// capture returns what crosses a node while f runs.
func (w *world) capture(name string, f func()) []byte {
	var file bytes.Buffer
	running := must(w.Capture(name, &file, 0))
	f()
	time.Sleep(time.Minute)
	running.Stop()
	must(running.Wait())
	return file.Bytes()
}

func TestACaptureShowsOneRequestForAHostThatStarts(t *testing.T) {
	inBubble(t, "", onlyNode1, func(w *world) {
		pcap := w.capture("node7/mlx5_0", func() {
			w.wantStarted("node1")
			w.ok(w.resolve(w.address("node7")))
		})
		const arp = "\x00\x20\x08\x00\x14\x04\x00"
		if requests, replies := recordsIn(pcap, []byte(arp+"\x01")), recordsIn(pcap, []byte(arp+"\x02")); requests != 1 || replies != 1 {
			w.Errorf("%d requests and %d replies", requests, replies)
		}
	})
}

func TestAConnectionRequestStartsItsHost(t *testing.T) {
	const attrREQ, attrREJ = 0x10, 0x12
	requestStartsItsHost(t, attrREQ, attrREJ)
}

func TestASIDRRequestStartsItsHost(t *testing.T) {
	const attrSIDRREQ, attrSIDRREP = 0x17, 0x18
	requestStartsItsHost(t, attrSIDRREQ, attrSIDRREP)
}

// requestStartsItsHost sends a request once, and wants the refusal of the host's connection manager.
func requestStartsItsHost(t *testing.T, request, refusal mad.AttrID) {
	const attrDREQ = 0x15
	inBubble(t, "", cluster.Config{Boot: 1, NoIPoIB: true}, func(w *world) {
		port := must(w.host("node1").OpenPort("", 0, "test"))
		defer port.Close()
		agent := must(port.Register(mad.Agent{Class: mad.ClassCM, Version: 2, Methods: []mad.Method{mad.MethodSend}}))
		send := func(attr mad.AttrID, text string) {
			m := mad.Message{Agent: agent, Data: make(mad.Datagram, mad.Size)}
			m.Peer = mad.Address{LID: w.lidOf("node7/mlx5_0"), QP: ib.QP1, QKey: ib.GeneralQKey}
			copy(m.Data, []byte{1, byte(mad.ClassCM), 2, byte(mad.MethodSend)})
			binary.BigEndian.PutUint16(m.Data[16:], uint16(attr))
			copy(m.Data[200:], text)
			w.ok(port.Send(&m))
		}
		send(attrDREQ, "")
		time.Sleep(time.Second)
		if started := w.Status().StartedHosts; started != 1 {
			w.Fatalf("a request to disconnect has started %d hosts", started-1)
		}
		pcap := w.capture("node7", func() {
			send(request, "the only try")
			var answer mad.Message
			w.ok(port.Receive(w.Context(), &answer))
			if answer.Data.AttrID() != refusal {
				w.Errorf("the answer is %x", answer.Data)
			}
		})
		if seen := recordsIn(pcap, []byte("the only try")); seen != 1 || w.Status().StartedHosts != 2 {
			w.Errorf("the request was seen %d times: %+v", seen, w.Status())
		}
	})
}

func TestOtherTrafficStartsNoHost(t *testing.T) {
	inBubble(t, "", onlyNode1, func(w *world) {
		port := must(w.host("node1").OpenPort("", 0, "test"))
		must(discover.Walk(w.Context(), port, discover.Options{}))
		w.ok(port.Close())
		client := mad.NewClient(must(w.host("node1").OpenPort("", 0, "test")))
		defer client.Close()
		lid := w.lidOf("node7/mlx5_0")
		w.ok(client.GetCounters(w.Context(), lid, 1, new(mad.PortCounters)))
		if err := client.Get(w.Context(), mad.Route{LID: lid}, 0, new(mad.SMInfo)); !errors.As(err, new(mad.Status)) {
			w.Errorf("SMInfo: got %v, want the firmware's refusal", err)
		}
		edge := w.edge("node1", "ib0")
		for _, to := range []string{"10.0.255.255", "255.255.255.255", "224.0.0.1", "10.0.1.7", "10.9.0.7", "192.0.0.7"} {
			edge.out <- echoPacket(edge.Addresses[0].Addr().AsSlice(), netip.MustParseAddr(to).AsSlice(), echoRequest, nil)
		}
		time.Sleep(time.Minute)
		w.wantStarted("node1")
	})
}

func TestAHostThatWasTakenDownIsNotStartedAgain(t *testing.T) {
	for _, action := range []host.Action{host.Shutdown, host.Sleep} {
		inBubble(t, "", onlyNode1, func(w *world) {
			w.then(w.Inject(w.Context(), fault.Power{Name: "node7", Action: action}))
			power, began := w.host("node7").Power(), time.Now()
			if err := w.resolve(w.address("node7")); !errors.Is(err, ipoib.ErrUnreachable) || time.Since(began) != 1500*time.Millisecond {
				w.Errorf("after %v: %v after %v", action, err, time.Since(began))
			}
			if now := w.host("node7").Power(); now != power || now == host.On {
				w.Errorf("after %v it is %v, and was %v", action, now, power)
			}
		})
	}
}

func TestAHostThatIsCutOffStaysUnreachable(t *testing.T) {
	inBubble(t, "", onlyNode1, func(w *world) {
		leaf, _, _ := strings.Cut(w.Names().PortName(w.Fabric().Node(must(w.Names().Node("node7/mlx5_0"))).ViewPort(1).Peer), ":")
		for _, p := range must(w.HostStatus(leaf)).Nodes[0].Ports {
			if strings.HasPrefix(p.Peer, "spine") {
				w.ok(w.SetLink(p.Name, false))
			}
		}
		w.then()
		if err := w.resolve(w.address("node7")); !errors.Is(err, ipoib.ErrUnreachable) {
			w.Errorf("got %v", err)
		}
		// Its port is Active and the SA does not answer it, but no manager reaches it.
		w.then()
		w.then(w.Mend(w.Context(), ""))
		w.ok(w.resolve(w.address("node7")))
	})
}

func TestWaitFailsWhileTheSADoesNotAnswer(t *testing.T) {
	inBubble(t, "", cluster.Config{NoManager: true}, func(w *world) {
		port := &mutePort{Port: must(w.host("spine1").OpenPort("", 0, "test"))}
		manager := must(sm.Start(port, sm.Config{}))
		defer manager.Close()
		w.then(manager.WaitIdle(w.Context()))
		port.mute.Store(true)
		w.ok(w.reboot("node3"))
		if err := w.waitFor(time.Minute); !strings.Contains(fmt.Sprint(err), "node3: ib") || !strings.Contains(err.Error(), "from the SA") {
			w.Errorf("got %v: %+v", err, w.host("node3").Network().Interfaces())
		}
		if s := w.Status(); s.Settled {
			w.Errorf("%+v", s)
		}
		port.mute.Store(false)
		w.ok(w.waitFor(20 * time.Second))
		w.mustPing("node3", "node8")
	})
}

// A mutePort loses the SA's answers on request.
type mutePort struct {
	mad.Port
	mute atomic.Bool
}

func (p *mutePort) Send(m *mad.Message) error {
	if p.mute.Load() && m.Data.Class() == mad.ClassSA {
		return nil
	}
	return p.Port.Send(m)
}
