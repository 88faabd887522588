// Package web is what a member answers over HTTP: its version, health probes
// and the JSON gateway. It binds no address, and the gateway reaches the member
// only as a gRPC client does.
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

// Site is what the handlers are made from.
type Site struct {
	Config *config.Config
	Log    *slog.Logger
	Member Member
	// API is a connection to the member's gRPC server that carries no identity of its own.
	API grpc.ClientConnInterface
	// Lines and Budget are those of the server behind API.
	Relay   *relay.Calls
	Budget  *admission.Budget
	Metrics Metrics
	// Page serves all that is under ui.Prefix.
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

// getOnly refuses HEAD too, as etcd does and a pattern of ServeMux would not.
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
