package wal

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

// openAndLog opens the files, and returns what Open logged.
func (files image) openAndLog(t *testing.T, want model) string {
	t.Helper()
	var log strings.Builder
	_, logs, err := Open(files.restore(t), Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	check(t, err)
	if !want.is(logs) {
		t.Fatal("recovered the wrong logs")
	}
	return log.String()
}

func wantCutLogged(t *testing.T, log, message, name string, offset, bytes int64) {
	t.Helper()
	want := fmt.Sprintf("%s off the end of the WAL\" file=memory/%s offset=%d bytes=%d\n", message, name, offset, bytes)
	if !strings.HasSuffix(log, want) || strings.Count(log, "\n") != 1 {
		t.Fatalf("logged %q, want one line that ends in %q", log, want)
	}
}

const (
	tornWriteCut   = `level=WARN msg="cutting an incomplete write`
	unusedSpaceCut = `level=INFO msg="cutting unused space`
)

func TestEveryBitOfTheLastWriteIsGuarded(t *testing.T) {
	dir := simdisk.New()
	w := open(t, dir, 0, model{})
	// The middle sector is all zeros but for its marks, and the last is mostly padding.
	w.put(appendOne(1, 1, make([]byte, 2*payloadBytes)))
	files, last := capture(t, dir), *w.segments.last()
	for bit := range last.length * 8 {
		data := bytes.Clone(files[last.name()][:last.length])
		data[bit/8] ^= 1 << (bit % 8)
		files.with(last.name(), data).wantRefusal(t, last.name(), "is damaged: the write at offset 0 ")
	}
}

// randomHistory returns a WAL that has recycled segments, and cut torn writes off.
func randomHistory(t *testing.T, r *rand.Rand) (*subject, *simdisk.Dir) {
	dir, options := simdisk.New(), Options{SegmentBytes: 3000 << r.IntN(3)}
	for {
		w, logs, err := Open(dir, options)
		check(t, err)
		s := &subject{WAL: w, t: t, want: logs}
		for range 1 + r.IntN(30) {
			s.put(s.want.copies(s.LogsToRewrite())...)
			s.put(s.want.randomUpdates(r)...)
		}
		if r.IntN(3) == 0 {
			return s, dir
		}
		dir.FailAfter(1)
		if s.Write(s.want.randomUpdates(r)) == nil {
			t.Fatal("the sync did not fail")
		}
		dir.Crash(r)
	}
}

// TestDamageAfterACrashIsReportedOrHarmless flips one bit, or overwrites a run of
// bytes that is too short to reach both marks of a sector.
func TestDamageAfterACrashIsReportedOrHarmless(t *testing.T) {
	var reported, harmless int
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		w, dir := randomHistory(t, r)
		files, last := capture(t, dir), *w.segments.last()
		for range min(40, len(files[last.name()])) {
			original := files[last.name()]
			data := bytes.Clone(original)
			at := min(max(0, last.length+600-r.Int64N(2500)), int64(len(data)-1))
			if r.IntN(2) == 0 {
				data[at] ^= 1 << r.IntN(8)
			} else {
				copy(data[at:], randomBytes(r, 1+r.IntN(payloadBytes)))
			}
			changed := files.with(last.name(), data)
			_, logs, err := Open(changed.restore(t), Options{})
			switch hit := !bytes.Equal(data[:last.length], original[:last.length]); {
			case hit && err != nil:
				changed.wantRefusal(t, last.name(), "is damaged")
				reported++
			case !hit && err == nil && w.want.is(logs):
				harmless++
			default:
				t.Fatalf("seed %d: damage at %d of a log that ends at %d: Open returned %v", seed, at, last.length, err)
			}
		}
	}
	if min(reported, harmless) < 100 {
		t.Errorf("only %d cases were reported, and %d harmless", reported, harmless)
	}
}

func TestAnySectorOfALaterWriteShowsDamage(t *testing.T) {
	s := newSample(t)
	last := s.segments[len(s.segments)-1]
	for kept := s.lastWriteAt; kept < last.length; kept += disk.SectorBytes {
		data := make([]byte, last.length)
		copy(data[kept:], s.crashed[last.name()][kept:][:disk.SectorBytes])
		s.crashed.with(last.name(), data).wantRefusal(t, last.name(), "is damaged: the write at offset 0 ")
	}
}

// wantEveryTearRecovered makes one more write, and opens each mixture of its
// sectors with those of under, which is what the last segment showed before.
func wantEveryTearRecovered(t *testing.T, w *subject, dir disk.Dir, under []byte) {
	t.Helper()
	const sectors = 5
	name, start, before := w.segments.last().name(), w.segments.last().length, w.want
	end := start + sectors*disk.SectorBytes
	under = append(bytes.Clone(under), make([]byte, max(0, end-int64(len(under))))...)
	w.put(appendOne(9, 1, make([]byte, (sectors-1)*payloadBytes)))
	if *w.segments.last() != (segment{w.segments.last().number, end}) {
		t.Fatalf("the write does not end at %d of %s", end, name)
	}
	files := capture(t, dir)
	for arrived := range 1<<sectors - 1 {
		data, tornBytes := bytes.Clone(under), int64(0)
		for i := range int64(sectors) {
			if at := start + i*disk.SectorBytes; arrived>>i&1 == 1 {
				tornBytes = (i + 1) * disk.SectorBytes
				copy(data[at:], files[name][at:start+tornBytes])
			}
		}
		log := files.with(name, data).openAndLog(t, before)
		if arrived == 0 {
			wantCutLogged(t, log, unusedSpaceCut, name, start, int64(len(data))-start)
		} else {
			wantCutLogged(t, log, tornWriteCut, name, start, tornBytes)
		}
	}
	for size := start + 1; size < end; size += 101 {
		files.with(name, files[name][:size]).openAndLog(t, before)
	}
}

func TestEveryTearIsRecoveredAndLogged(t *testing.T) {
	t.Run("over zeros", func(t *testing.T) {
		dir := simdisk.New()
		w := open(t, dir, 0, model{})
		w.put(appendOne(1, 1, nil))
		wantEveryTearRecovered(t, w, dir, capture(t, dir)[w.segments.last().name()])
	})
	t.Run("in a recycled segment", func(t *testing.T) {
		dir := simdisk.New()
		w := open(t, dir, 5000, model{})
		// The file's old frames have the very offsets and size of the new one.
		for i := raftimpl.Index(1); w.segments.last().number < 5; i++ {
			w.put(appendAndCut(1, i, make([]byte, 4*payloadBytes)))
		}
		under := capture(t, dir)[w.segments.last().name()]
		if !slices.ContainsFunc(under, func(b byte) bool { return b != 0 }) {
			t.Fatal("the segment is not a recycled one")
		}
		wantEveryTearRecovered(t, w, dir, under)
	})
	// Some file systems show a block's old contents if the power fails while a file grows.
	t.Run("over a write that was cut off", func(t *testing.T) {
		for lost := range 5 {
			dir := simdisk.New()
			w := open(t, dir, 0, model{})
			w.put(appendOne(1, 1, bytes.Repeat([]byte{1}, 4*payloadBytes)))
			files, name := capture(t, dir), w.segments.last().name()
			clear(files[name][lost*disk.SectorBytes:][:disk.SectorBytes])
			restarted := files.restore(t)
			wantEveryTearRecovered(t, open(t, restarted, 0, model{}), restarted, files[name])
		}
	})
}

func TestNothingIsLoggedWithoutACut(t *testing.T) {
	s := newSample(t)
	dir := s.crashed.restore(t)
	open(t, dir, 0, s.all)
	if log := capture(t, dir).openAndLog(t, s.all); log != "" {
		t.Errorf("logged %q", log)
	}
}

// A killed process leaves every sector that it wrote, so a frame that takes
// several calls must not look whole before the last.
func TestKillBetweenTheChunksOfAWrite(t *testing.T) {
	update := appendOne(1, 1, make([]byte, chunkBytes+1000))
	for calls := range 4 {
		memory := simdisk.New()
		dir := &process{Dir: memory, changesLeft: -1}
		w := open(t, dir, 0, model{})
		dir.changesLeft = calls
		if err := w.Write([]Update{update}); !errors.Is(err, errKilled) {
			t.Fatalf("after %d calls: %v", calls, err)
		}
		if calls == 3 { // Only the sync is missing.
			w.want = w.want.after(update)
		}
		open(t, memory, 0, w.want)
	}
}

func TestRecordsOfEveryLength(t *testing.T) {
	dir := simdisk.New()
	w := open(t, dir, 0, model{})
	for n := range raftimpl.Index(3 * payloadBytes) {
		check(t, w.Write([]Update{appendOne(1, n+1, bytes.Repeat([]byte{byte(n)}, int(n)+1))}))
	}
	_, logs, err := Open(dir, Options{})
	check(t, err)
	entries := logs[LogID{Group: 1}].Entries
	if len(entries) != 3*payloadBytes {
		t.Fatalf("%d entries came back", len(entries))
	}
	for n, e := range entries {
		if !bytes.Equal(e.Data, bytes.Repeat([]byte{byte(n)}, n+1)) {
			t.Fatalf("the entry of %d bytes has changed", n+1)
		}
	}
}
