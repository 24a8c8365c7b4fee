package sm

import (
	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/sm/sa"
	"github.com/ibex-fabric/ibex/internal/sm/subnet"
)

// Subnet returns what the last sweep found and loaded. It is nil before the first,
// and while another manager is master.
func (m *Manager) Subnet() *subnet.Subnet { return m.admin.Subnet() }

// Requests counts what the SA has been asked.
func (m *Manager) Requests() map[sa.Kind]uint64 { return m.admin.Counts.Read() }

// GUID returns that of the manager's port.
func (m *Manager) GUID() ib.GUID { return m.guid }
