package integration

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	spaceValueBytes = 4 << 10
	spaceBatch      = 100
	// The keys lie in folders, of which every tenth stays.
	spaceFolders = 100
)

// TestSpaceComesBackUnasked is "make check-space".
func TestSpaceComesBackUnasked(t *testing.T) {
	mib, err := strconv.Atoi(os.Getenv("HMETCD_SPACE_MIB"))
	if err != nil {
		t.Skip("it takes minutes; run make check-space")
	}
	for _, writes := range []bool{false, true} {
		t.Run(map[bool]string{false: "idle", true: "written"}[writes], func(t *testing.T) {
			m := harness.Start(t, harness.Subject(t), 1).Members[0]
			began := time.Now()
			keys := loadFolders(t, m, mib<<20/spaceValueBytes/spaceBatch)
			// The peak is taken at rest, which leaves out the copies that compactions make for a while.
			time.Sleep(10 * time.Second)
			peak := harness.DiskUse(t, m.Dir)
			t.Logf("put %d keys in %v; the directory takes %d MiB", keys, time.Since(began).Round(time.Second), peak>>20)

			finish := probe(t, m, writes)
			var last int64
			for folder := 0; folder < spaceFolders; folder += 10 {
				response, err := m.DeleteRange(harness.Context(t), &pb.DeleteRangeRequest{Key: folderKey(folder+1, 0), RangeEnd: folderKey(folder+10, 0)})
				harness.Check(t, "deleting", err)
				keys, last = keys-response.Deleted, response.Header.Revision
			}
			_, err := m.Compact(harness.Context(t), &pb.CompactionRequest{Revision: last})
			harness.Check(t, "compacting", err)
			var reached time.Duration
			for compacted := time.Now(); time.Since(compacted) < 2*time.Minute; time.Sleep(200 * time.Millisecond) {
				if reached == 0 && harness.DiskUse(t, m.Dir) < peak*3/10 {
					reached = time.Since(compacted)
				}
			}
			finish()
			use := harness.DiskUse(t, m.Dir)
			t.Logf("below 30%% after %v; after two minutes %d MiB, %d%% of the peak", reached.Round(time.Second), use>>20, use*100/peak)
			if reached == 0 || use >= peak*3/10 {
				t.Error("the space did not come back")
			}
			left := read(t, m, &pb.RangeRequest{Key: folderKey(0, 0), RangeEnd: folderKey(spaceFolders, 0), KeysOnly: true})
			wantEqual(t, "keys left", int64(len(left.Kvs)), keys)
		})
	}
}

func folderKey(folder int, n int64) []byte { return fmt.Appendf(nil, "/%03d/%09d", folder, n) }

// loadFolders puts random values, each batch with a key in every folder.
func loadFolders(t *testing.T, m *harness.Member, batches int) (keys int64) {
	var next atomic.Int64
	var loading sync.WaitGroup
	for range 4 {
		loading.Go(func() {
			for n := next.Add(1); n <= int64(batches); n = next.Add(1) {
				request := &pb.TxnRequest{}
				for i := range spaceBatch {
					value := make([]byte, spaceValueBytes)
					_, _ = rand.Read(value)
					request.Success = append(request.Success, harness.PutOp(&pb.PutRequest{Key: folderKey(i%spaceFolders, n), Value: value}))
				}
				if _, err := m.Txn(t.Context(), request); err != nil {
					t.Errorf("putting batch %d: %v", n, err)
					return
				}
			}
		})
	}
	loading.Wait()
	return int64(batches) * spaceBatch
}

// probe reads a key that stays, and may put one among them, twenty times a second.
func probe(t *testing.T, m *harness.Member, writes bool) (finish func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var latencies []time.Duration
	var probing sync.WaitGroup
	probing.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			key, began := folderKey(i*10%spaceFolders, 1), time.Now()
			response, err := m.Range(t.Context(), &pb.RangeRequest{Key: key})
			if err == nil && writes {
				_, err = m.Put(t.Context(), &pb.PutRequest{Key: key, Value: make([]byte, spaceValueBytes)})
			}
			if err != nil || response.Count != 1 {
				t.Errorf("probing %s: %v", key, cmp.Or(err, os.ErrNotExist))
				return
			}
			latencies = append(latencies, time.Since(began))
			time.Sleep(50 * time.Millisecond)
		}
	})
	return func() {
		cancel()
		probing.Wait()
		slices.Sort(latencies)
		if n := len(latencies); n > 0 {
			t.Logf("%d probes: median %v, 99th percentile %v, longest %v", n, latencies[n/2], latencies[n*99/100], latencies[n-1])
		}
	}
}
