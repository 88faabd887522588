package web

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"os"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"strings"
	"time"

	"github.com/google/pprof/profile"
)

// These handlers stand in for those of expvar and net/http/pprof. Importing
// either package would add its paths to the default mux of a program that embeds
// a cluster.

const (
	profilesPrefix = "/debug/pprof/"
	// mutexSampling is how many contended locks make one sample of the mutex profile.
	mutexSampling = 5
)

// serveVariables serves /debug/vars. It leaves the command line out while auth is on, since that
// may hold secrets and anyone may ask for this path.
func (s *Site) serveVariables(w http.ResponseWriter, _ *http.Request) {
	var variables struct {
		CommandLine []string         `json:"cmdline,omitempty"`
		Memory      runtime.MemStats `json:"memstats"`
	}
	runtime.ReadMemStats(&variables.Memory)
	if !s.Member.AuthEnabled() {
		variables.CommandLine = os.Args
	}
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	_ = json.NewEncoder(w).Encode(variables) // It fails only if the client has left.
}

func (s *Site) serveCommandLine(w http.ResponseWriter, _ *http.Request) {
	if s.Member.AuthEnabled() {
		http.Error(w, "The command line is not served while auth is on.", http.StatusForbidden)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, strings.Join(os.Args, "\x00"))
}

// handleProfiles adds the paths of --enable-pprof. As in etcd, it also turns on the mutex profile,
// which is a setting of the whole process.
func (s *Site) handleProfiles(mux *http.ServeMux) {
	runtime.SetMutexProfileFraction(mutexSampling)
	mux.HandleFunc(profilesPrefix+"{$}", listProfiles)
	mux.HandleFunc(profilesPrefix+"cmdline", s.serveCommandLine)
	mux.Handle(profilesPrefix+"profile", recording(pprof.StartCPUProfile, pprof.StopCPUProfile, 30*time.Second))
	mux.Handle(profilesPrefix+"trace", recording(trace.Start, trace.Stop, time.Second))
	mux.HandleFunc(profilesPrefix+"{name}", serveProfile)
}

func listProfiles(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	for _, p := range pprof.Profiles() {
		_, _ = fmt.Fprintf(w, "<a href=\"%s?debug=1\">%[1]s</a><br>\n", html.EscapeString(p.Name()))
	}
	_, _ = io.WriteString(w, "<a href=\"profile\">profile</a><br>\n<a href=\"trace\">trace</a>\n")
}

// period returns the duration in the request's "seconds" parameter, or fallback if that is missing
// or not positive.
func period(r *http.Request, fallback time.Duration) time.Duration {
	if d, err := time.ParseDuration(r.FormValue("seconds") + "s"); err == nil && d > 0 {
		return d
	}
	return fallback
}

func wait(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// recording returns a handler that calls start, waits for the request's period and calls stop. The
// response is what the runtime writes meanwhile.
func recording(start func(io.Writer) error, stop func(), fallback time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		if err := start(w); err != nil {
			http.Error(w, "Could not start to record: "+err.Error(), http.StatusInternalServerError)
			return
		}
		defer stop()
		wait(r.Context(), period(r, fallback))
	}
}

func serveProfile(w http.ResponseWriter, r *http.Request) {
	p := pprof.Lookup(r.PathValue("name"))
	if p == nil {
		http.Error(w, "There is no such profile. "+profilesPrefix+" lists them.", http.StatusNotFound)
		return
	}
	if gc, _ := strconv.Atoi(r.FormValue("gc")); gc > 0 {
		runtime.GC()
	}
	var err error
	w.Header().Set("Content-Type", "application/octet-stream")
	if debug, _ := strconv.Atoi(r.FormValue("debug")); debug > 0 {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		err = p.WriteTo(w, debug)
	} else if d := period(r, 0); d > 0 {
		err = writeDelta(r.Context(), w, p, d)
	} else {
		err = p.WriteTo(w, 0)
	}
	if err != nil {
		http.Error(w, "Could not write the profile: "+err.Error(), http.StatusInternalServerError)
	}
}

// writeDelta writes the difference between a profile now and after d.
func writeDelta(ctx context.Context, w io.Writer, p *pprof.Profile, d time.Duration) error {
	before, errBefore := sample(p)
	wait(ctx, d)
	after, errAfter := sample(p)
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	before.Scale(-1)
	change, err := profile.Merge([]*profile.Profile{before, after})
	if err != nil {
		return err
	}
	change.DurationNanos = after.TimeNanos - before.TimeNanos
	return change.Write(w)
}

func sample(p *pprof.Profile) (*profile.Profile, error) {
	var encoded bytes.Buffer
	if err := p.WriteTo(&encoded, 0); err != nil {
		return nil, err
	}
	return profile.Parse(&encoded)
}
