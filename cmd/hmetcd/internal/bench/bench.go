// Package bench measures any server that speaks etcd's API, through clientv3. It writes only under
// a key prefix of its own, and deletes those keys afterwards. It knows nothing of how hmetcd works
// inside.
package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/hmetcd/hmetcd/internal/compat/config"
)

// requestTimeout is how long a request may go unanswered before the run is given up.
const requestTimeout = time.Minute

// Target is the cluster to measure.
type Target struct {
	Endpoints          config.URLs
	TLS                *tls.Config
	Username, Password string
	DialTimeout        time.Duration
}

// Settings say how a workload is run.
type Settings struct {
	// Prefix is followed by a random part, so that no key of anyone else's is touched.
	Prefix           string
	Connections      int
	Duration, WarmUp time.Duration
	// These override the workload's own values, unless they are zero. Pods keep their own size.
	Clients, Keys, ValueBytes int
	// Progress is told how far each stage has come. Calls do not overlap.
	Progress func(stage string, done, total int64)
}

// Result is one measurement. Its JSON is what the command prints.
type Result struct {
	Workload   string  `json:"workload"`
	Clients    int     `json:"clients"`
	Operations int     `json:"operations"`
	PerSecond  float64 `json:"per_second"`
	P50Millis  float64 `json:"p50_ms"`
	P99Millis  float64 `json:"p99_ms"`
	// EventsPerSecond is what the workload's watchers received meanwhile.
	EventsPerSecond float64 `json:"events_per_second,omitempty"`
	// CPUMicros is the CPU time of all servers together for one operation, and HeapBytes is the
	// largest heap among them. Both are zero unless every endpoint serves /metrics.
	CPUMicros float64 `json:"server_cpu_us,omitempty"`
	HeapBytes int64   `json:"server_heap_bytes,omitempty"`
}

// run is one workload against one cluster.
type run struct {
	Workload
	settings    Settings
	prefix      string
	connections []*clientv3.Client
	// fail ends the run with an error. background counts the goroutines that run alongside the
	// clients, such as watchers.
	fail       context.CancelCauseFunc
	background sync.WaitGroup
	// preloadedAt holds the revision at which preload wrote each key.
	preloadedAt []int64
	// events counts the events that the run's watchers have received.
	events atomic.Int64
}

// Run measures a workload. It fails if any request fails or gets a wrong answer.
func Run(ctx context.Context, to Target, w Workload, s Settings) (_ Result, err error) {
	w.Clients = cmp.Or(s.Clients, w.Clients)
	w.Keys = cmp.Or(s.Keys, w.Keys)
	if w.content == randomBytes {
		w.ValueBytes = cmp.Or(s.ValueBytes, w.ValueBytes)
	}
	r := &run{Workload: w, settings: s, prefix: s.Prefix + rand.Text()[:8] + "/"}
	defer r.disconnect()
	if err := r.connect(ctx, to); err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, r.cleanUp(context.WithoutCancel(ctx))) }()

	ctx, r.fail = context.WithCancelCause(ctx)
	defer r.background.Wait()
	defer r.fail(nil)
	r.inBackground(ctx, r.guardQuota)
	result, err := r.measure(ctx, newMeter(to))
	return result, cmp.Or(context.Cause(ctx), err)
}

// connect gives each connection one endpoint, so that the load is spread the same way in every run.
func (r *run) connect(ctx context.Context, to Target) error {
	for i := range r.settings.Connections {
		endpoint := to.Endpoints[i%len(to.Endpoints)]
		c := clientv3.Config{
			Endpoints: []string{endpoint.String()}, Username: to.Username, Password: to.Password,
			DialTimeout: to.DialTimeout, Logger: zap.NewNop(), MaxCallSendMsgSize: 1 << 30,
		}
		if config.Secure(endpoint) {
			c.TLS = to.TLS
		}
		client, err := clientv3.New(c)
		if err == nil {
			r.connections = append(r.connections, client)
			brief, cancel := context.WithTimeout(ctx, to.DialTimeout)
			_, err = client.Get(brief, r.prefix)
			cancel()
		}
		if err != nil {
			return fmt.Errorf("reading from %s: %w", endpoint, err)
		}
	}
	return nil
}

func (r *run) disconnect() {
	for _, c := range r.connections {
		_ = c.Close() // It reports only that its own context has ended.
	}
}

func (r *run) connection(n int) *clientv3.Client { return r.connections[n%len(r.connections)] }

// inBackground runs work on a goroutine until the run ends. If work fails, so does the run.
func (r *run) inBackground(ctx context.Context, work func(context.Context) error) {
	r.background.Go(func() {
		if err := work(ctx); err != nil {
			r.fail(err)
		}
	})
}

func (r *run) measure(ctx context.Context, m meter) (Result, error) {
	if r.prepare != nil {
		if err := r.prepare(ctx, r); err != nil {
			return Result{}, err
		}
	}
	clients := make([]*client, r.Clients)
	for i := range clients {
		clients[i] = r.newClient(i)
	}
	r.drive(ctx, "warming up", clients, r.settings.WarmUp)
	before, metered := m.read(ctx)
	r.events.Store(0)
	began := time.Now()
	latencies := r.drive(ctx, "measuring", clients, r.settings.Duration)
	elapsed := time.Since(began)
	count := len(latencies)
	events := r.events.Load()
	if ctx.Err() != nil {
		return Result{}, ctx.Err()
	}

	slices.Sort(latencies)
	result := Result{
		Workload: r.Name, Clients: r.Clients, Operations: count, PerSecond: float64(count) / elapsed.Seconds(),
		P50Millis: 1e3 * latencies[count/2].Seconds(), P99Millis: 1e3 * latencies[count*99/100].Seconds(),
		EventsPerSecond: float64(events) / elapsed.Seconds(),
	}
	if after, ok := m.read(ctx); ok && metered {
		result.CPUMicros = 1e6 * (after.cpuSeconds - before.cpuSeconds) / float64(count)
		result.HeapBytes = after.heapBytes
	}
	return result, nil
}

// drive has every client repeat the workload's operation for the duration, and at least once. It
// returns the latencies.
func (r *run) drive(ctx context.Context, stage string, clients []*client, duration time.Duration) []time.Duration {
	// The requests have no deadline, because that would cost the server a timer for each, which
	// most clients do not. Nor does an interrupt cancel them, because a cancelled write could still
	// take effect after the clean-up.
	requests, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()

	began := time.Now()
	latencies := make([][]time.Duration, len(clients))
	var running sync.WaitGroup
	for i, c := range clients {
		running.Go(func() {
			for more := true; more; more = time.Since(began) < duration && ctx.Err() == nil {
				sent := time.Now()
				if err := r.operate(requests, c); err != nil {
					r.fail(err)
					return
				}
				latencies[i] = append(latencies[i], time.Since(sent))
			}
		})
	}
	for left := duration; left > 0 && pause(ctx, min(left, 200*time.Millisecond)); left = duration - time.Since(began) {
		r.progress(stage, int(min(time.Since(began), duration).Milliseconds()), int(duration.Milliseconds()))
	}
	stuck := time.AfterFunc(requestTimeout, func() {
		r.fail(fmt.Errorf("a request got no answer in %v", requestTimeout))
		abandon()
	})
	defer stuck.Stop()
	running.Wait()
	return slices.Concat(latencies...)
}

func (r *run) progress(stage string, done, total int) {
	r.settings.Progress(r.Name+": "+stage, int64(done), int64(total))
}

func pause(ctx context.Context, d time.Duration) (running bool) {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
