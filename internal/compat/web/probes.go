package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Member is what the probes and the guard ask of the member. Only Read may wait for other nodes.
type Member interface {
	Alarms() []pb.AlarmType
	HasLeader() bool
	IsLearner() bool
	AuthEnabled() bool
	// Read reads a key without any access check. It times out as a client's request would.
	Read(ctx context.Context, serializable bool) error
}

// probeCheck is one named check of /livez or /readyz. The names are etcd's.
type probeCheck struct {
	name string
	run  func(context.Context) error
}

func (s *Site) handleProbes(mux *http.ServeMux) {
	mux.Handle("/health", getOnly(s.serveHealth))
	local := probeCheck{"serializable_read", func(ctx context.Context) error { return s.Member.Read(ctx, true) }}
	s.handleProbe(mux, "livez", local)
	s.handleProbe(mux, "readyz",
		probeCheck{"data_corruption", s.checkCorruption},
		local,
		probeCheck{"linearizable_read", func(ctx context.Context) error { return s.Member.Read(ctx, false) }},
		probeCheck{"non_learner", s.checkVoter},
	)
}

func (s *Site) checkCorruption(context.Context) error {
	if slices.Contains(s.Member.Alarms(), pb.AlarmType_CORRUPT) {
		return errors.New("alarm activated: CORRUPT")
	}
	return nil
}

func (s *Site) checkVoter(context.Context) error {
	if s.Member.IsLearner() {
		return errors.New("not supported for learner")
	}
	return nil
}

// handleProbe adds a path that runs all the checks but those that the query excludes, and a path
// beneath it for each check alone.
func (s *Site) handleProbe(mux *http.ServeMux, probe string, checks ...probeCheck) {
	mux.Handle("/"+probe, getOnly(func(w http.ResponseWriter, r *http.Request) {
		excluded := r.URL.Query()["exclude"]
		s.serveChecks(w, r, probe, slices.DeleteFunc(slices.Clone(checks), func(c probeCheck) bool { return slices.Contains(excluded, c.name) }))
	}))
	for _, c := range checks {
		mux.Handle("/"+probe+"/"+c.name, getOnly(func(w http.ResponseWriter, r *http.Request) { s.serveChecks(w, r, probe, []probeCheck{c}) }))
	}
}

func (s *Site) serveChecks(w http.ResponseWriter, r *http.Request, probe string, checks []probeCheck) {
	var report strings.Builder
	passed := true
	for _, c := range checks {
		err := c.run(r.Context())
		s.Metrics.Checked(probe, c.name, err == nil)
		if err != nil {
			passed = false
			fmt.Fprintf(&report, "[-]%s failed: %v\n", c.name, err)
		} else {
			fmt.Fprintf(&report, "[+]%s ok\n", c.name)
		}
	}
	if !passed {
		s.fail(w, r, report.String())
		return
	}
	if !r.URL.Query().Has("verbose") {
		report.Reset()
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = io.WriteString(w, report.String()+"ok\n")
}

func (s *Site) serveHealth(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	reason := s.unhealthyReason(r.Context(), query["exclude"], query.Get("serializable") == "true")
	s.Metrics.HealthAsked(reason == "")
	body, _ := json.Marshal(struct {
		Health string `json:"health"`
		Reason string `json:"reason"`
	}{strconv.FormatBool(reason == ""), reason})
	if reason != "" {
		s.fail(w, r, string(body))
		return
	}
	_, _ = w.Write(body)
}

// unhealthyReason returns the first reason why the member is not healthy, in etcd's words. It is
// empty for a healthy member.
func (s *Site) unhealthyReason(ctx context.Context, excludedAlarms []string, serializable bool) string {
	for _, alarm := range s.Member.Alarms() {
		if !slices.Contains(excludedAlarms, alarm.String()) {
			return "ALARM " + alarm.String()
		}
	}
	if !serializable && !s.Member.HasLeader() {
		return "RAFT NO LEADER"
	}
	if err := s.Member.Read(ctx, serializable); err != nil {
		return "RANGE ERROR:" + err.Error()
	}
	return ""
}

func (s *Site) fail(w http.ResponseWriter, r *http.Request, report string) {
	s.Log.Warn("a health probe failed", "path", r.URL.Path, "reason", report)
	http.Error(w, report, http.StatusServiceUnavailable)
}
