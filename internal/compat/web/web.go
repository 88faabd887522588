// Package web is what a member answers over HTTP: its version, health probes, profiles and the JSON
// gateway. It binds no address, and serves the metrics and any other pages through handlers that it
// is given.
//
// The gateway makes each request as a gRPC call to the member's own server, so the same checks and
// access rules apply to it. It has three things that other gRPC clients lack: it takes large
// responses through package relay, reserves memory from the server's budget, and can say that its
// client showed a certificate. The probes and the guard ask the member directly, through Member.
package web

import (
	"encoding/json"
	"log/slog"
	"net/http"

	"go.etcd.io/etcd/api/v3/version"
	"google.golang.org/grpc"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/compat"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/compat/relay"
)

// Site holds what the HTTP handlers are made from.
type Site struct {
	Config *config.Config
	Log    *slog.Logger
	Member Member
	// API is the gateway's connection to the member's gRPC server. It carries no identity of its
	// own, only each HTTP client's token.
	API grpc.ClientConnInterface
	// Relay and Budget must be those of the server behind API.
	Relay   *relay.Calls
	Budget  *admission.Budget
	Metrics Metrics
	// Extra gives further handlers for the client URLs, by the path prefix that each serves. The
	// status page is one.
	Extra map[string]http.Handler
}

// Metrics serves /metrics, and counts the probes.
type Metrics interface {
	http.Handler
	// HealthAsked is told of each answer to /health.
	HealthAsked(healthy bool)
	// Checked is told of each check that /livez or /readyz ran.
	Checked(probe, probeCheck string, passed bool)
}

// monitoring returns the paths that both the metrics URLs and the client URLs serve.
func (s *Site) monitoring() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("/metrics", s.Metrics)
	s.handleProbes(mux)
	return mux
}

func (s *Site) clients() http.Handler {
	mux := s.monitoring()
	mux.Handle("/version", getOnly(serveVersion))
	mux.Handle("/debug/vars", getOnly(s.serveVariables))
	for prefix, handler := range s.Extra {
		mux.Handle(prefix, handler)
	}
	if s.Config.EnablePprof {
		s.handleProfiles(mux)
	}
	if s.Config.EnableGateway {
		mux.Handle(gatewayPrefix, s.newGateway())
	}
	return s.guard(mux)
}

func serveVersion(w http.ResponseWriter, _ *http.Request) {
	body, _ := json.Marshal(version.Versions{Server: compat.EtcdVersion, Cluster: compat.StorageVersion, Storage: compat.StorageVersion})
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body)
}

// getOnly refuses every method but GET. Like etcd, and unlike a GET pattern of ServeMux, it refuses
// HEAD too.
func getOnly(serve http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			w.Header().Set("Allow", http.MethodGet)
			http.Error(w, http.StatusText(http.StatusMethodNotAllowed), http.StatusMethodNotAllowed)
			return
		}
		serve(w, r)
	})
}
