package life

import "context"

// NoWait is a context that has ended. A call that waits for a message, an event
// or a completion takes it to mean: give what is there already, or fail at once.
var NoWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()
