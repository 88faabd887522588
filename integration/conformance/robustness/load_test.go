package robustness

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/tests/v3/robustness/client"
	"go.etcd.io/etcd/tests/v3/robustness/identity"
	"go.etcd.io/etcd/tests/v3/robustness/report"
	"go.etcd.io/etcd/tests/v3/robustness/traffic"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// load runs etcd's traffic in bursts, since what a client has recorded can be read only once it has stopped.
// It takes the place of traffic.SimulateTraffic, which requires a minimal rate and etcd's own process framework.
type load struct {
	t         *testing.T
	scenario  scenario
	endpoints []string
	began     time.Time
	// shared is the state that the key-value clients of all bursts have in common.
	shared traffic.RunTrafficLoopParam
	// reports holds what the clients that have stopped recorded.
	reports []report.ClientReport
}

// newLoad also makes the read at revision 1 that etcd's validation requires.
func newLoad(t *testing.T, s scenario, cluster *harness.Cluster) *load {
	l := &load{t: t, scenario: s, endpoints: strings.Split(cluster.Endpoints(), ","), began: time.Now()}
	l.shared = traffic.RunTrafficLoopParam{
		QPSLimiter:                         rate.NewLimiter(rate.Limit(s.profile.MaximalQPS), s.profile.BurstableQPS),
		IDs:                                identity.NewIDProvider(),
		LeaseIDStorage:                     identity.NewLeaseIDStorage(),
		NonUniqueRequestConcurrencyLimiter: traffic.NewConcurrencyLimiter(s.profile.MaxNonUniqueRequestConcurrency),
		KeyStore:                           traffic.NewKeyStore(10, "key"),
		Storage:                            traffic.NewKubernetesStorage(),
	}
	l.insist("a read of the empty store", func(ctx context.Context, c *client.RecordingClient) error {
		_, err := c.Get(ctx, "key")
		return err
	})
	return l
}

func (l *load) newClientSet() *client.ClientSet { return client.NewSet(l.shared.IDs, l.began) }

func (l *load) collect(clients *client.ClientSet) {
	l.reports = append(l.reports, clients.Reports()...)
}

// runDuring runs the key-value, watch and compaction traffic for as long as action takes.
// The compactions go to gateAddress.
func (l *load) runDuring(gateAddress string, action func()) {
	clients := l.newClientSet()
	defer l.collect(clients)

	requests := l.newLoops()
	defer requests.stop()
	keyValue := l.shared
	keyValue.Finish = requests.finish
	err := traffic.SimulateKeyValueTraffic(requests.ctx, &requests.running, &l.scenario.profile, l.endpoints, clients, l.scenario.traffic, keyValue)
	harness.Check(l.t, "starting the key-value traffic", err)
	err = traffic.SimulateWatchTraffic(requests.ctx, &requests.running, &traffic.WatchDefault, l.endpoints, clients, l.scenario.traffic, traffic.RunWatchLoopParam{
		Config: traffic.WatchDefault, QPSLimiter: l.shared.QPSLimiter, KeyStore: l.shared.KeyStore, Storage: l.shared.Storage,
		Finish: requests.finish, Logger: zap.NewNop(),
	})
	harness.Check(l.t, "starting the watch traffic", err)

	// The compactions stop first, because the gate may hold one until more revisions are written.
	compactions := l.newLoops()
	defer compactions.stop()
	err = traffic.SimulateCompactionTraffic(compactions.ctx, &compactions.running, &traffic.CompactionDefault, []string{gateAddress}, clients, l.scenario.traffic,
		traffic.RunCompactLoopParam{Period: traffic.CompactionDefault.Period, Finish: compactions.finish})
	harness.Check(l.t, "starting the compactions", err)

	action()
}

// writeLast returns the revision of an acknowledged write that follows all that the traffic has seen.
func (l *load) writeLast() (revision int64) {
	l.insist("a last write", func(ctx context.Context, c *client.RecordingClient) error {
		response, err := c.Put(ctx, "last", fmt.Sprint(l.shared.IDs.NewRequestID()))
		if err == nil {
			revision = response.Header.Revision
		}
		return err
	})
	return revision
}

// insist repeats a request until it succeeds. Every attempt is recorded.
func (l *load) insist(what string, request func(context.Context, *client.RecordingClient) error) {
	clients := l.newClientSet()
	defer l.collect(clients)
	c, err := clients.NewClient(l.endpoints)
	harness.Check(l.t, "making a client", err)
	ctx := harness.Context(l.t)
	harness.Eventually(l.t, what, func() error { return request(ctx, c) })
}

// loops is a group of etcd's traffic loops that stop together.
type loops struct {
	t       *testing.T
	ctx     context.Context
	cancel  context.CancelFunc
	finish  chan struct{}
	running sync.WaitGroup
}

func (l *load) newLoops() *loops {
	ctx, cancel := context.WithCancel(l.t.Context())
	return &loops{t: l.t, ctx: ctx, cancel: cancel, finish: make(chan struct{})}
}

// stop lets the requests under way end, so that they do not become writes of unknown outcome.
func (g *loops) stop() {
	defer g.cancel()
	close(g.finish)
	if g.t.Failed() {
		g.cancel()
	}
	overdue := time.AfterFunc(harness.Timeout, g.cancel)
	g.running.Wait()
	if !overdue.Stop() {
		g.t.Errorf("a request was still unanswered %v after the cluster had healed", harness.Timeout)
	}
}
