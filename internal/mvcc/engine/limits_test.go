package engine

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/dgraph-io/badger/v4"
	"golang.org/x/sys/unix"

	"github.com/hmetcd/hmetcd/internal/disk"
)

// processLimit is a setting of ulimit.
type processLimit struct {
	name, symptom string
	resource      int
	value         uint64
}

var processLimits = []processLimit{
	{"file size", "file too large", unix.RLIMIT_FSIZE, tableBytes * 3 / 4},
	{"open files", "too many open files", unix.RLIMIT_NOFILE, 0},
}

func (l processLimit) prepare(t *testing.T) (impose, lift func()) {
	var usual unix.Rlimit
	check(t, unix.Getrlimit(l.resource, &usual))
	set := func(value uint64) {
		if err := unix.Setrlimit(l.resource, &unix.Rlimit{Cur: value, Max: usual.Max}); err != nil {
			t.Error(err)
		}
	}
	lift = func() { set(usual.Cur) }
	t.Cleanup(lift)
	return func() { set(l.value) }, lift
}

// eavesdropper hears what Badger says at the debug level, before the engine does.
type eavesdropper struct {
	badger.Logger
	hear func(format string)
}

func (e eavesdropper) Debugf(format string, args ...any) {
	e.hear(format)
	e.Logger.Debugf(format, args...)
}

const flushedEntries = 1000

// ballast returns entries whose values stay in the tables, and take this many bytes there.
func ballast(space Space, bytes int) (entries []Entry) {
	const each = 512 << 10
	for i := range bytes / each {
		entries = append(entries, Entry{Space: space, Key: fmt.Appendf(nil, "%03d", i), Value: noise(i, each)})
	}
	return entries
}

// openDoomed returns an engine with flushed entries, which make a table and a half.
// A failure keeps its directory in use, so reopen moves that.
func openDoomed(t *testing.T, hear func(format string)) (b *Badger, reopen func() *Badger) {
	parent := t.TempDir()
	files, err := disk.OpenDir(filepath.Join(parent, "before"))
	check(t, err)
	b, err = openBadger(files, slog.New(slog.DiscardHandler), func(o *badger.Options) { o.Logger = eavesdropper{o.Logger, hear} })
	check(t, err)
	writeSequence(t, b, 0, flushedEntries)
	write(t, b, Entry{Space: 2, Key: []byte("large"), Value: noise(0, 5<<20)})
	write(t, b, ballast(4, tableBytes*3/2)...)
	check(t, b.flushToLevelZero())
	return b, func() *Badger {
		check(t, os.Rename(b.dir, filepath.Join(parent, "after")))
		return open(t, filepath.Join(parent, "after"))
	}
}

func expectFlushedEntries(t *testing.T, b *Badger) {
	t.Helper()
	if n := survivors(t, b); n < flushedEntries {
		t.Errorf("%d of %d entries are left", n, flushedEntries)
	}
	if e, _, err := b.Get(2, []byte("large"), Latest); !bytes.Equal(e.Value, noise(0, 5<<20)) {
		t.Errorf("got%s, error %v", describe(e), err)
	}
	expectEntries(t, "the values in the tables", scan(t, b, Range{Space: 4}, Latest), ballast(4, tableBytes*3/2))
}

func expectFailure(t *testing.T, b *Badger, symptom string, errs ...error) {
	t.Helper()
	_, errWrite := b.Write([]Entry{{Space: 3, Key: []byte("late")}})
	_, errFlushed := b.Flushed()
	for i, err := range append(errs, errWrite, errFlushed, b.AwaitFailure(t.Context()), b.Close()) {
		if !errors.Is(err, ErrFailed) || !strings.Contains(err.Error(), symptom) || strings.Contains(err.Error(), "\n") {
			t.Errorf("call %d returned %v, want one line about %q", i, err, symptom)
		}
	}
}

func awaitTableWriters() {
	stacks := make([]byte, 1<<20)
	for bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("created by github.com/dgraph-io/badger/v4.(*levelsController).subcompact")) {
		time.Sleep(time.Millisecond)
	}
}

// The limit is lifted before Badger does anything that would report it.
func TestACompactionThatLosesATableIsAbandoned(t *testing.T) {
	if ranApart(t) {
		return
	}
	for _, limit := range processLimits {
		t.Run(limit.name, func(t *testing.T) {
			impose, lift := limit.prepare(t)
			idle := make(chan struct{})
			b, reopen := openDoomed(t, func(format string) {
				if strings.Contains(format, "LOG Compact. Added") {
					<-idle
					impose()
				} else if strings.HasPrefix(format, "Discard stats:") {
					awaitTableWriters()
					lift()
				}
			})
			// Nothing else may meet the limit, so Badger's own compactors find the tables with no call under way.
			for range levelZeroTables - 1 {
				write(t, b, Entry{Space: 3, Key: []byte("k")})
				check(t, b.flushToLevelZero())
			}
			close(idle)
			for b.health.failure() == nil && b.db.Levels()[0].NumTables > 0 {
				time.Sleep(time.Millisecond)
			}
			if expectFlushedEntries(t, b); t.Failed() {
				return
			}
			expectFailure(t, b, "of its 2 tables")
			expectFlushedEntries(t, reopen())
		})
	}
}

func TestALimitEndsWritingAndNotReading(t *testing.T) {
	if ranApart(t) {
		return
	}
	for _, limit := range processLimits {
		for met, filedBytes := range map[string]int{"a memtable": math.MaxInt, "a value file": minFiledBytes} {
			t.Run(limit.name+" in "+met, func(t *testing.T) {
				impose, lift := limit.prepare(t)
				b, reopen := openDoomed(t, func(string) {})
				b.writer.filedBytes = filedBytes
				write(t, b, Entry{Space: 3, Key: []byte("unflushed")})
				impose()
				var err error
				for i := 0; err == nil; i++ {
					_, err = b.Write([]Entry{{Space: 3, Key: []byte("k"), Version: Version(i + 1), Value: padding[:]}})
				}
				lift()
				expectFlushedEntries(t, b)
				_, errCollect := b.Collect(t.Context(), true)
				expectFailure(t, b, limit.symptom, err, errCollect, b.Flush(), b.Reclaim(t.Context()))
				expectFlushedEntries(t, reopen())
			})
		}
	}
}

// Badger would try again for ever.
func TestCloseEndsIfItCannotFlush(t *testing.T) {
	if ranApart(t) {
		return
	}
	for _, limit := range processLimits {
		t.Run(limit.name, func(t *testing.T) {
			impose, lift := limit.prepare(t)
			b, reopen := openDoomed(t, func(string) {})
			write(t, b, ballast(3, tableBytes)...)
			impose()
			err := b.Close()
			if lift(); !errors.Is(err, ErrFailed) || !strings.Contains(err.Error(), limit.symptom) {
				t.Errorf("got %v", err)
			}
			expectFlushedEntries(t, reopen())
		})
	}
}

func TestOpenRefusesALowLimitOnFileSize(t *testing.T) {
	if ranApart(t) {
		return
	}
	impose, lift := processLimits[0].prepare(t)
	impose()
	_, err := OpenBadger(t.TempDir(), slog.New(slog.DiscardHandler))
	if lift(); err == nil || !strings.Contains(err.Error(), "the limit on file size is 3145728 bytes") {
		t.Errorf("got %v", err)
	}
}
