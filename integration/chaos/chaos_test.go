// Package chaos runs real members and clients through faults, and checks all that the clients saw.
package chaos

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	members          = 3
	clientsPerMember = 2
	clientPause      = 15 * time.Millisecond
)

func TestMain(m *testing.M) { harness.Main(m) }

// run is a cluster with its clients.
type run struct {
	*nemesis
	record   record
	clients  []*client
	watchers []*watcher
}

func (r *run) newRand() *rand.Rand { return rand.New(rand.NewPCG(r.rand.Uint64(), 0)) }

// connect reconnects promptly, or a client would sleep through its member's short lives.
func (r *run) connect(endpoints ...string) *clientv3.Client {
	prompt := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 200 * time.Millisecond}, MinConnectTimeout: 5 * time.Second}
	c, err := clientv3.New(clientv3.Config{Endpoints: endpoints, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithConnectParams(prompt)}})
	harness.Check(r.t, "making a client", err)
	r.t.Cleanup(func() { _ = c.Close() })
	return c
}

func startRun(t *testing.T, seed uint64) *run {
	flags := slices.Concat(harness.TinyRegions, strings.Fields(os.Getenv("HMETCD_FLAGS")), []string{
		fmt.Sprint("--election-timeout=", electionTimeout.Milliseconds()), "--heartbeat-interval=50", "--strict-reconfig-check=false",
		"--snapshot-count=300", "--snapshot-catchup-entries=50", "--region-merge-timeout=700ms",
	})
	c := harness.Configure(t, harness.Subject(t), members, flags...)
	r := &run{record: record{Seed: seed}}
	r.nemesis = &nemesis{t: t, rand: rand.New(rand.NewPCG(seed, 0)), cluster: c, network: newNetwork(t), ids: map[*harness.Member]uint64{}}
	var peers []string
	for _, m := range c.Members {
		r.network.front(m)
		peers = append(peers, m.Name+"="+m.PeerURL())
	}
	for _, m := range c.Members {
		m.Flags["--initial-cluster"] = strings.Join(peers, ",")
	}
	c.StartAll()
	began := time.Now()
	for _, m := range c.Members {
		r.ids[m] = m.ID()
		for range clientsPerMember {
			r.clients = append(r.clients, &client{Client: r.connect(m.ClientAddress), name: fmt.Sprint("c", len(r.clients)), rand: r.newRand(), began: began})
		}
	}
	return r
}

// startBackground starts what goes on through all rounds.
func (r *run) startBackground() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	for _, m := range r.cluster.Members {
		w, c, watching, locking := &watcher{}, r.connect(m.ClientAddress), r.newRand(), r.newRand()
		r.watchers = append(r.watchers, w)
		running.Go(func() {
			if err := w.run(ctx, c, watching); err != nil {
				r.t.Errorf("the watcher on %s: %v", m.ClientAddress, err)
			}
		})
		// A lock that is given up waits for its member for as long as its client is open.
		contender := r.connect(m.ClientAddress)
		context.AfterFunc(ctx, func() { _ = contender.Close() })
		running.Go(func() { contend(ctx, contender, locking) })
	}
	anywhere, leasing := r.connect(strings.Split(r.cluster.Endpoints(), ",")...), r.newRand()
	running.Go(func() { r.record.Leases = holdLeases(ctx, anywhere, leasing) })
	running.Go(func() { r.compact(ctx, anywhere) })
	// The copy keeps the client addresses, which outlast the members.
	commanded, merging := *r.cluster, r.newRand()
	running.Go(func() { forceMerges(ctx, &commanded, merging) })
	return sync.OnceFunc(func() {
		cancel()
		running.Wait()
	})
}

func (r *run) watched() int64 {
	return slices.MinFunc(r.watchers, func(a, b *watcher) int { return cmp.Compare(a.through.Load(), b.through.Load()) }).through.Load()
}

// compact follows the slowest watcher, so that none has reason to be cancelled.
func (r *run) compact(ctx context.Context, c *clientv3.Client) {
	for pause(ctx, 400*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, requestTime)
		_, _ = c.Compact(attempt, r.watched())
		cancel()
	}
}

// forceMerges adds to those that the driver makes by itself. Many are refused.
func forceMerges(ctx context.Context, c *harness.Cluster, r *rand.Rand) {
	for pause(ctx, time.Second) {
		var regions []harness.Region
		if out, err := c.Try("region", "list", "-w", "json"); err == nil && json.Unmarshal([]byte(out), &regions) == nil && len(regions) > 1 {
			i := r.IntN(len(regions) - 1)
			_, _ = c.Try("region", "merge", fmt.Sprint(regions[i].ID), fmt.Sprint(regions[i+1].ID))
		}
	}
}

// playRound ends with a write that follows every answer of the round.
func (r *run) playRound(harm func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	for _, c := range r.clients {
		running.Go(func() {
			for pause(ctx, clientPause) {
				c.send(r.t.Context(), c.anyRequest())
			}
		})
	}
	harm()
	r.cluster.StartAll()
	cancel()
	running.Wait()

	var rd round
	harness.Eventually(r.t, "a write after the faults", func() error {
		if rd.Through = r.clients[0].send(r.t.Context(), request{Puts: []int{0}}); rd.Through == 0 {
			return errors.New("it failed")
		}
		return nil
	})
	for _, c := range r.clients {
		rd.Operations, c.done = append(rd.Operations, c.done...), nil
	}
	r.record.Rounds = append(r.record.Rounds, rd)
	harness.Eventually(r.t, "the watchers to catch up", func() error {
		if through := r.watched(); through < rd.Through && !r.t.Failed() {
			return fmt.Errorf("one is at revision %d of %d", through, rd.Through)
		}
		return nil
	})
}

func (r *run) checkHashes() {
	ctx, first := harness.Context(r.t), r.cluster.Members[0]
	latest, err := first.Range(ctx, &pb.RangeRequest{Key: []byte(fencedKey)})
	harness.Check(r.t, "reading the revision", err)
	hashes := map[uint32]bool{}
	for _, m := range r.cluster.Members {
		m.AwaitReady()
		response, err := m.HashKV(ctx, &pb.HashKVRequest{Revision: latest.Header.Revision})
		harness.Check(r.t, "hashing on "+m.Name, err)
		hashes[response.Hash] = true
	}
	if len(hashes) > 1 {
		r.t.Errorf("the members' hashes differ: %v", hashes)
	}
}

func (r *run) keepRecord() {
	file, err := os.CreateTemp("", "hmetcd-chaos-*.json")
	harness.Check(r.t, "keeping the history", err)
	harness.Check(r.t, "keeping the history", errors.Join(json.NewEncoder(file).Encode(r.record), file.Close()))
	r.t.Logf("HMETCD_SEED=%d draws the same faults. They and the history are kept in %s", r.record.Seed, file.Name())
}

func TestChaos(t *testing.T) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("HMETCD_SEED"), fmt.Sprint(rand.Uint32())), 10, 64)
	harness.Check(t, "reading HMETCD_SEED", err)
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("HMETCD_DURATION"), "0"))
	harness.Check(t, "reading HMETCD_DURATION", err)

	r := startRun(t, seed)
	stopBackground := r.startBackground()
	finish := sync.OnceFunc(func() {
		stopBackground()
		r.record.Faults = r.log
		for _, w := range r.watchers {
			r.record.Histories = append(r.record.Histories, w.history)
		}
	})
	defer func() {
		if finish(); t.Failed() {
			r.keepRecord()
		}
	}()
	// Each turn has every kind of fault.
	for end, more := time.Now().Add(duration), true; more && !t.Failed(); more = time.Now().Before(end) {
		for some := range slices.Chunk(r.rand.Perm(len(faults)), 4) {
			r.playRound(func() {
				for _, i := range some {
					r.strike(faults[i])
				}
			})
		}
		r.playRound(func() {
			r.replace()
			r.killAll()
			r.rot()
		})
	}
	if finish(); t.Failed() {
		return
	}

	r.checkHashes()
	r.record.checkWatchers(t)
	unanswered, expired, holders := r.record.checkOperations(t), r.record.checkLeases(t), r.record.checkLock(t)
	operations := 0
	for _, rd := range r.record.Rounds {
		operations += len(rd.Operations)
	}
	merges := r.logged("merged two regions")
	t.Logf("seed %d: %d faults, %d splits, %d merges, %d rollbacks, %d operations, %d revisions, %d writes applied after an error, %d leases expired, %d lock holders",
		seed, len(r.log), r.logged("split a region"), merges, r.logged("rolled back a merge"), operations, r.watched(), unanswered, expired, holders)
	if min(merges, expired, holders) == 0 {
		t.Error("the run had no merge, expiry or lock holder, so it shows little")
	}
}
