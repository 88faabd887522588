package bench

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/hmetcd/hmetcd/internal/compat/config"
)

const meterTimeout = 5 * time.Second

// meter reads the servers' CPU time and heap size from their /metrics.
type meter struct {
	endpoints config.URLs
	client    *http.Client
}

type reading struct {
	cpuSeconds float64
	heapBytes  int64
}

func newMeter(to Target) meter {
	return meter{to.Endpoints, &http.Client{Timeout: meterTimeout, Transport: &http.Transport{TLSClientConfig: to.TLS, DisableKeepAlives: true}}}
}

// read returns the sum of the servers' CPU time, and their largest heap. It reports false unless
// every endpoint has answered.
func (m meter) read(ctx context.Context) (total reading, ok bool) {
	for _, endpoint := range m.endpoints {
		one, ok := m.scrape(ctx, endpoint.JoinPath("metrics").String())
		if !ok {
			return reading{}, false
		}
		total = reading{total.cpuSeconds + one.cpuSeconds, max(total.heapBytes, one.heapBytes)}
	}
	return total, true
}

func (m meter) scrape(ctx context.Context, url string) (reading, bool) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return reading{}, false
	}
	response, err := m.client.Do(request)
	if err != nil {
		return reading{}, false
	}
	defer func() { _ = response.Body.Close() }()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	cpu := families["process_cpu_seconds_total"].GetMetric()
	heap := families["go_memstats_heap_inuse_bytes"].GetMetric()
	if err != nil || len(cpu) == 0 || len(heap) == 0 {
		return reading{}, false
	}
	return reading{cpu[0].GetCounter().GetValue(), int64(heap[0].GetGauge().GetValue())}, true
}
