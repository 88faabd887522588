package engine

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/expect"
)

var hotKey = []byte("hot")

// hotVersion is a version of hotKey. Every tenth is a deletion.
func hotVersion(v Version) Entry {
	if v%10 == 0 {
		return Entry{Key: hotKey, Version: v, Deleted: true}
	}
	return Entry{Key: hotKey, Version: v, Value: fmt.Appendf(nil, "value %08d", v)}
}

func hotVersions(first, last Version) (entries []Entry) {
	for v := first; v <= last; v++ {
		entries = append(entries, hotVersion(v))
	}
	return entries
}

// eraseAll returns the number of calls that it took.
func eraseAll(t *testing.T, e Engine, r Range, limit int) (calls int) {
	t.Helper()
	for ; calls == 0 || r.Start != nil; calls++ {
		var err error
		r.Start, err = e.Erase(r, limit)
		check(t, err)
	}
	return calls
}

const smallSegmentBytes = 16 << 10

// longHistory writes versions of hotKey in rising runs, each of which is longer than a segment.
func longHistory(t *testing.T, seed uint64, versions Version, falling bool) *Badger {
	b := spreadAt(open(t, t.TempDir()), smallSegmentBytes, seed)
	runs := slices.Collect(slices.Chunk(hotVersions(1, versions), 1000))
	if falling {
		slices.Reverse(runs)
	}
	for _, run := range runs {
		write(t, b, run...)
	}
	return b
}

func inBothOrders(t *testing.T, test func(t *testing.T, falling bool)) {
	t.Run("rising", func(t *testing.T) { test(t, false) })
	t.Run("falling", func(t *testing.T) { test(t, true) })
}

func TestNoBadgerKeyHoldsMuchMoreThanASegment(t *testing.T) {
	const versions = 30_000
	expect.EachSeed(t, 1, func(t *testing.T, seed uint64) {
		inBothOrders(t, func(t *testing.T, falling bool) {
			b := longHistory(t, seed, versions, falling)
			// A sample comes within half a segment. The key itself also has a forward for each segment.
			sizes := storedBytes(t, b)
			if largest := slices.Max(slices.Collect(maps.Values(sizes))); largest > 2*smallSegmentBytes {
				t.Errorf("one Badger key holds %d bytes", largest)
			}
			if len(sizes) > versions/200 {
				t.Errorf("the history takes %d Badger keys", len(sizes))
			}
			want := hotVersions(1, versions)
			for i := 0; i < versions; i += 7 {
				expectEntries(t, "Get", get(t, b, 0, hotKey, want[i].Version), visible(want[i:i+1]))
			}
			slices.Reverse(want)
			expect.Equal(t, "History is complete", slices.EqualFunc(history(t, b, Range{}, Latest), want, sameEntry), true)

			// The last version is a deletion, and its segment is closed just above it.
			b.Discard(versions + 1)
			expectNothingStored(t, b)
		})
	})
}

// Processor time is compared, since other processes hardly change that. Quadratic work would take 16 times as much for each version.
func TestALongHistoryTakesLinearTime(t *testing.T) {
	inBothOrders(t, func(t *testing.T, falling bool) {
		measure := func(versions Version) map[string]time.Duration {
			each, last := map[string]time.Duration{}, processorTime(t)
			lap := func(what string) {
				now := processorTime(t)
				each[what], last = (now-last)/time.Duration(versions), now
			}
			b := longHistory(t, 1, versions, falling)
			lap("Write")
			// An export starts again below the last version that it has sent.
			var seen Version
			for at := versions; at > 0; {
				check(t, b.History(Range{}, at, func(e Entry) bool {
					seen, at = seen+1, e.Version-1
					return seen%1000 != 0
				}))
			}
			lap("History")
			eraseAll(t, b, Range{}, 1000)
			lap("Erase")
			expect.Equal(t, "versions", seen, versions)
			expectEntries(t, "after Erase", scan(t, b, Range{}, versions/2+1), nil)
			check(t, b.Close())
			return each
		}
		short, long := measure(10_000), measure(160_000)
		for what := range short {
			if long[what] > 6*short[what] {
				t.Errorf("%s takes %v for each version of a short history, and %v for each of a long one", what, short[what], long[what])
			}
		}
	})
}

func TestASegmentThatACrashCutOffIsFreed(t *testing.T) {
	b, first := open(t, t.TempDir()), hotVersion(1)
	write(t, b, first)
	b.writer.addTo(segmentID(b.writer.ticket()), record{stamp: stampOf(2), body: []byte("without a forward")})
	_, err := b.writer.finish()
	check(t, err)
	check(t, b.Close())

	b = open(t, b.dir)
	expectEntries(t, "History", history(t, b, Range{}, Latest), []Entry{first})
	write(t, b, hotVersions(2, 10)...)
	expectEntries(t, "the replayed version", get(t, b, 0, hotKey, 2), hotVersions(2, 2))
	b.Discard(11)
	expectNothingStored(t, b)
}

func TestAWriteThatMeetsADamagedForwardHidesNoLaterOne(t *testing.T) {
	b := spreadAt(open(t, t.TempDir()), 300, 1)
	write(t, b, hotVersions(1, 31)...)
	check(t, b.flushToLevelZero())
	path, table := soleFile(t, b.dir, tableExtension)
	storedKey := appendDataKey(nil, 0, hotKey)
	forward := b.writer.spread[string(storedKey)]
	flip(t, path, table, bytes.Index(table, appendRecord(nil, storedKey, forwardTo(forward.id, forward.from))))

	// The first write is sampled, and so reads the forward. The second is not.
	b.writer.untilSample = 0
	write(t, b, hotVersion(32))
	expect.Error(t, b.Damage(), ErrDamaged)
	b.writer.untilSample = math.MaxInt
	write(t, b, hotVersion(33))
	expectEntries(t, "Get", get(t, b, 0, hotKey, Latest), hotVersions(33, 33))
}

// With segments this small, the tombstone that closes one is as large as a full segment.
func TestASegmentIsNeverSplitBeneathOneOfItsVersions(t *testing.T) {
	b, want := spreadAt(open(t, t.TempDir()), 2, 1), model{}
	for _, v := range []Version{1, 11, 31, 20, 15} {
		write(t, b, hotVersion(v))
		want.put(hotVersion(v))
	}
	expectEntries(t, "History", history(t, b, Range{}, Latest), want.history(Range{}, Latest))
}
