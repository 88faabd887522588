package bench

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/hmetcd/hmetcd/internal/compat/config"
)

func TestAReadingNeedsEveryEndpoint(t *testing.T) {
	serve := func(page string) *url.URL {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/metrics" {
				_, _ = io.WriteString(w, page)
			}
		}))
		t.Cleanup(server.Close)
		return &url.URL{Scheme: "http", Host: server.Listener.Addr().String()}
	}
	const cpu, heap = "# TYPE process_cpu_seconds_total counter\nprocess_cpu_seconds_total ", "# TYPE go_memstats_heap_inuse_bytes gauge\ngo_memstats_heap_inuse_bytes "
	first := serve(cpu + "1.5\n" + heap + "300\n")
	for page, want := range map[string]reading{
		cpu + "2\n" + heap + "100\n": {cpuSeconds: 3.5, heapBytes: 300},
		cpu + "2\n":                  {},
		"<html>":                     {},
	} {
		got, ok := newMeter(Target{Endpoints: config.URLs{first, serve(page)}}).read(t.Context())
		if got != want || ok != (want != reading{}) {
			t.Errorf("with the second page %q: got %+v and %v, want %+v", page, got, ok, want)
		}
	}
}
