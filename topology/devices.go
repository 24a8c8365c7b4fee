package topology

import "github.com/ibex-fabric/ibex/ib"

const (
	mellanox          = 0x0002c9
	aggregationDevice = 0xcf09
)

// devices has the ids of Mellanox's chips of each generation.
var devices = [...]struct{ ofSwitch, ofAdapter uint16 }{
	ib.SDR:   {0xb924, 0x5a44}, // InfiniScale III, InfiniHost
	ib.DDR:   {0xb924, 0x634a}, // InfiniScale III, ConnectX
	ib.QDR:   {0xbd36, 0x673c}, // InfiniScale IV, ConnectX-2
	ib.FDR10: {0xc738, 0x1003}, // SwitchX, ConnectX-3
	ib.FDR:   {0xc738, 0x1003},
	ib.EDR:   {0xcf08, 0x1017}, // Switch-IB 2, ConnectX-5
	ib.HDR:   {0xd2f0, 0x101b}, // Quantum, ConnectX-6
	ib.NDR:   {0xd2f2, 0x1021}, // Quantum-2, ConnectX-7
	ib.XDR:   {0xd2f4, 0x1023}, // Quantum-3, ConnectX-8
}

// deviceFor returns the id of a chip that suits the cables of n.
func deviceFor(n *Node) uint16 {
	if n.IsAggregation() {
		return aggregationDevice
	}
	speed, newest := ib.SDR, ib.XDR
	for _, p := range n.Ports {
		speed = max(speed, p.Link.Speed)
		if p.Link.Speed == ib.FDR10 {
			// Tools ask only chips up to this generation about FDR10, and show QDR for others.
			newest = ib.HDR
		}
	}
	chips := devices[min(speed, newest)]
	if n.Type == ib.Switch {
		return chips.ofSwitch
	}
	return chips.ofAdapter
}
