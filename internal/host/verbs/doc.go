// Package verbs is an adapter as its clients drive it: contexts, protection domains, memory
// regions and windows, address handles, completion queues, shared receive queues, and RC, UC
// and UD queue pairs. GSI, IPoIB, streams and outside programs are all its clients. Its
// constants have the values of verbs.h, and where Soft-RoCE and hardware differ it follows hardware.
//
// # Ownership
//
// A [Device] owns its contexts, and a [Context] all that was made in it. References between
// those objects are counted, and destroying one that is in use fails with [ErrBusy]. All of it is
// the host's memory and so outlives a sleep: only the device's pointer to the hardware changes.
//
// # Queues
//
// The layer pulls work requests from a queue, and pushes completions to one. A client that
// gives it none gets queues in this process, and uses PostSend, PostRecv and Poll. A program's
// are its shared rings: see [SendQueue], [ReceiveQueue], [CompletionQueue] and [QP.Doorbell].
//
// # Memory
//
// Bytes of this process are copied inline, by whichever goroutine carries the packet. A
// [Memory] may block, so it is never touched under a lock or inside a gate. What is bound for
// it is staged, and copied by the context's engine. Acknowledgements and completions follow
// the copy. A removal waits for no copy, but whatever gives a buffer back does, even after one.
//
// # Records and checks
//
// Each error of a program's becomes a record of package why, with its cause from where it happened.
// A context that has a [Checker] also delays its completions, and watches the memory of its posted work.
//
// # Locks
//
// They are taken in this order: a queue pair's inline handler, a client's own lock, the queue pair,
// the device's atomic unit, one of a CQ, an SRQ, a context, a region, an engine or a flusher,
// a turn, the device's table, the fabric's, and the device's listeners.
package verbs
