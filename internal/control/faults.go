package control

import (
	"context"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/fabric"
)

// A LinkChange changes what is wrong with a cable. What it leaves out stays as it is.
type LinkChange struct {
	Name  string    `json:"name"`
	Width *ib.Width `json:"width,omitempty"`
	Speed *ib.Speed `json:"speed,omitempty"`
	Loss  *float64  `json:"loss,omitempty"`
	Seed  *uint64   `json:"seed,omitempty"`
}

func (l LinkChange) apply(d *fabric.Damage) {
	setIfGiven(&d.Width, l.Width)
	setIfGiven(&d.Speed, l.Speed)
	setIfGiven(&d.Loss, l.Loss)
	setIfGiven(&d.Seed, l.Seed)
}

func setIfGiven[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

func (s *Server) faultRoutes(r api) {
	c := s.cluster
	post(r, "link/set", func(_ context.Context, l LinkChange) error { return c.DamageLink(l.Name, l.apply) })
}

// ChangeLink changes what is wrong with a cable.
func (c Client) ChangeLink(ctx context.Context, change LinkChange) error {
	return c.post(ctx, "link/set", change)
}
