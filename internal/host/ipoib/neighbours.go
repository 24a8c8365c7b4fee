package ipoib

import (
	"net/netip"

	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
	"github.com/ibex-fabric/ibex/mad"
)

// All but announce are called with the table's lock, while it is up.

// learn takes in what a neighbour says of itself, if it is known or has asked for us.
func (i *iface) learn(w *fabric.Work, ip netip.Addr, hardware HardwareAddress, from ib.LID, asked bool) {
	t := &i.table
	d := t.destinations[ip]
	if d == nil && !asked || !isUnicast(ip) || i.owns(ip) || hardware.QP <= ib.QP1 || hardware.QP == ib.MulticastQPN {
		return
	}
	if d = t.entry(ip); d == nil {
		return
	}
	if d.hardware.GID != hardware.GID || d.lid != from {
		d.to = mad.Address{}
	}
	d.hardware, d.lid, d.heard, d.to.QP = hardware, from, true, hardware.QP
	if p := t.paths[hardware.GID]; p != nil && p.heardFrom == from {
		i.reach(w, ip, d, p)
	} else {
		i.startErrand(ip, d, w.Now())
	}
}

func isUnicast(ip netip.Addr) bool { return ip.IsGlobalUnicast() || ip.IsLinkLocalUnicast() }

func (i *iface) reach(w *fabric.Work, ip netip.Addr, d *destination, p *path) {
	d.path = p
	to := mad.Address{LID: p.DLID, SL: p.SL, PathBits: uint8(p.SLID - i.table.own.lid), QP: d.hardware.QP, QKey: i.table.broadcast.QKey}
	i.resolved(w, ip, d, to, reachableTime)
}

func (i *iface) hearARP(w *fabric.Work, a *arp, from ib.LID) {
	asked := a.operation == arpRequest && i.owns(a.targetIP)
	i.learn(w, a.senderIP, a.sender, from, asked)
	if asked && i.table.destinations[a.senderIP] != nil {
		reply := arp{arpReply, i.table.own.hardware, a.sender, a.targetIP, a.senderIP}
		i.sendTo(w, a.senderIP, reply.frame())
	}
}

func (i *iface) hearDiscovery(w *fabric.Work, d *discovery, from ib.LID) {
	switch {
	case d.kind == header.ICMPv6NeighborAdvert:
		i.learn(w, d.target, d.hardware, from, false)
	case i.owns(d.target):
		if i.learn(w, d.from, d.hardware, from, true); i.table.destinations[d.from] != nil && isUnicast(d.from) {
			reply := discovery{header.ICMPv6NeighborAdvert, flagSolicited | flagOverride, d.target, d.from, d.target, i.table.own.hardware}
			i.sendTo(w, d.from, reply.frame())
		}
	}
}

// solicit asks a neighbour for its address: a known one directly, and at the
// last try everyone. A host joins its solicited-node group only once it has an
// IP stack running, so one that is not there is no reason to give up.
func (i *iface) solicit(w *fabric.Work, ip netip.Addr, d *destination, group *mad.Address) {
	t := &i.table
	source, _ := i.addressFor(ip)
	to, toIP := &t.broadcast, ip
	switch {
	case d.to.LID != 0 && d.tries < maxTries:
		to = &d.to
	case ip.Is6():
		if toIP = solicitedNode(ip); group != nil {
			to = group
		}
	}
	if ip.Is4() {
		i.transmit(w, to, (&arp{operation: arpRequest, sender: t.own.hardware, senderIP: source, targetIP: ip}).frame())
	} else {
		i.transmit(w, to, (&discovery{header.ICMPv6NeighborSolicit, 0, source, toIP, ip, t.own.hardware}).frame())
	}
}

// announce tells neighbours if the interface is no longer where they may have it.
// The first time it has none, and a thousand hosts that boot together stay quiet.
func (i *iface) announce() {
	w := fabric.NewWork()
	defer w.Run()
	t := &i.table
	t.mu.Lock()
	defer t.mu.Unlock()
	here := endpoint{hardware: t.own.hardware, lid: t.own.lid}
	if before, known := i.port.network.known.Swap(i.name, here); !known || before == here {
		return
	}
	for _, prefix := range *i.prefixes.Load() {
		if ip := prefix.Addr(); ip.Is4() {
			i.transmit(w, &t.broadcast, (&arp{operation: arpRequest, sender: here.hardware, senderIP: ip, targetIP: ip}).frame())
		} else {
			i.transmit(w, &t.broadcast, (&discovery{header.ICMPv6NeighborAdvert, flagOverride, ip, allNodes, ip, here.hardware}).frame())
		}
	}
}
