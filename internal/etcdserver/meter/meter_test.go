package meter

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, h prometheus.Histogram) *dto.Histogram {
	t.Helper()
	var sample dto.Metric
	must(t, h.Write(&sample))
	return sample.Histogram
}

func TestTheWALsWritesAndSyncsAreCountedInNewFilesAndOld(t *testing.T) {
	m := New()
	dir := m.WAL(simdisk.New())
	if f, err := dir.Open("log"); f != nil || !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("a missing file gave %v and the error %v", f, err)
	}
	created, err := dir.Create("log")
	must(t, err)
	_, err = created.WriteAt([]byte("abc"), 0)
	must(t, errors.Join(err, created.Sync(), created.Close()))
	opened, err := dir.Open("log")
	must(t, err)
	_, err = opened.WriteAt([]byte("de"), 3)
	must(t, errors.Join(err, opened.Sync(), opened.Close()))
	if written, syncs := m.WALBytes.Load(), read(t, m.WALSyncs).GetSampleCount(); written != 5 || syncs != 2 {
		t.Errorf("counted %d bytes and %d syncs", written, syncs)
	}
}

// slowEngine takes 2 s for a write, and 3 s for a flush that fails.
type slowEngine struct{ engine.Engine }

func (slowEngine) Write([]engine.Entry) (engine.Ticket, error) {
	time.Sleep(2 * time.Second)
	return 0, nil
}

func (slowEngine) Flush() error {
	time.Sleep(3 * time.Second)
	return syscall.EIO
}

func TestTheEnginesFlushesAndItsWritesThatAreNotEmptyAreTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New()
		e := m.Engine(slowEngine{})
		for _, entries := range [][]engine.Entry{nil, {{Key: []byte("k")}}} {
			_, err := e.Write(entries)
			must(t, err)
		}
		if err := e.Flush(); !errors.Is(err, syscall.EIO) {
			t.Errorf("the flush got the error %v", err)
		}
		if writes, flushes := read(t, m.EngineWrites).GetSampleSum(), read(t, m.EngineFlushes).GetSampleSum(); writes != 2 || flushes != 3 {
			t.Errorf("timed %v s of writes and %v s of flushes", writes, flushes)
		}
	})
}
