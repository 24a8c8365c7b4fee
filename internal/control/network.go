package control

import (
	"context"
	"net/http"
	"net/url"

	"github.com/ibex-fabric/ibex/internal/host/ipoib"
)

func (s *Server) networkRoutes(r api) {
	r.handle("GET /v1/addr", func(r *http.Request) (any, error) { return s.cluster.Addresses(r.Context(), r.URL.Query().Get("name")) })
}

// Addresses returns the IP addresses of a host or an adapter, the best first.
func (c Client) Addresses(ctx context.Context, name string) ([]ipoib.Name, error) {
	return call[[]ipoib.Name](ctx, c, "GET addr", url.Values{"name": {name}}, nil)
}
