package robustness

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/tests/v3/robustness/client"
	"go.etcd.io/etcd/tests/v3/robustness/report"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// progressInterval is how long a watch stays silent before the observer asks for a progress notification.
const progressInterval = 100 * time.Millisecond

// observer watches all keys on every member. A member that was away may find revisions compacted, but
// between them the watches see every revision, because the compaction gate waits for the foremost.
type observer struct {
	t *testing.T
	// stop ends the watches and returns what they recorded. It may be called again.
	stop func() []report.ClientReport
	// progressNotices counts the progress notifications so far.
	progressNotices atomic.Int64

	mu sync.Mutex
	// seen is the revision of the last event from each member.
	seen map[*harness.Member]int64
	// foremost is the member that first delivered the highest revision.
	foremost *harness.Member
}

func startObserver(t *testing.T, cluster *harness.Cluster, clients *client.ClientSet) *observer {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	o := &observer{t: t, seen: map[*harness.Member]int64{}, foremost: cluster.Members[0]}
	o.stop = sync.OnceValue(func() []report.ClientReport {
		cancel()
		running.Wait()
		return clients.Reports()
	})
	t.Cleanup(func() { o.stop() })
	for _, m := range cluster.Members {
		o.advance(m, 1)
		c, err := clients.NewClient([]string{m.ClientAddress})
		harness.Check(t, "making a client", err)
		running.Go(func() {
			for next := int64(2); ctx.Err() == nil; {
				next = o.watch(ctx, c, m, next)
			}
		})
	}
	return o
}

// watch follows one watch from revision next until it ends, and returns where the next one starts.
func (o *observer) watch(ctx context.Context, c *client.RecordingClient, m *harness.Member, next int64) int64 {
	const withPrefix, withProgress, withPrevKV = true, true, false
	responses := c.Watch(ctx, "", next, withPrefix, withProgress, withPrevKV)
	for {
		select {
		case response, open := <-responses:
			if !open {
				return next
			}
			if response.IsProgressNotify() {
				o.progressNotices.Add(1)
			}
			next = max(next, response.CompactRevision)
			if n := len(response.Events); n > 0 {
				last := response.Events[n-1].Kv.ModRevision
				o.advance(m, last)
				next = last + 1
			}
		case <-time.After(progressInterval):
			// The request fails while the member is away, and the next silence repeats it.
			attempt, cancel := context.WithTimeout(ctx, progressInterval)
			_ = c.RequestProgress(attempt)
			cancel()
		}
	}
}

func (o *observer) advance(m *harness.Member, revision int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if revision > o.seen[o.foremost] {
		o.foremost = m
	}
	o.seen[m] = max(o.seen[m], revision)
}

// front returns the highest revision observed, and a member that has it.
func (o *observer) front() (int64, *harness.Member) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.seen[o.foremost], o.foremost
}

func (o *observer) revision() int64 {
	revision, _ := o.front()
	return revision
}

// awaitMore waits until so many further revisions have been observed.
func (o *observer) awaitMore(revisions int64) {
	want := o.revision() + revisions
	harness.Eventually(o.t, fmt.Sprint("revision ", want), func() error {
		if revision := o.revision(); revision < want {
			return fmt.Errorf("the watches are at revision %d", revision)
		}
		return nil
	})
}

// awaitEveryMember waits until each member has delivered a revision.
func (o *observer) awaitEveryMember(want int64) {
	harness.Eventually(o.t, fmt.Sprint("every member to deliver revision ", want), func() error {
		o.mu.Lock()
		defer o.mu.Unlock()
		for m, revision := range o.seen {
			if revision < want {
				return fmt.Errorf("the watch on %s is at revision %d", m.Name, revision)
			}
		}
		return nil
	})
}
