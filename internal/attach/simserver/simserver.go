// Package simserver serves ibsim's protocol for a cluster, so that programs under
// libumad2sim reach it with no FUSE and no namespace. Each client is one more user
// of a host's MAD layer, beside those of every other kind.
package simserver

import (
	"log/slog"

	"github.com/ibex-fabric/ibex/ib"
)

// Config sets up a [Server].
type Config struct {
	// Name is what clients have in IBSIM_SOCKNAME.
	Name string
	// Host is where a client goes that names no node. If it is empty too, that is
	// the topology's first node, as on ibsim.
	Host string
	Log  *slog.Logger
}

// An Attached describes a client.
type Attached struct {
	Slot int
	PID  int
	Node string // its id
	GUID ib.GUID
	LID  ib.LID
	QP   ib.QPN
	SM   bool
}
