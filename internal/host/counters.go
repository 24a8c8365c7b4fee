package host

import (
	"time"

	"github.com/ibex-fabric/ibex/internal/fabric"
)

// Counter reads one counter of a port that an adapter of the host has.
func (h *Host) Counter(device string, port uint8, c fabric.Counter) (uint64, error) {
	s, err := h.slot(device)
	if err != nil {
		return 0, err
	}
	var all fabric.Counters
	s.node.ReadCounters(port, time.Now(), &all)
	return all[c], nil
}
