package cm_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/host/cm"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/mad"
)

// The fates of a message.
func lost(func())          {}
func doubled(send func())  { send(); send() }
func delayed(send func())  { time.AfterFunc(try+try/4, send) }
func repeated(send func()) { send(); delayed(send) }
func carried(send func())  { send() }

// wholeLife makes a connection and ends it, and checks that each event came once.
func (p *pair) wholeLife() {
	accepted := p.b.serve(1)
	active, passive := p.a.dial(p.b, 7), <-accepted
	<-passive.established
	time.Sleep(4 * try)
	active.Close()
	p.is(<-active.ended, cm.ErrClosed)
	p.is(<-passive.ended, cm.ErrDisconnected)
	time.Sleep(time.Minute)
	if n := len(accepted) + len(active.established) + len(active.ended) + len(passive.established) + len(passive.ended); n > 0 {
		p.Errorf("there were %d events too many", n)
	}
}

func TestEachMessageLostOrRepeated(t *testing.T) {
	for _, c := range []struct {
		message string
		fate    func(func())
		want    string
	}{
		{"REQ", lost, "REQ REQ REP RTU DREQ DREP"},
		{"RTU", lost, "REQ REP RTU REP RTU DREQ DREP"},
		{"DREQ", lost, "REQ REP RTU DREQ DREQ DREP"},
		{"DREP", lost, "REQ REP RTU DREQ DREP DREQ DREP"},
		{"REQ", repeated, "REQ REP RTU DREQ DREP"},
		{"REP", repeated, "REQ REP RTU RTU DREQ DREP"},
		{"RTU", repeated, "REQ REP RTU DREQ DREP"},
		{"DREQ", repeated, "REQ REP RTU DREQ DREP DREP"},
		{"DREP", repeated, "REQ REP RTU DREQ DREP"},
		// In these both sides act at one instant, so the order is open.
		{"REP", lost, ""}, {"REQ", doubled, ""}, {"REP", doubled, ""}, {"RTU", doubled, ""}, {"DREQ", doubled, ""}, {"DREP", doubled, ""},
	} {
		t.Run(c.message, func(t *testing.T) {
			inPair(t, func(p *pair) {
				fate := c.fate
				p.setFate(func(name string, send func()) {
					if name == c.message {
						fate(send)
						fate = carried
					} else {
						send()
					}
				})
				if p.wholeLife(); c.want != "" {
					p.saw(c.want)
				}
			})
		})
	}
}

// With fewer faults than tries, nothing may show.
func TestAnyFewFaults(t *testing.T) {
	fates := []func(func()){carried, lost, doubled, delayed, repeated}
	scripts := rapid.SliceOfN(rapid.IntRange(0, len(fates)-1), 6, 14)
	for seed := range 60 {
		script := scripts.Example(seed)
		t.Run(fmt.Sprint(script), func(t *testing.T) {
			inPair(t, func(p *pair) {
				p.setFate(func(_ string, send func()) {
					fates[script[0]](send)
					script = append(script[1:], 0)
				})
				p.wholeLife()
			})
		})
	}
}

func TestALostREJIsSaidAgain(t *testing.T) {
	inPair(t, func(p *pair) {
		_, requests := p.b.listen()
		p.lose("REJ")
		result := p.a.askAside(p.Context(), p.b, 7)
		(<-requests).Close()
		p.setFate(nil)
		p.isRejection(<-result, cm.ReasonConsumer)
		if p.saw("REQ REJ REQ REJ"); len(requests) > 0 {
			p.Error("the listener was asked twice")
		}
	})
}

func TestDataStandsForTheRTU(t *testing.T) {
	inPair(t, func(p *pair) {
		p.lose("RTU")
		accepted := p.b.serve(1)
		active, passive := p.a.dial(p.b, 7), <-accepted
		p.saw("REQ REP RTU")
		passive.NotifyCommEst()
		passive.NotifyCommEst()
		time.Sleep(time.Minute)
		if p.saw(""); len(passive.established) != 1 || len(passive.ended) != 0 {
			p.Errorf("established %d times and ended %d", len(passive.established), len(passive.ended))
		}
		active.Close()

		p.a.dial(p.b, 8).Close()
		passive = <-accepted
		if p.is(<-passive.ended, cm.ErrDisconnected); len(passive.established) != 1 {
			p.Error("a DREQ did not stand for the RTU")
		}
	})
}

func TestTriesRunOut(t *testing.T) {
	inPair(t, func(p *pair) {
		accepted := p.b.serve(1)
		p.lose("REQ")
		began := time.Now()
		_, err := p.a.ask(p.Context(), p.b, 7)
		if p.is(err, mad.ErrTimeout); time.Since(began) != 16*try || p.a.Stats().Resent != 15 {
			p.Errorf("gave up after %v, with %+v", time.Since(began), p.a.Stats())
		}
		p.saw(strings.Repeat("REQ ", 16) + "REJ")

		p.lose("RTU")
		active := p.a.dial(p.b, 7)
		p.is(<-(<-accepted).ended, mad.ErrTimeout)
		p.isRejection(<-active.ended, cm.ReasonTimeout)
		p.saw("REQ " + strings.Repeat("REP RTU ", 16) + "REJ")

		p.lose("DREP")
		active = p.a.dial(p.b, 8)
		p.saw("REQ REP RTU")
		active.Close()
		time.Sleep(time.Minute)
		p.saw("DREQ DREP" + strings.Repeat(" DREQ DREP", 15))
	})
}

func TestDREQsCross(t *testing.T) {
	inPair(t, func(p *pair) {
		active, passive := p.connected()
		p.setFate(func(_ string, send func()) { time.AfterFunc(time.Millisecond, send) })
		active.Close()
		passive.Close()
		time.Sleep(time.Minute)
		p.saw("DREQ DREQ DREP DREP")
		p.is(<-active.ended, cm.ErrClosed)
		if p.is(<-passive.ended, cm.ErrClosed); len(active.ended)+len(passive.ended) > 0 {
			p.Error("an end was told twice")
		}
	})
}

func TestAStaleConnectionGivesWay(t *testing.T) {
	t.Run("to a request", func(t *testing.T) {
		inPair(t, func(p *pair) {
			_, old := p.connected()
			p.a = p.restart(p.a)
			p.setFate(func(_ string, send func()) { repeated(send) })
			active := p.a.dial(p.b, 7)
			p.is(<-old.ended, cm.ErrStale)
			time.Sleep(time.Minute)
			if got := p.b.Stats(); got.Stale != 1 || got.Connections != 1 || len(active.ended) > 0 {
				p.Errorf("after late copies of all messages: %+v", got)
			}
			active.Close()
		})
	})
	t.Run("to a reply", func(t *testing.T) {
		inPair(t, func(p *pair) {
			old, _ := p.connected()
			p.b = p.restart(p.b)
			accepted := p.b.serve(1)
			active := p.a.dial(p.b, 8)
			p.is(<-old.ended, cm.ErrStale)
			p.isRejection(<-(<-accepted).ended, 10)
			<-(<-accepted).established
			active.Close()
		})
	})
}

func TestRemovalEndsEverything(t *testing.T) {
	for _, action := range []host.Action{host.Disable, host.Unplug} {
		t.Run(string(action), func(t *testing.T) {
			inPair(t, func(p *pair) {
				active, passive := p.connected()
				_, requests := p.a.listen()
				incoming := p.b.askAside(p.Context(), p.a, 8)
				p.lose("REQ")
				outgoing := p.a.askAside(p.Context(), p.b, 9)

				began := time.Now()
				p.ok(p.cluster.Inject(p.Context(), fault.Adapter{Name: "node1/mlx5_0", Action: action}))
				if len(active.ended) != 1 || time.Since(began) > 0 {
					p.Fatalf("removal took %v, and told of %d ends", time.Since(began), len(active.ended))
				}
				p.is(<-active.ended, mad.ErrRemoved)
				p.is(<-outgoing, mad.ErrRemoved)
				p.is((<-requests).Accept(cm.ConnParams{QP: 10}), mad.ErrRemoved)
				if action == host.Disable {
					p.is(<-passive.ended, cm.ErrDisconnected)
				}
				if err := <-incoming; err == nil {
					p.Error("a removed adapter accepted")
				}
				passive.Close()

				p.ok(p.cluster.Inject(p.Context(), fault.Adapter{Name: "node1/mlx5_0", Action: map[host.Action]host.Action{host.Disable: host.Enable, host.Unplug: host.Plug}[action]}))
				_, err := p.a.ask(p.Context(), p.b, 11)
				p.is(err, mad.ErrRemoved)
				_, err = p.a.Listen(service, nil)
				p.is(err, mad.ErrRemoved)
			})
		})
	}
}

func TestCloseRacesWithConnections(t *testing.T) {
	inPair(t, func(p *pair) {
		accepted := p.b.serve(100)
		var wg sync.WaitGroup
		ends := make([]*end, 100)
		for i := range ends {
			wg.Go(func() {
				if i == len(ends)/2 {
					p.a.Close()
				}
				if e, err := p.a.ask(p.Context(), p.b, ib.QPN(2+i)); err == nil {
					ends[i], _ = e, e.SendRTU()
				}
			})
		}
		wg.Wait()
		synctest.Wait()
		for range len(accepted) {
			ends = append(ends, <-accepted)
		}
		if slices.ContainsFunc(ends, func(e *end) bool { return e != nil && len(e.ended) != 1 }) {
			p.Error("a connection did not end exactly once")
		}
	})
}

func TestASleepIsSurvived(t *testing.T) {
	inPair(t, func(p *pair) {
		active, passive := p.connected()
		p.b.do(host.Sleep)
		time.Sleep(time.Hour)
		during := p.a.askAside(p.Context(), p.b, 8)
		time.Sleep(time.Second)
		p.b.do(host.Wake)
		if p.ok(<-during); len(active.ended)+len(passive.ended) > 0 {
			p.Fatal("the sleep ended a connection")
		}

		p.a.do(host.Sleep)
		active.Close()
		time.Sleep(time.Second)
		p.a.do(host.Wake)
		p.is(<-passive.ended, cm.ErrDisconnected)
		p.a.Close()
	})
}

func TestTenThousandConnectionsCostNoGoroutineOrTimer(t *testing.T) {
	const n = 10_000
	inPair(t, func(p *pair) {
		accepted := p.b.serve(n)
		p.a.listen() // which starts its one goroutine
		synctest.Wait()
		before := runtime.NumGoroutine()
		for i := range n {
			p.ok(smtest.Must(p.a.ask(p.Context(), p.b, ib.QPN(2+i)))(p).SendRTU())
		}
		synctest.Wait()
		for _, s := range []*side{p.a, p.b} {
			if timers, _ := s.Held(); timers > 0 || s.Stats() != (cm.Stats{Connections: n}) || runtime.NumGoroutine() > before {
				p.Errorf("%s has %d timers and %+v, and goroutines went from %d to %d", s.name, timers, s.Stats(), before, runtime.NumGoroutine())
			}
		}
		p.a.Close()
		for range n {
			p.is(<-(<-accepted).ended, cm.ErrDisconnected)
		}
	})
}
