package verbs

import (
	"errors"
	"fmt"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/internal/host/verbs/transport"
	"github.com/ibex-fabric/ibex/internal/host/verbs/wc"
)

// QPAttr is the attributes of a queue pair. [transport.Params] explains those of RC's timing.
type QPAttr struct {
	State, CurState State
	// EnSQDAsyncNotify asks for SQDrained. SQDraining, which only Query sets, says that it is still to come.
	EnSQDAsyncNotify, SQDraining bool
	// Access says which RDMA and atomic operations the peer may ask for.
	Access    Access
	PKeyIndex uint16
	Port      uint8
	QKey      ib.QKey

	AH           AHAttr
	PathMTU      ib.MTU
	DestQPN      ib.QPN
	RQPSN, SQPSN uint32

	Timeout, RetryCnt, RNRRetry, MinRNRTimer uint8
	MaxRdAtomic, MaxDestRdAtomic             uint8
	// PathMigState can only be 0, IBV_MIG_MIGRATED: there is no automatic path migration.
	PathMigState uint8
}

// Modify changes the attributes in the mask: all of them, or none. PSNs and queue pair numbers
// keep their low 24 bits, and counts of retries stop at 7. After a change to Reset or
// Error has returned, none of the queue pair's buffers is touched.
func (q *QP) Modify(attr QPAttr, mask Mask) error {
	w := fabric.NewWork()
	err := q.call(func() error {
		next, err := q.nextAttrLocked(&attr, mask)
		if err == nil {
			q.enterLocked(&next)
			q.advanceLocked(w)
		}
		return err
	})
	w.Run()
	if mask&MaskState != 0 && (attr.State == Reset || attr.State == Error) {
		if q.object.Cause() != nil {
			<-q.object.Closed() // until then, a packet that is inside the gate can still submit a job
		}
		q.context.engine.barrier()
	}
	return err
}

// nextAttrLocked returns what the attributes would be.
func (q *QP) nextAttrLocked(attr *QPAttr, mask Mask) (QPAttr, error) {
	next := q.attr
	next.EnSQDAsyncNotify = next.EnSQDAsyncNotify && q.attr.State == SQD
	next.set(attr, mask)
	if err := checkTransition(q.init.Type, q.attr.State, next.State, mask); err != nil {
		return next, err
	}
	const lastTimer = 31
	d := q.context.device
	switch {
	case mask&MaskCurState != 0 && attr.CurState != q.attr.State:
		return next, fmt.Errorf("%w: the queue pair is in %v, not %v", ErrInvalid, q.attr.State, attr.CurState)
	case next.State == SQD && q.sendQueue.draining && mask&^MaskState != 0:
		return next, fmt.Errorf("%w: the send queue has not drained yet", ErrInvalid)
	case mask&MaskAltPath != 0 || next.PathMigState != 0:
		return next, fmt.Errorf("%w: there is no automatic path migration", errors.ErrUnsupported)
	case next.PKeyIndex >= fabric.PKeysPerPort:
		return next, fmt.Errorf("%w: P_Key index %d is past the port's table", ErrInvalid, next.PKeyIndex)
	case mask&MaskPathMTU != 0 && next.PathMTU.Bytes() == 0:
		return next, fmt.Errorf("%w: %d is not the code of an MTU", ErrInvalid, uint8(next.PathMTU))
	case next.Timeout > lastTimer || next.MinRNRTimer > lastTimer:
		return next, fmt.Errorf("%w: timeout and min_rnr_timer are at most %d", ErrInvalid, lastTimer)
	case next.MaxRdAtomic > MaxQPRdAtomic || next.MaxDestRdAtomic > MaxQPRdAtomic:
		return next, fmt.Errorf("%w: max_rd_atomic and max_dest_rd_atomic are at most %d", ErrInvalid, MaxQPRdAtomic)
	case mask&MaskPort != 0 && q.init.Type <= GSI && next.Port != q.init.Port:
		return next, fmt.Errorf("%w: QP%d belongs to port %d", ErrInvalid, q.number, q.init.Port)
	case mask&MaskPort != 0 && d.checkPort(next.Port) != nil:
		return next, d.checkPort(next.Port)
	case mask&MaskAV != 0:
		err := d.checkAHAttr(&next.AH)
		return next, err
	}
	return next, nil
}

func (a *QPAttr) set(from *QPAttr, mask Mask) {
	const maxRetries = 7
	setIf(mask&MaskState, &a.State, from.State)
	setIf(mask&MaskEnSQDAsyncNotify, &a.EnSQDAsyncNotify, from.EnSQDAsyncNotify)
	setIf(mask&MaskAccessFlags, &a.Access, from.Access)
	setIf(mask&MaskPKeyIndex, &a.PKeyIndex, from.PKeyIndex)
	setIf(mask&MaskPort, &a.Port, from.Port)
	setIf(mask&MaskQKey, &a.QKey, from.QKey)
	setIf(mask&MaskAV, &a.AH, from.AH)
	setIf(mask&MaskPathMTU, &a.PathMTU, from.PathMTU)
	setIf(mask&MaskDestQPN, &a.DestQPN, from.DestQPN&ib.MulticastQPN)
	setIf(mask&MaskRQPSN, &a.RQPSN, from.RQPSN&transport.PSNMask)
	setIf(mask&MaskSQPSN, &a.SQPSN, from.SQPSN&transport.PSNMask)
	setIf(mask&MaskTimeout, &a.Timeout, from.Timeout)
	setIf(mask&MaskRetryCnt, &a.RetryCnt, min(from.RetryCnt, maxRetries))
	setIf(mask&MaskRNRRetry, &a.RNRRetry, min(from.RNRRetry, maxRetries))
	setIf(mask&MaskMinRNRTimer, &a.MinRNRTimer, from.MinRNRTimer)
	setIf(mask&MaskMaxQPRdAtomic, &a.MaxRdAtomic, from.MaxRdAtomic)
	setIf(mask&MaskMaxDestRdAtomic, &a.MaxDestRdAtomic, from.MaxDestRdAtomic)
	setIf(mask&MaskPathMigState, &a.PathMigState, from.PathMigState)
}

func setIf[T any](bit Mask, field *T, value T) {
	if bit != 0 {
		*field = value
	}
}

var errMovedToError = errors.New("its program moved it to the Error state")

// enterLocked takes on attributes that have been checked.
func (q *QP) enterLocked(next *QPAttr) {
	from := q.attr.State
	if next.State == Reset || next.State == Error {
		q.endCheckedWorkLocked()
	}
	switch next.State {
	case Reset:
		q.resetLocked()
		return
	case Error:
		if q.Err() == nil {
			q.blamed = nil
		}
		q.failLocked(wc.WRFlushErr.Errorf("%w", errMovedToError))
		return
	}
	q.attr = *next
	q.failure.Store(nil)
	q.blamed = nil
	q.params = transport.Params{
		MTU: next.PathMTU.Bytes(), Timeout: next.Timeout, RetryCount: next.RetryCnt, RNRRetry: next.RNRRetry, MinRNRTimer: next.MinRNRTimer,
		MaxRdAtomic: next.MaxRdAtomic, MaxDestRdAtomic: next.MaxDestRdAtomic,
		EarlyRetry: q.init.EarlyRetry, CoalesceACKs: q.init.CoalesceACKs,
	}
	switch {
	case from == Init && next.State == RTR:
		q.startTransportLocked()
	case from == RTR:
		q.transport.SetSendPSN(next.SQPSN)
	case from != next.State:
		q.sendQueue.draining = next.State == SQD
	}
}

// Query returns the attributes, with the PSNs that the queues will use next.
func (q *QP) Query() (attr QPAttr, err error) {
	err = q.call(func() error {
		q.notePSNsLocked()
		attr = q.attr
		attr.CurState = attr.State
		attr.SQDraining = q.sendQueue.draining
		return nil
	})
	return attr, err
}

func (q *QP) notePSNsLocked() {
	if q.transport != nil {
		q.attr.SQPSN, q.attr.RQPSN = q.transport.PSNs()
	}
}

// Activate takes a queue pair from Reset to RTS, with those of the attributes that each step requires.
func (q *QP) Activate(attr QPAttr) error {
	for state := Init; state <= RTS; state++ {
		attr.State = state
		if err := q.Modify(attr, MaskState|transitions[[2]State{state - 1, state}].required.of(q.init.Type)); err != nil {
			return err
		}
	}
	return nil
}
