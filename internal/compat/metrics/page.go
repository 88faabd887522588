package metrics

import "github.com/prometheus/client_golang/prometheus"

// page takes the samples of one scrape.
type page chan<- prometheus.Metric

// series writes samples that have the same labels.
type series struct {
	page   page
	labels prometheus.Labels
}

// with takes labels' names and values in turn.
func (p page) with(pairs ...string) series {
	labels := prometheus.Labels{}
	for i := 0; i < len(pairs); i += 2 {
		labels[pairs[i]] = pairs[i+1]
	}
	return series{p, labels}
}

func (s series) gauge(name, help string, value float64) {
	s.page <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, s.labels), prometheus.GaugeValue, value)
}

func (s series) counter(name, help string, value uint64) {
	s.page <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, s.labels), prometheus.CounterValue, float64(value))
}
