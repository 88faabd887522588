// Package metrics serves /metrics: etcd's names for what HMETCD has too, and
// its own for the rest. What it cannot measure it leaves out. Counting a call
// costs a few atomic additions, and all else is read when somebody asks.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/hmetcd/hmetcd/internal/etcdserver"
)

// Metrics is one member's, and an http.Handler that shows them.
type Metrics struct {
	http.Handler
	calls *calls

	healthy, unhealthy prometheus.Counter
	lastChecks         *prometheus.GaugeVec
	checks             *prometheus.CounterVec
}

// New starts nothing. extensive adds a histogram of each gRPC method's latency.
func New(member *etcdserver.Member, extensive bool) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), memberCollector{member})
	add := promauto.With(registry)
	return &Metrics{
		Handler: promhttp.InstrumentMetricHandler(registry, promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})),
		calls:   newCalls(add, extensive),

		healthy:   add.NewCounter(prometheus.CounterOpts{Name: "etcd_server_health_success", Help: "Requests for /health that found the member healthy."}),
		unhealthy: add.NewCounter(prometheus.CounterOpts{Name: "etcd_server_health_failures", Help: "Requests for /health that found it unhealthy."}),
		lastChecks: add.NewGaugeVec(prometheus.GaugeOpts{Name: "etcd_server_healthcheck", Help: "1 if a check of /livez or /readyz passed when it last ran."},
			[]string{"type", "name"}),
		checks: add.NewCounterVec(prometheus.CounterOpts{Name: "etcd_server_healthchecks_total", Help: "Runs of each check of /livez and /readyz."},
			[]string{"type", "name", "status"}),
	}
}

// HealthAsked counts an answer to /health.
func (m *Metrics) HealthAsked(healthy bool) {
	if healthy {
		m.healthy.Inc()
	} else {
		m.unhealthy.Inc()
	}
}

// Checked counts one check of a probe.
func (m *Metrics) Checked(probe, check string, passed bool) {
	status := "error"
	if passed {
		status = "success"
	}
	m.lastChecks.WithLabelValues(probe, check).Set(oneIf(passed))
	m.checks.WithLabelValues(probe, check, status).Inc()
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
