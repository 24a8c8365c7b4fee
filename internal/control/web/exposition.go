package web

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// A family is the metrics of one name. They are counters if that ends in _total.
type family struct{ name, help string }

// An exposition is a [prometheus.Gatherer] that is filled by hand. A registry would
// copy, hash and sort the labels of each series, of which there can be millions.
type exposition struct {
	process  prometheus.Gatherer
	families []*dto.MetricFamily
	index    map[*family]*dto.MetricFamily
}

// labels takes each name, in their order, and then its value, which must be UTF-8.
func labels(texts ...string) []*dto.LabelPair {
	pairs := make([]*dto.LabelPair, len(texts)/2)
	for i := range pairs {
		pairs[i] = &dto.LabelPair{Name: &texts[2*i], Value: &texts[2*i+1]}
	}
	return pairs
}

func (e *exposition) add(f *family, value float64, labels []*dto.LabelPair) {
	to := e.index[f]
	if to == nil {
		to = &dto.MetricFamily{Name: new("ibex_" + f.name), Help: &f.help, Type: dto.MetricType_GAUGE.Enum()}
		if strings.HasSuffix(f.name, "_total") {
			to.Type = dto.MetricType_COUNTER.Enum()
		}
		e.index[f], e.families = to, append(e.families, to)
	}
	metric := &dto.Metric{Label: labels}
	if to.GetType() == dto.MetricType_COUNTER {
		metric.Counter = &dto.Counter{Value: &value}
	} else {
		metric.Gauge = &dto.Gauge{Value: &value}
	}
	to.Metric = append(to.Metric, metric)
}

func (e *exposition) Gather() ([]*dto.MetricFamily, error) {
	process, err := e.process.Gather()
	return append(process, e.families...), err
}

func newExposition(process prometheus.Gatherer) exposition {
	return exposition{process: process, index: map[*family]*dto.MetricFamily{}}
}
