package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"github.com/spf13/pflag"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	historyKey = "rewritten"
	// sampledVersions is about how many old revisions are read back.
	sampledVersions = 1000
)

type historySettings struct{ versions, valueBytes, clients int }

func parseHistoryFlags() (s historySettings) {
	pflag.IntVar(&s.versions, "versions", 50_000, "how often the key is written")
	pflag.IntVar(&s.valueBytes, "value-bytes", 100_000, "size of each value")
	pflag.IntVar(&s.clients, "clients", 64, "clients, each with one put in flight")
	pflag.Parse()
	requireFlags(min(s.versions, s.valueBytes, s.clients) > 0, "which must be positive")
	return s
}

// history is the versions of one key on a cluster of one.
type history struct {
	historySettings
	t      harness.T
	member *harness.Member

	// mu guards the rest while the clients write.
	mu             sync.Mutex
	oldest, newest numberedPut
	sample         []numberedPut
}

// numberedPut says which revision a put got. Its number gives its value.
type numberedPut struct {
	number   int
	revision int64
}

func measureHistory(t harness.T, s historySettings) {
	harness.Check(t, "making sure of room for --versions and --value-bytes", checkFreeSpace(roomFor(s.versions, s.valueBytes)))
	c := harness.Start(t, harness.Subject(t), 1, noQuota)
	h := &history{historySettings: s, t: t, member: c.Members[0]}
	fmt.Printf("%d CPUs, %d clients, %d versions of %d bytes\n", runtime.NumCPU(), s.clients, s.versions, s.valueBytes)
	h.write()
	measureRestart(t, c, []byte("restarted"))
	stop := trackPeaks(t, h.member)
	h.verifyNewest()
	h.verifySample()
	h.discard()
	fmt.Printf("  peaks after the restart: %v\n", stop())
}

// value returns random bytes that depend only on the put's number.
func (h *history) value(number int) []byte {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64(number))
	value := make([]byte, h.valueBytes)
	_, _ = rand.NewChaCha8(seed).Read(value) // It never fails.
	return value
}

func (h *history) write() {
	stop := trackPeaks(h.t, h.member)
	began := time.Now()
	together(h.t, h.clients, func(ctx context.Context, n int) (bool, error) {
		if n >= h.versions {
			return false, nil
		}
		response, err := h.member.Put(ctx, &pb.PutRequest{Key: []byte(historyKey), Value: h.value(n)})
		if err != nil {
			return false, fmt.Errorf("put %d: %w", n, err)
		}
		h.record(numberedPut{n, response.Header.Revision})
		return true, nil
	})
	rate := float64(h.versions) / time.Since(began).Seconds()
	fmt.Printf("  writing: %.0f versions a second, %.1f MB/s\n", rate, rate*float64(h.valueBytes)/1e6)
	fmt.Printf("  peaks: %v\n", stop())
	printDiskUse("disk use", largestDiskUse(h.t, h.member), int64(h.versions)*int64(h.valueBytes), "written")
}

func (h *history) record(p numberedPut) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.oldest.revision == 0 || p.revision < h.oldest.revision {
		h.oldest = p
	}
	if p.revision > h.newest.revision {
		h.newest = p
	}
	if p.number%max(h.versions/sampledVersions, 1) == 0 {
		h.sample = append(h.sample, p)
	}
}

func (h *history) read(revision int64) (*pb.RangeResponse, error) {
	return h.member.Range(harness.Context(h.t), &pb.RangeRequest{Key: []byte(historyKey), Revision: revision})
}

// verify checks a read at a revision. Nothing else was written meanwhile, so a put's revision also gives its version.
func (h *history) verify(revision int64, want numberedPut) {
	got, err := h.read(revision)
	harness.Check(h.t, fmt.Sprint("reading at revision ", revision), err)
	if len(got.Kvs) != 1 || got.Kvs[0].ModRevision != want.revision || got.Kvs[0].Version != want.revision-h.oldest.revision+1 ||
		!bytes.Equal(got.Kvs[0].Value, h.value(want.number)) {
		h.t.Fatalf("a read at revision %d did not give what was written at revision %d", revision, want.revision)
	}
}

func (h *history) verifyNewest() {
	if revisions := h.newest.revision - h.oldest.revision + 1; revisions != int64(h.versions) {
		h.t.Fatalf("%d puts took %d revisions", h.versions, revisions)
	}
	h.verify(0, h.newest)
}

func (h *history) verifySample() {
	began := time.Now()
	for _, p := range h.sample {
		h.verify(p.revision, p)
	}
	fmt.Printf("  verified: the newest version, and %d old revisions at %.2f ms each\n", len(h.sample), in(time.Millisecond, time.Since(began))/float64(len(h.sample)))
}

// discard compacts and defragments, and checks that only the newest version is left.
func (h *history) discard() {
	fmt.Printf("  a compaction: %.1f s\n", compactAll(h.t, h.member).Seconds())
	began := time.Now()
	_, err := h.member.Defragment(h.t.Context(), &pb.DefragmentRequest{})
	harness.Check(h.t, "defragmenting", err)
	fmt.Printf("  a defragmentation: %.1f s\n", time.Since(began).Seconds())
	fmt.Printf("  disk use afterwards: %.1f MB\n", float64(largestDiskUse(h.t, h.member))/1e6)
	h.verifyNewest()
	if _, err := h.read(h.oldest.revision); !errors.Is(err, rpctypes.ErrGRPCCompacted) {
		h.t.Fatalf("a read of a compacted revision gave the error %v", err)
	}
}
