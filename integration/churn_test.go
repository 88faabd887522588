package integration

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	churnPause = 20 * time.Millisecond
	// churnReshapes is how many more splits, and merges, count as the regions still changing.
	churnReshapes = 5
)

// churn keeps splitting regions next to the keys that a test uses, and leaves the server to merge
// the pieces. Sizes alone would not do: they fall only with a compaction, which takes away the
// history that locks wait on and that the checks read.
type churn struct {
	t         *testing.T
	cluster   *harness.Cluster
	splits    atomic.Int64
	lastError atomic.Pointer[error]
}

func startChurn(t *testing.T, c *harness.Cluster) *churn {
	ch := &churn{t: t, cluster: c}
	ch.lastError.Store(new(error))
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for turn := 0; t.Context().Err() == nil; turn++ {
			// A split may fail when a test kills a member. Those who wait notice if none succeeds.
			if err := ch.split(t.Context(), c.Member(turn)); err != nil {
				ch.lastError.Store(&err)
			} else {
				ch.splits.Add(1)
			}
			time.Sleep(churnPause)
		}
	})
	return ch
}

func (ch *churn) split(ctx context.Context, m *harness.Member) error {
	found, err := m.Range(ctx, &pb.RangeRequest{Key: zero, RangeEnd: zero, KeysOnly: true, Serializable: true})
	if err != nil {
		return err
	}
	var key []byte
	if len(found.Kvs) > 0 {
		key = found.Kvs[rand.IntN(len(found.Kvs))].Key
	}
	_, err = ch.cluster.Try("region", "split", "--hex", hex.EncodeToString(binary.BigEndian.AppendUint32(key, rand.Uint32())))
	return err
}

// nextSplit returns when another split is complete. Any goroutine may call it.
func (ch *churn) nextSplit(ctx context.Context) error {
	for before := ch.splits.Load(); ch.splits.Load() == before; time.Sleep(churnPause / 4) {
		if ctx.Err() != nil {
			return fmt.Errorf("gave up waiting for a split; the last failure was: %w", cmp.Or(*ch.lastError.Load(), ctx.Err()))
		}
	}
	return nil
}

// awaitSince waits until the members have logged several more splits and merges.
func (ch *churn) awaitSince(before harness.Reshapes) {
	ch.t.Helper()
	harness.Eventually(ch.t, "splits and merges", func() error {
		now := ch.cluster.Reshapes()
		if min(now.Splits-before.Splits, now.Merges-before.Merges) < churnReshapes {
			return fmt.Errorf("they went from %+v to %+v; the last failure to split was: %w", before, now, *ch.lastError.Load())
		}
		ch.t.Logf("the regions have seen %+v", now)
		return nil
	})
}
