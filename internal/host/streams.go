package host

import "github.com/ibex-fabric/ibex/internal/host/stream"

// Streams returns the host's sockets over reliable connections, which cost nothing until this is called.
func (h *Host) Streams() *stream.Provider {
	if h.streams.Load() == nil {
		h.streams.CompareAndSwap(nil, stream.NewProvider(h))
	}
	return h.streams.Load()
}

// EndPorts implements [stream.Host].
func (h *Host) EndPorts() (ports []stream.Port) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.slots {
		for _, p := range s.ports {
			ports = append(ports, stream.Port{Device: s.name, Number: p.number})
		}
	}
	return ports
}

// ifStreams does something to the provider, if there is one.
func (h *Host) ifStreams(do func(*stream.Provider)) {
	if p := h.streams.Load(); p != nil {
		do(p)
	}
}
