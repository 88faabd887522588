package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dgraph-io/badger/v4"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/disk/disktest"
	"github.com/hmetcd/hmetcd/internal/expect"
)

// openFaulty returns an engine that asks fails before each change of its lists and value files.
func openFaulty(t *testing.T, fails func(disktest.Op) bool) *Badger {
	files, err := disk.OpenDir(t.TempDir())
	check(t, err)
	return openWith(t, disktest.Faulty{Dir: files, Fails: fails}, func(*badger.Options) {})
}

func expectValues(t *testing.T, b *Badger, want int64) {
	t.Helper()
	f, err := b.Footprint()
	check(t, err)
	expect.Equal(t, "values in the files", f.Values/filedValueBytes, want)
}

func TestCollectFreesWhatWasDiscardedOrErased(t *testing.T) {
	b := open(t, t.TempDir())
	write(t, b, filed("deleted", 1), filed("erased", 2), filed("kept", 3), filed("replaced", 4),
		filed("replaced", 5), Entry{Key: []byte("deleted"), Version: 6, Deleted: true})
	replaced := get(t, b, 0, []byte("replaced"), 4)[0]
	for discard, want := range []int64{4: 5, 5: 4, 6: 3} {
		if want > 0 {
			b.Discard(Version(discard))
			collectAll(t, b)
			expectValues(t, b, want)
		}
	}
	eraseAll(t, b, Range{Start: []byte("e"), End: []byte("f")}, 10)
	collectAll(t, b)
	expectValues(t, b, 2)
	_, err := b.Load(replaced)
	expect.Error(t, err, ErrDiscarded)

	// After a restart the discard point is zero, and Badger still has the records of the freed values.
	b = open(t, afterKill(t, b))
	write(t, b, filed("later", 7))
	collectAll(t, b)
	expectValues(t, b, 3)
	expectEntries(t, "Scan", scan(t, b, Range{}, Latest), []Entry{filed("kept", 3), filed("later", 7), filed("replaced", 5)})
}

func TestCollectFreesNothingIfATableIsDamaged(t *testing.T) {
	// The survey never reads the oldest record, so only the table's checksum can tell.
	oldest := Entry{Key: []byte("k"), Version: 1, Value: []byte("the oldest value")}
	entries := []Entry{oldest}
	for v := range Version(2 * stepsPerSeek) {
		entries = append(entries, filed("k", v+2))
	}
	dir, path, table := tableWith(t, entries...)
	b := open(t, dir)
	flip(t, path, table, bytes.Index(table, oldest.Value))
	b.Discard(100)
	_, err := b.Collect(t.Context(), true)
	expect.Error(t, err, ErrDamaged)
	expect.Error(t, b.Damage(), ErrDamaged)

	// Nor does it once a compaction has left only good tables.
	compact(t, b)
	_, err = b.Collect(t.Context(), true)
	expect.Error(t, err, ErrDamaged)
	expectValues(t, b, 2*stepsPerSeek)
}

func TestCollectFlushesAReplacementBeforeItFreesTheValue(t *testing.T) {
	b, replacement := open(t, t.TempDir()), Entry{Key: []byte("k"), Version: 2}
	write(t, b, filed("k", 1))
	check(t, b.Flush())
	write(t, b, replacement)
	b.Discard(2)
	collectAll(t, b)
	expectValues(t, b, 0)
	expectEntries(t, "after a kill", scan(t, open(t, afterKill(t, b)), Range{}, Latest), []Entry{replacement})
}

func TestCollectFreesNothingIfAReplacementCannotBeFlushed(t *testing.T) {
	if ranApart(t) {
		return
	}
	var failsOnce atomic.Bool
	b := openFaulty(t, func(disktest.Op) bool { return failsOnce.Swap(false) })
	write(t, b, filed("k", 1))
	check(t, b.Flush())
	write(t, b, Entry{Key: []byte("k"), Version: 2})
	b.Discard(2)
	failsOnce.Store(true)
	_, err := b.Collect(t.Context(), true)
	expect.Error(t, err, ErrFailed)
	expectEntries(t, "after a restart", scan(t, open(t, afterKill(t, b)), Range{}, Latest), []Entry{filed("k", 1)})
}

// A survey can see the first requests of a Write that has not returned, and that Flush therefore would not wait for.
func TestASurveyIsNotConfirmedBeforeAWriteThatItSawIsFlushed(t *testing.T) {
	var stalls atomic.Bool
	stalled, resume := make(chan struct{}), make(chan struct{})
	b := openFaulty(t, func(disktest.Op) bool {
		if stalls.Swap(false) {
			close(stalled)
			<-resume
		}
		return false
	})
	key := []byte("k")
	write(t, b, Entry{Key: key, Value: noise(1, 2<<20)})
	check(t, b.Flush())

	// The ballast pushes the deletion out in a request of its own, and the last value stalls.
	entries := append([]Entry{{Key: key, Deleted: true}}, ballast(1, 2*maxRequestBytes)...)
	stalls.Store(true)
	var calls sync.WaitGroup
	calls.Go(func() {
		if _, err := b.Write(append(entries, filed("last", 1))); err != nil {
			t.Error(err)
		}
	})
	<-stalled
	time.AfterFunc(100*time.Millisecond, func() { close(resume) })
	seen := get(t, b, 0, key, Latest)
	err := b.confirmSurvey(t.Context())
	calls.Wait()
	check(t, err)
	expectEntries(t, "what a survey would see", seen, nil)
	expectEntries(t, "after a kill", get(t, open(t, afterKill(t, b)), 0, key, Latest), nil)
}

// watchedContext tells of each call of Err, which a survey makes after each key.
type watchedContext struct {
	context.Context
	asked func()
}

func (c watchedContext) Err() error {
	c.asked()
	return c.Context.Err()
}

// Files are grouped by what the first survey found. If the second kept more, a group could outgrow the offsets of one file.
func TestLoweringTheDiscardPointAddsNothingToAPlan(t *testing.T) {
	b := open(t, t.TempDir())
	for v := range Version(10) {
		write(t, b, filed("k", v+1))
	}
	b.Discard(10)
	_, _, err := b.collectOnce(watchedContext{t.Context(), func() { b.Discard(0) }}, true)
	check(t, err)
	expectValues(t, b, 1)
}

func TestCollectWithoutRoomFreesDeadFilesAndLetsWritesResume(t *testing.T) {
	b := spreadAt(open(t, t.TempDir()), 300, 1)
	write(t, b, filed(string(hotKey), 1))
	write(t, b, hotVersions(2, 40)...)
	check(t, b.flushToLevelZero())
	b.Discard(40)
	// A directory that cannot be measured has no room for a write.
	b.health.dir = filepath.Join(b.dir, "missing")
	_, err := b.Collect(t.Context(), true)
	b.health.dir = b.dir
	check(t, err)
	expectValues(t, b, 0)
	write(t, b, hotVersion(41))
}

func TestCollectBesideReadsAndWrites(t *testing.T) {
	const keys, rounds, lag = 4, 12, 3
	b := spreadAt(open(t, t.TempDir()), 300, 1)
	// Each version is a version of every key. A reader holds reading, which keeps the discard point where it is.
	var reading sync.RWMutex
	var newest atomic.Uint64
	at := func(v Version) (entries []Entry) {
		for k := range keys {
			entries = append(entries, filed(fmt.Sprint(k), v))
		}
		return entries
	}
	read := func() error {
		reading.RLock()
		defer reading.RUnlock()
		v := Version(newest.Load())
		for _, want := range at(v) {
			got, _, err := b.Get(0, want.Key, v)
			if err == nil {
				got.Value, err = b.Load(got)
			}
			if err != nil || !sameEntry(got, want) {
				return errors.Join(err, fmt.Errorf("at version %d got%s", v, describe(got)))
			}
		}
		return nil
	}
	advance := func() error {
		v := Version(newest.Load() + 1)
		_, err := b.Write(at(v))
		newest.Store(uint64(v))
		if v%50 == 0 {
			reading.Lock()
			defer reading.Unlock()
			b.Discard(v - lag)
		}
		return err
	}
	check(t, advance())
	ctx, stop := context.WithCancel(t.Context())
	var users sync.WaitGroup
	defer users.Wait()
	defer stop()
	for _, use := range []func() error{read, read, advance} {
		users.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(50 * time.Microsecond) {
				if err := use(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for round := range rounds {
		for from := newest.Load(); newest.Load() < from+50 && !t.Failed(); {
			time.Sleep(time.Millisecond)
		}
		collectAll(t, b)
		if round == rounds/2 {
			compact(t, b)
		}
	}
	stop()
	users.Wait()
	b.Discard(Version(newest.Load()))
	collectAll(t, b)
	expectValues(t, b, keys)
	check(t, read())
}
