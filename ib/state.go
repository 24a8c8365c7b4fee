package ib

import (
	"fmt"
	"strings"
)

// A NodeType is the kind of a node, as NodeInfo encodes it.
type NodeType uint8

// The kinds of node.
const (
	Adapter NodeType = 1 + iota // a channel adapter
	Switch
	Router
)

var nodeTypes = names[NodeType]{"node type", []string{Adapter: "adapter", Switch: "switch", Router: "router"}}

func (t NodeType) String() string { return nodeTypes.format(t) }

// MarshalText implements [encoding.TextMarshaler].
func (t NodeType) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (t *NodeType) UnmarshalText(b []byte) error { return nodeTypes.parse(t, string(b)) }

// A PortState is the logical state of a port, as PortInfo encodes it.
//
//	Down --link trains--> Init --manager--> Armed --manager--> Active
//
// Every state falls to Down when the link is lost. Only subnet management
// packets pass in Init.
type PortState uint8

// The logical states. In a Set, zero leaves the state as it is.
const (
	PortDown PortState = 1 + iota
	PortInit
	PortArmed
	PortActive
)

var portStates = names[PortState]{"port state", []string{PortDown: "Down", PortInit: "Init", PortArmed: "Armed", PortActive: "Active"}}

func (s PortState) String() string { return portStates.format(s) }

// MarshalText implements [encoding.TextMarshaler].
func (s PortState) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *PortState) UnmarshalText(b []byte) error { return portStates.parse(s, string(b)) }

// A PhysState is the physical state of a port, as PortInfo encodes it.
type PhysState uint8

// The physical states. In a Set, zero leaves the state as it is.
const (
	PhysSleep PhysState = 1 + iota
	PhysPolling
	PhysDisabled
	PhysTraining
	PhysLinkUp
	PhysErrorRecovery
	PhysTest
)

var physStates = names[PhysState]{"physical state", []string{
	PhysSleep: "Sleep", PhysPolling: "Polling", PhysDisabled: "Disabled", PhysTraining: "PortConfigurationTraining",
	PhysLinkUp: "LinkUp", PhysErrorRecovery: "LinkErrorRecovery", PhysTest: "PhyTest",
}}

func (s PhysState) String() string { return physStates.format(s) }

// MarshalText implements [encoding.TextMarshaler].
func (s PhysState) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *PhysState) UnmarshalText(b []byte) error { return physStates.parse(s, string(b)) }

// names spells the values of an enumeration, indexed by value.
type names[T ~uint8] struct {
	what string
	list []string
}

func (n names[T]) format(v T) string {
	if int(v) < len(n.list) && n.list[v] != "" {
		return n.list[v]
	}
	return fmt.Sprintf("%s %d", n.what, uint8(v))
}

// parse ignores case, and leaves v alone on failure.
func (n names[T]) parse(v *T, s string) error {
	var known []string
	for i, name := range n.list {
		if name == "" {
			continue
		}
		if strings.EqualFold(name, s) {
			*v = T(i)
			return nil
		}
		known = append(known, name)
	}
	return fmt.Errorf("unknown %s %q: want one of %s", n.what, s, strings.Join(known, ", "))
}
