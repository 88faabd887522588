package integration

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	upgradeWriters  = 4
	upgradeLeaseTTL = 30
	upgradePause    = 10 * time.Millisecond
	upgradeTimeout  = 10 * time.Second
)

// upgradeLoad is writers, a watcher and the holder of a lease, who go on while nodes stop and
// start. Each turns to the next member after an error. Every write is of a new key, so one whose
// outcome is unknown may be in the history once or not at all.
type upgradeLoad struct {
	t       *testing.T
	members []*harness.Member
	// from is the first revision of the load, and earlier the keys before that.
	from    int64
	earlier []string
	lease   int64

	stopWriters func()
	// writes counts for each writer, and watched is a revision.
	writes            [upgradeWriters]atomic.Int64
	renewals, watched atomic.Int64

	mu sync.Mutex
	// acknowledged describes the write of each revision that a writer was told of.
	acknowledged map[int64]string
	events       []string
}

func describeWrite(key, value []byte) string {
	return fmt.Sprintf("%s = %x", key, sha256.Sum256(value))
}

func describeEvent(e *mvccpb.Event) string {
	return fmt.Sprint(e.Type, " at ", e.Kv.ModRevision, " version ", e.Kv.Version, ": ", describeWrite(e.Kv.Key, e.Kv.Value))
}

func startUpgradeLoad(t *testing.T, c *harness.Cluster) *upgradeLoad {
	m := c.Members[0]
	l := &upgradeLoad{t: t, members: slices.Clone(c.Members), lease: grant(t, m, upgradeLeaseTTL), acknowledged: map[int64]string{}}
	l.from = attach(t, m, l.lease, "held") + 1
	l.earlier = keysAt(t, m, l.from-1)
	l.watched.Store(l.from - 1)

	var writers, others sync.WaitGroup
	writing, stop := context.WithCancel(t.Context())
	l.stopWriters = func() {
		stop()
		writers.Wait()
	}
	t.Cleanup(others.Wait)
	t.Cleanup(l.stopWriters)
	for w := range upgradeWriters {
		r, n := rand.New(rand.NewPCG(uint64(w), 1)), 0
		writers.Go(func() {
			l.repeat(writing, w, func(m *harness.Member) error {
				n++
				return l.write(m, w, n, r)
			})
		})
	}
	others.Go(func() { l.repeat(t.Context(), 0, l.watch) })
	others.Go(func() { l.repeat(t.Context(), 1, l.renew) })
	return l
}

// repeat also moves on now and then without an error, so that a member which has come back is used again.
func (l *upgradeLoad) repeat(ctx context.Context, turn int, step func(*harness.Member) error) {
	for n := 1; ctx.Err() == nil; n++ {
		if err := step(l.members[turn%len(l.members)]); err != nil || n%5 == 0 {
			turn++
		}
		time.Sleep(upgradePause)
	}
}

func (l *upgradeLoad) write(m *harness.Member, writer, n int, r *rand.Rand) error {
	ctx, cancel := context.WithTimeout(l.t.Context(), upgradeTimeout)
	defer cancel()
	size := []int{20, 300, 12 << 10}[r.IntN(3)]
	if r.IntN(200) == 0 {
		size = largeValueBytes
	}
	key, value := []byte(regionKey(r.IntN(releasedRegions), fmt.Sprint("writer/", writer, "/", n))), someValue(r, size)
	response, err := m.Put(ctx, &pb.PutRequest{Key: key, Value: value})
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if other, taken := l.acknowledged[response.Header.Revision]; taken {
		l.t.Errorf("%s and %s were both given revision %d", key, other, response.Header.Revision)
	}
	l.acknowledged[response.Header.Revision] = describeWrite(key, value)
	l.writes[writer].Add(1)
	return nil
}

// watch goes on where the last stream ended.
func (l *upgradeLoad) watch(m *harness.Member) error {
	ctx, cancel := context.WithCancel(l.t.Context())
	defer cancel()
	stream, err := m.Watch(ctx)
	if err == nil {
		err = stream.Send(harness.CreateWatch(&pb.WatchCreateRequest{Key: zero, RangeEnd: zero, StartRevision: l.watched.Load() + 1}))
	}
	for err == nil {
		var response *pb.WatchResponse
		if response, err = stream.Recv(); response.GetCanceled() {
			return errors.New(response.CancelReason)
		}
		l.mu.Lock()
		for _, e := range response.GetEvents() {
			l.events = append(l.events, describeEvent(e))
			l.watched.Store(e.Kv.ModRevision)
		}
		l.mu.Unlock()
	}
	return err
}

func (l *upgradeLoad) renew(m *harness.Member) error {
	ctx, cancel := context.WithTimeout(l.t.Context(), upgradeTimeout)
	defer cancel()
	stream, err := m.LeaseKeepAlive(ctx)
	if err != nil {
		return err
	}
	if err := stream.Send(&pb.LeaseKeepAliveRequest{ID: l.lease}); err != nil {
		return err
	}
	response, err := stream.Recv()
	if err != nil {
		return err
	}
	if response.TTL != upgradeLeaseTTL {
		l.t.Errorf("%s renewed the lease for %d s", m.Name, response.TTL)
	}
	l.renewals.Add(1)
	time.Sleep(10 * upgradePause)
	return nil
}

// awaitProgress waits until every client has got further.
func (l *upgradeLoad) awaitProgress() {
	l.t.Helper()
	goals := map[*atomic.Int64]int64{&l.renewals: l.renewals.Load() + 1, &l.watched: l.watched.Load() + 20}
	for w := range l.writes {
		goals[&l.writes[w]] = l.writes[w].Load() + 15
	}
	for counter, goal := range goals {
		l.await(counter, goal)
	}
}

func (l *upgradeLoad) await(counter *atomic.Int64, goal int64) {
	l.t.Helper()
	harness.Eventually(l.t, "the load to go on", func() error {
		if got := counter.Load(); got < goal {
			return fmt.Errorf("a client is at %d, not %d; %d renewals, watched through %d", got, goal, l.renewals.Load(), l.watched.Load())
		}
		return nil
	})
}

// verify stops the writers, and requires that the watcher and every member have the one gapless
// history, with each acknowledged write at its revision.
func (l *upgradeLoad) verify() {
	t := l.t
	t.Helper()
	l.stopWriters()
	last := put(t, l.members[0], "end", "")
	l.await(&l.watched, last)
	l.mu.Lock()
	defer l.mu.Unlock()

	wantEqual(t, "number of events", int64(len(l.events)), l.watched.Load()-l.from+1)
	watched := l.events[:last-l.from+1]
	for revision, write := range l.acknowledged {
		wantEqual(t, "the event of an acknowledged write", watched[revision-l.from], fmt.Sprint("PUT at ", revision, " version 1: ", write))
	}
	latest := keysAt(t, l.members[0], last)
	wantEqual(t, "number of keys", len(latest), len(l.earlier)+len(watched))
	for _, m := range l.members {
		var replayed []string
		for _, e := range eventsThrough(t, openWatch(t, m, &pb.WatchCreateRequest{Key: zero, RangeEnd: zero, StartRevision: l.from}), last) {
			replayed = append(replayed, describeEvent(e))
		}
		wantEqual(t, "events on "+m.Name, replayed[:len(watched)], watched)
		wantEqual(t, "earlier keys on "+m.Name, keysAt(t, m, l.from-1), l.earlier)
		wantEqual(t, "keys on "+m.Name, keysAt(t, m, last), latest)
		wantEqual(t, "the lease's keys on "+m.Name, timeToLive(t, m, l.lease).Keys, [][]byte{[]byte("held")})
	}
	t.Logf("checked %d revisions, of which %d were acknowledged, and %d renewals", len(watched), len(l.acknowledged), l.renewals.Load())
}
