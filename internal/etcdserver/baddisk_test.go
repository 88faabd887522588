package etcdserver

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/disk/disktest"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
)

// Each operation fails only once, so a member that tried again would seem to succeed.
func TestOneFailedWriteOrSyncStopsAMember(t *testing.T) {
	for _, test := range []struct {
		folder, doing string
		op            disktest.Op
	}{
		{"wal", "writing the Raft log", disktest.Write},
		{"wal", "writing the Raft log", disktest.Sync},
		{"journal", "writing the journal's checkpoint", disktest.Write},
		{"journal", "writing the journal's checkpoint", disktest.Sync},
		{"journal", "writing the journal's checkpoint", disktest.Rename},
		{"journal", "writing the journal's checkpoint", disktest.SyncDir},
	} {
		t.Run(fmt.Sprint(test.folder, " ", test.op), func(t *testing.T) {
			t.Parallel()
			var armed, struck atomic.Bool
			c := loneConfig(t)
			c.SnapshotCount = 5
			c.wrapDisk = func(dir disk.Dir) disk.Dir {
				return disktest.Faulty{Dir: dir, Fails: func(op disktest.Op) bool {
					return op == test.op && filepath.Base(dir.Path("")) == test.folder && armed.Load() && !struck.Swap(true)
				}}
			}
			m := startLone(t, c)
			put := func(key int) error {
				_, err := m.KV.Put(t.Context(), &pb.PutRequest{Key: fmt.Appendf(nil, "%06d", key)})
				return err
			}
			acknowledged := 0
			for ; acknowledged < 10; acknowledged++ {
				if err := put(acknowledged); err != nil {
					t.Fatal(err)
				}
			}
			armed.Store(true)
			for put(acknowledged) == nil {
				if acknowledged++; test.folder == "wal" || acknowledged > 5000 {
					t.Fatalf("write %d was acknowledged", acknowledged)
				}
				// A checkpoint waits seconds for a flush.
				time.Sleep(10 * time.Millisecond)
			}
			err := <-m.Failed()
			if text := err.Error(); !errors.Is(err, syscall.EIO) || !strings.HasPrefix(text, test.doing) ||
				!strings.Contains(text, filepath.Join(c.DataDir, "member", test.folder)) || !strings.HasSuffix(text, "check the disk, then restart") {
				t.Errorf("the member stopped with %q", text)
			}
			for range 20 {
				if err := put(acknowledged); !errors.Is(err, request.ErrStopped) {
					t.Errorf("a later write got %v", err)
				}
			}
			_ = m.Close() // It repeats a failure of the WAL.

			m = startLone(t, c)
			all, err := m.KV.Range(t.Context(), &pb.RangeRequest{Key: []byte{0}, RangeEnd: fmt.Appendf(nil, "%06d", acknowledged)})
			if err := errors.Join(err, put(acknowledged), m.Close()); err != nil || all.Count != int64(acknowledged) {
				t.Errorf("%d of %d keys are left, error %v", all.GetCount(), acknowledged, err)
			}
		})
	}
}

func startLone(t *testing.T, c Config) *Member {
	t.Helper()
	m, err := Start(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	<-m.Ready()
	return m
}
