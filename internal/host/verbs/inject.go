package verbs

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
	"github.com/ibex-fabric/ibex/mad"
)

// The causes of the failures that are made on purpose.
var (
	errFirmware = fmt.Errorf("%w: its firmware failed (ibex hca fail)", mad.ErrRemoved)
	errFailedQP = errors.New("the queue pair was put in error (ibex verbs fail)")
)

// Halt stops the firmware, so that no peer hears of the Remove that must follow.
func (d *Device) Halt() {
	d.announceFatal(errFirmware)
	d.node.MarkFailed()
	d.powerOff()
}

// UserQueuePairs returns the queue pairs of programs and streams, and not those of the host's own services.
func (d *Device) UserQueuePairs() []*QP {
	d.table.mu.RLock()
	defer d.table.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(d.table.qps)), func(q *QP) bool {
		return q.context.engine == nil && q.number < firstConnected
	})
}

// Fail puts the queue pair in the Error state with the event QPFatal, as an error inside
// the adapter does. It reports false in the Reset state, from which there is no such step.
func (q *QP) Fail() (failed bool) {
	w := fabric.NewWork()
	defer w.Run()
	q.react(w, func() {
		failed = q.attr.State != Reset
		if failed && q.attr.State != Error {
			q.emitLocked(QPFatal, errFailedQP)
			q.failLocked(wc.WRFlushErr.Errorf("%w", errFailedQP))
		}
	})
	return failed
}

// HoldSendQueue calls f while nothing else uses the client's [SendQueue]. It first takes the requests whose doorbell was skipped.
func (q *QP) HoldSendQueue(f func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.released {
		q.sendQueue.pullRung()
	}
	f()
}
