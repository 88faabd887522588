package integration

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sys/unix"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	// The heap's keys fill several tables, so a compaction lasts long enough to be caught. Its values go to a value file.
	heapValues     = 256
	heapKeyBytes   = 48 << 10
	heapValueBytes = 48 << 10
	loadValueBytes = 8 << 10
)

// shortage is something that is taken from a running member, and given back.
type shortage struct {
	name         string
	impose, lift func(t *testing.T, pid int, disk string)
}

func limitTo(resource int, value uint64) func(*testing.T, int, string) {
	return func(t *testing.T, pid int, _ string) {
		var limit unix.Rlimit
		harness.Check(t, "reading a limit", unix.Getrlimit(resource, &limit))
		limit.Cur = min(value, limit.Max)
		if err := unix.Prlimit(pid, resource, &limit, nil); !errors.Is(err, unix.ESRCH) {
			harness.Check(t, "setting a limit", err)
		}
	}
}

var shortages = []shortage{
	{"space", func(t *testing.T, _ int, disk string) { fillDisk(t, disk, 0) }, func(t *testing.T, _ int, disk string) { makeRoom(t, disk) }},
	{"file size", limitTo(unix.RLIMIT_FSIZE, 1<<20), limitTo(unix.RLIMIT_FSIZE, unix.RLIM_INFINITY)},
	{"open files", limitTo(unix.RLIMIT_NOFILE, 0), limitTo(unix.RLIMIT_NOFILE, unix.RLIM_INFINITY)},
}

// receipts remembers the keys whose puts were acknowledged. A value follows from its key.
type receipts struct {
	mu    sync.Mutex
	sizes map[string]int
}

func (r *receipts) put(ctx context.Context, m *harness.Member, key string, size int) error {
	_, err := m.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: harness.Noise(key, size)})
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sizes[key] = size
	}
	return err
}

func (r *receipts) verify(t *testing.T, m *harness.Member) {
	t.Helper()
	for key, size := range r.sizes {
		if kvs := read(t, m, &pb.RangeRequest{Key: []byte(key)}).Kvs; len(kvs) != 1 || !bytes.Equal(kvs[0].Value, harness.Noise(key, size)) {
			t.Fatalf("the acknowledged key %.20s is lost or altered", key)
		}
	}
}

// keepWriting puts new keys until stop, whatever the answers.
func (r *receipts) keepWriting(t *testing.T, m *harness.Member) (acknowledged *atomic.Int64, stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	acknowledged = new(atomic.Int64)
	for writer := range writersPerMember {
		writing.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				if r.put(ctx, m, fmt.Sprintf("load/%d/%d", writer, i), loadValueBytes) == nil {
					acknowledged.Add(1)
				}
				time.Sleep(writePause)
			}
		})
	}
	stop = func() {
		cancel()
		writing.Wait()
	}
	t.Cleanup(stop)
	return acknowledged, stop
}

// TestAShortageLosesNothing is "make check-disks". There is one member, so no other copy can hide a loss.
func TestAShortageLosesNothing(t *testing.T) {
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("HMETCD_ROUNDS"), "1"))
	harness.Check(t, "reading HMETCD_ROUNDS", err)
	for round := range rounds {
		for _, s := range shortages {
			compacting := round%2 == 0
			t.Run(fmt.Sprint(s.name, map[bool]string{true: " in a compaction", false: " under writes"}[compacting]), func(t *testing.T) {
				t.Parallel()
				s.endure(t, compacting)
			})
		}
	}
}

func (s shortage) endure(t *testing.T, compacting bool) {
	disk := t.TempDir()
	if s.name == "space" {
		disk = smallDisk(t, 400)
	}
	data := filepath.Join(disk, "data")
	c := harness.Configure(t, harness.Subject(t), 1, "--data-dir="+data)
	c.StartAll()
	m, r := c.Members[0], &receipts{sizes: map[string]int{}}
	for i := range heapValues {
		harness.Check(t, "putting", r.put(harness.Context(t), m, fmt.Sprintf("heap/%03d/%*s", i, heapKeyBytes, ""), heapValueBytes))
	}
	if compacting {
		// The logs are cut at a start, so only the store holds the heap from then on.
		awaitShipped(c, heapValues*(heapKeyBytes+heapValueBytes))
		wantEqual(t, "exit status", m.Terminate(), 0)
		m.Restart()
	}
	acknowledged, stop := r.keepWriting(t, m)
	if compacting {
		pauseInACompaction(t, m, m.StoreFolder())
	} else {
		for goal := 1 + rand.Int64N(1500); acknowledged.Load() < goal && t.Context().Err() == nil; {
			time.Sleep(time.Millisecond)
		}
		m.Pause()
	}
	pid := m.PID()
	s.impose(t, pid, disk)
	m.Resume()

	stopped := func() bool { return syscall.Kill(m.PID(), 0) != nil }
	harness.Eventually(t, "NOSPACE or a stop", func() error {
		if stopped() {
			return nil
		}
		if status, err := m.Probe(); !strings.Contains(fmt.Sprint(status.GetErrors()), "NOSPACE") {
			return fmt.Errorf("there is no alarm (error %w)", err)
		}
		return nil
	})
	stop()
	s.lift(t, pid, disk)

	outcome := "NOSPACE"
	harness.Eventually(t, "the member to recover", func() error {
		if stopped() {
			outcome = s.explainStop(t, m)
			m.Restart()
		}
		return disarmAndPut(t, m, r)
	})
	t.Logf("it ended in %s", outcome)
	m.Kill()
	m.Restart()
	r.verify(t, m)
}

func awaitShipped(c *harness.Cluster, bytes int64) {
	c.AwaitRegions("the keys to reach their regions", func(regions []harness.Region) error {
		var held int64
		for _, region := range regions {
			held += region.Bytes
		}
		if held < bytes {
			return fmt.Errorf("they hold %d bytes", held)
		}
		return nil
	})
}

// pauseInACompaction freezes the member when it has begun the first of several full tables.
func pauseInACompaction(t *testing.T, m *harness.Member, store string) {
	old, _ := filepath.Glob(filepath.Join(store, "*.sst"))
	go func() { _, _ = m.Defragment(t.Context(), &pb.DefragmentRequest{}) }()
	for deadline := time.Now().Add(harness.Timeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		tables, _ := filepath.Glob(filepath.Join(store, "*.sst"))
		for _, table := range tables {
			if info, err := os.Stat(table); err == nil && info.Size() > 3<<20 && !slices.Contains(old, table) {
				m.Pause()
				return
			}
		}
	}
	t.Fatal("no compaction began")
}

// explainStop requires a last line that says what to do. Badger writes through
// mappings, so a disk that fills in the middle of one write is a SIGBUS instead.
func (s shortage) explainStop(t *testing.T, m *harness.Member) (how string) {
	status, lines := m.AwaitExit(), m.LogLines()
	if s.name == "space" && strings.Contains(strings.Join(lines, ""), "[signal SIGBUS") {
		return "SIGBUS"
	}
	last := lines[len(lines)-1]
	wantEqual(t, "exit status", status, 1)
	match(t, last, `"stopped by a failure".*`+s.name+`.*then restart`)
	return "a stop: " + last
}

func disarmAndPut(t *testing.T, m *harness.Member, r *receipts) error {
	ctx := harness.Context(t)
	raised, err := m.Alarm(ctx, &pb.AlarmRequest{Alarm: pb.AlarmType_NOSPACE})
	for _, a := range raised.GetAlarms() {
		_, err = m.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: a.MemberID, Alarm: a.Alarm})
	}
	if err == nil {
		// This fails if a stop is on its way.
		_, err = m.Defragment(ctx, &pb.DefragmentRequest{})
	}
	return cmp.Or(err, r.put(ctx, m, "recovered", loadValueBytes))
}
