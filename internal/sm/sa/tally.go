package sa

import (
	"log/slog"
	"time"
)

const (
	tallyPeriod = 10 * time.Second
	tallyBurst  = 50
)

// A tally counts what clients can cause at will, and logs only so much of it in
// a period that a flood does not fill the log.
type tally struct {
	total  uint64
	since  time.Time
	logged int
}

func (t *tally) warn(log *slog.Logger, message string, args ...any) {
	t.total++
	if now := time.Now(); now.Sub(t.since) >= tallyPeriod {
		t.since, t.logged = now, 0
	}
	if t.logged < tallyBurst {
		t.logged++
		log.Warn(message, append(args, "count", t.total)...)
	}
}
