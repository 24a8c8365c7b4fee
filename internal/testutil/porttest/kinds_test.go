package porttest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/ibex-fabric/ibex/internal/cluster"
	"github.com/ibex-fabric/ibex/internal/cluster/fault"
	"github.com/ibex-fabric/ibex/internal/host"
	"github.com/ibex-fabric/ibex/internal/testutil/porttest"
	"github.com/ibex-fabric/ibex/internal/testutil/smtest"
	"github.com/ibex-fabric/ibex/mad"
)

const (
	fabric  = "fattree:radix=4,levels=2"
	adapter = "node1/mlx5_0"
	whole   = mad.FeatureQP0 | mad.FeatureRMPP
)

func startCluster(t *testing.T) *cluster.Cluster {
	c := smtest.Must(cluster.Start(smtest.Load(t, fabric), cluster.Config{NoIPoIB: true}))(t) // whose goroutines come and go with an adapter
	t.Cleanup(c.Close)
	smtest.Check(t, c.Wait(t.Context()))
	return c
}

func replug(c *cluster.Cluster) func() error {
	return func() error {
		ctx := context.Background()
		return errors.Join(c.Inject(ctx, fault.Adapter{Name: adapter, Action: host.Unplug}), c.Inject(ctx, fault.Adapter{Name: adapter, Action: host.Plug}), c.Wait(ctx))
	}
}

func TestEmulatedHost(t *testing.T) {
	c := startCluster(t)
	h := smtest.Must(c.Host("node1"))(t)
	porttest.Run(t, porttest.Kind{
		Open:     func() (mad.Port, error) { return h.OpenPort("", 0, t.Name()) },
		Features: whole, Remove: replug(c),
	})
}
