package mad

import (
	"context"
	"errors"
	"time"

	"github.com/ibex-fabric/ibex/ib"
)

// A Port sends and receives datagrams on one port of an adapter or a switch,
// as an open umad file does on Linux. Timeouts, retries and RMPP happen beneath
// it.
//
// Any goroutine may call any method at any time, Close included. A Port copies
// what it is given and what it hands out: the caller always owns a [Message]
// and its bytes. Once the device has been removed every call but Close fails
// with [ErrRemoved], even after the device is back.
type Port interface {
	// Identify returns the port's identity and present state.
	Identify() (Identity, error)

	// Register adds an agent, for sending and to receive the requests it lists.
	Register(Agent) (AgentID, error)

	// Unregister removes an agent and cancels its requests, of which no more is heard.
	Unregister(AgentID) error

	// ClaimSM marks the port as a subnet manager's, until ReleaseSM or Close.
	// It fails with [ErrSMClaimed] while the role is held.
	ClaimSM() error

	// ReleaseSM gives the role back, if this Port holds it.
	ReleaseSM() error

	// Send sends a datagram or an RMPP message, and does not wait for a reply.
	// A request with a Timeout completes exactly once, in Receive, with its
	// response or with [ErrTimeout]. The top 32 bits of a request's transaction
	// id are the Port's: match responses by the low 32.
	Send(*Message) error

	// Receive waits for the next message, and stores it in m, reusing the
	// capacity of m.Data. A message that is already waiting is returned even if
	// ctx is done.
	Receive(ctx context.Context, m *Message) error

	// Close wakes blocked calls, waits for running ones and cancels all
	// requests. Later calls fail with [ErrClosed]; Close may be repeated.
	Close() error
}

// The errors of a [Port], for use with [errors.Is]. What a port lacks is
// [errors.ErrUnsupported].
var (
	ErrClosed        = errors.New("port is closed")
	ErrRemoved       = errors.New("adapter was removed")
	ErrTimeout       = errors.New("no response")
	ErrInvalid       = errors.New("invalid argument")
	ErrUnknownAgent  = errors.New("no such agent")
	ErrTooManyAgents = errors.New("too many agents")
	ErrMethodInUse   = errors.New("another agent has that method")
	ErrSMClaimed     = errors.New("another subnet manager holds the port")
	ErrBacklog       = errors.New("too many requests in flight or unread")
)

// Identity says which port a [Port] is, and how it stands.
type Identity struct {
	Device   string // such as "mlx5_0"
	Port     uint8  // 0 on a switch
	NodeType ib.NodeType
	NodeGUID ib.GUID
	PortGUID ib.GUID
	State    ib.PortState
	LID      ib.LID
	LMC      uint8
	SMLID    ib.LID
	SMSL     uint8
	Features Features
}

// Features are what a kind of port may lack.
type Features uint32

// The features.
const (
	// FeatureQP0 is subnet management, which RoCE ports lack.
	FeatureQP0 Features = 1 << iota
	// FeatureRMPP is messages longer than one datagram, which ibsim lacks.
	FeatureRMPP
)

// MaxAgents is how many agents one [Port] can have.
const MaxAgents = 32

// An AgentID names an agent within its [Port]. The lowest free one is given out.
type AgentID uint32

// An Agent sends in one management class, and gets the responses to its requests.
type Agent struct {
	// Class 0 makes an agent that only sends, in any class of its queue pair.
	Class Class
	// Version is the class version of the requests that it receives.
	Version uint8
	// Methods are the requests that it receives: none for a client.
	Methods []Method
	// OUI is the vendor, for a class that has one.
	OUI uint32
	// RMPP has the port split and join long messages. Without it, the packets
	// of a transfer pass as they are.
	RMPP bool
	// QP0 puts an agent of class 0 on QP0. Any other class decides by itself.
	QP0 bool
}

// A Message is a datagram, or a whole RMPP message, with its envelope.
type Message struct {
	Agent AgentID
	// Peer is where the message goes, or came from: a response goes to the
	// Peer of its request.
	Peer Address
	// Timeout is how long each try of a request waits for its response. With
	// none, no response is expected or delivered.
	Timeout time.Duration
	// Retries is how many tries may follow the first.
	Retries int
	// Err is [ErrTimeout] in a received message that stands for a request that
	// failed. Data then holds only that request's common header.
	Err  error
	Data Datagram
}

// An Address is the other end of a datagram.
type Address struct {
	LID ib.LID
	QP  ib.QPN
	// QKey is zero in a received message, which QP1 takes for [ib.GeneralQKey].
	QKey ib.QKey
	SL   uint8
	// PathBits choose among the local port's LIDs, when it has several.
	PathBits uint8
	// PKeyIndex is the partition, as an index in the local port's table.
	PKeyIndex uint16

	// Global says that the packet has a global route header, made of the rest.
	Global       bool
	GID          ib.GID // the peer's
	GIDIndex     uint8  // which of the local port's
	HopLimit     uint8
	TrafficClass uint8
	FlowLabel    uint32
}
