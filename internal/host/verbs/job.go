package verbs

import (
	"errors"
	"time"

	"github.com/ibex-fabric/ibex/internal/fabric"
)

// A job is one use of a context's Memory by a queue pair. Each task but a marker embeds one.
type job struct {
	task task
	// inbound says that it serves the receiver, not the send queue.
	inbound bool
	// segments is the memory that it touches. Their keys are good when it is submitted.
	segments []segment
	room     [1]segment
	// staged has the bytes that it stores, if it does.
	staged *chunk

	qp     *QP
	epoch  uint32
	flight *fabric.Flight // of the requester, who waits for it
	held   int
	began  time.Time
}

// A task is what a job does.
type task interface {
	// copy runs with no lock.
	copy(Memory) error
	// done runs under the queue pair's lock, unless that has been reset or destroyed meanwhile.
	done(w *fabric.Work, err error)
	// free comes last, and may give the task and its job to another use.
	free()
}

// A marker is a task that copies nothing, and only keeps its place in the order.
type marker func()

func (marker) copy(Memory) error { return nil }

func (m marker) done(*fabric.Work, error) { m() }

func (marker) free() {}

// afterJobsLocked has m run when the jobs that the context has now are done.
func (q *QP) afterJobsLocked(w *fabric.Work, inbound bool, m marker) {
	_ = q.submitLocked(w, &job{task: m, inbound: inbound}) // it has no key to fail
}

// cover makes the job's segments those of n bytes from an offset of a buffer.
func (j *job) cover(b *buffer, offset, n int) {
	j.segments = j.room[:0]
	for part := range b.parts(offset, n) {
		j.segments = append(j.segments, part)
	}
}

var errNotDone = errors.New("the queue pair had stopped")

// submitLocked queues a job, unless one of its keys has been revoked.
func (q *QP) submitLocked(w *fabric.Work, j *job) error {
	j.qp = q
	j.epoch = q.epoch
	j.flight = w.Flight()
	if err := q.context.engine.submit(j, turnOf(w)); err != nil {
		j.staged.Release()
		return err
	}
	*j.count()++
	return nil
}

func (j *job) isFetch() bool {
	_, is := j.task.(*fetch)
	return is
}

func (j *job) count() *int {
	if j.inbound {
		return &j.qp.receiver.jobs
	}
	return &j.qp.sendQueue.jobs
}

func (j *job) size() int {
	size := 0
	for _, s := range j.segments {
		size += s.length
	}
	return size
}

// perform is outside every gate, so that no teardown waits for it.
func (j *job) perform(memory Memory) error {
	q := j.qp
	q.mu.Lock()
	stopped := q.released || q.epoch != j.epoch || j.inbound && !j.isFetch() && q.receiver.storeErr != nil
	q.mu.Unlock()
	switch {
	case stopped:
		return errNotDone
	case q.context.check != nil:
		return q.context.check.perform(j)
	}
	return j.task.copy(memory)
}

// finish goes on with whatever waited for the job. After a removal, that is the flush.
func (j *job) finish(w *fabric.Work, err error) (news bool) {
	q := j.qp
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.epoch != j.epoch {
		return false
	}
	q.news = false
	*j.count()--
	j.task.done(w, err)
	if j.inbound {
		q.receiver.respond(w)
	}
	q.advanceLocked(w)
	return q.news
}
