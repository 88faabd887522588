package ledger

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

var (
	region  = regiontest.Region
	span    = regiontest.Span
	through = regiontest.Through
)

// directoryOf describes a directory in the form "[,g)=1 [g,)=2".
func directoryOf(l *Ledger) string {
	var parts []string
	for s, d := range l.Directory(mvcc.Span{}) {
		parts = append(parts, fmt.Sprintf("[%s,%s)=%d", s.Start, s.End, d.ID))
	}
	return strings.Join(parts, " ")
}

func watermarksOf(l *Ledger) string {
	var parts []string
	for s, receipt := range l.Watermarks(mvcc.Span{}) {
		parts = append(parts, fmt.Sprintf("[%s,%s)=%d", s.Start, s.End, receipt.Through))
	}
	return strings.Join(parts, " ")
}

func raise(start, end string, rev mvcc.Revision) RaiseWatermark {
	return RaiseWatermark{span(start, end), Receipt{through(rev), 1, raftimpl.Position{Index: raftimpl.Index(rev), Term: 1}}}
}

func TestDirectoryKeepsTheNewestDescriptorOfEachKey(t *testing.T) {
	left, right, merged := region(1, "", "g", 2), region(2, "g", "", 2), region(2, "", "", 4)
	for _, c := range []struct {
		name string
		news UpdateDirectory
		want string
	}{
		{"a split", UpdateDirectory{left, right}, "[,g)=1 [g,)=2"},
		{"half of a split", UpdateDirectory{left}, "[,g)=1 [g,)=1"},
		{"a merge", UpdateDirectory{left, right, merged}, "[,)=2"},
		{"a split that is heard of after the merge", UpdateDirectory{merged, left, right}, "[,)=2"},
		{"news of some keys only", UpdateDirectory{region(3, "m", "", 3), right}, "[,g)=1 [g,m)=2 [m,)=3"},
	} {
		l := New(nil)
		l.Apply(c.news)
		if got := directoryOf(l); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
		if slices.ContainsFunc(c.news, l.IsNews) {
			t.Errorf("%s: a descriptor is still news after it was applied", c.name)
		}
	}
}

func TestLatestFollowsARegionUntilItIsMergedAway(t *testing.T) {
	l := New(nil)
	first := l.Find(multiregion.FirstRegion)
	left, right, merged := region(1, "", "g", 2), region(2, "g", "", 2), region(2, "", "", 4)
	l.Apply(UpdateDirectory{left})
	if l.Latest(first) != left || l.Regions() != 1 || l.DirectoryLen() != 2 {
		t.Errorf("after half a split: Latest is %+v, of %d regions in %d parts", l.Latest(first), l.Regions(), l.DirectoryLen())
	}
	l.Apply(UpdateDirectory{right, merged})
	if l.Latest(left) != nil || l.Latest(right) != merged {
		t.Errorf("after the merge: the source is %+v, and the target %+v", l.Latest(left), l.Latest(right))
	}
}

func TestWatermarksOnlyRise(t *testing.T) {
	compacted := raise("", "", 5)
	compacted.Receipt.Compacted = 4
	for _, c := range []struct {
		name    string
		updates []RaiseWatermark
		want    string
	}{
		{"one region", []RaiseWatermark{raise("g", "m", 5)}, "[,g)=1 [g,m)=5 [m,)=1"},
		{"a late receipt", []RaiseWatermark{raise("", "", 7), raise("", "", 5)}, "[,)=7"},
		{"one part is further already", []RaiseWatermark{raise("g", "", 9), raise("", "", 5)}, "[,g)=5 [g,)=9"},
		{"the parts of a merge are joined", []RaiseWatermark{raise("", "g", 3), raise("g", "", 9), raise("", "", 9)}, "[,)=9"},
		{"a receipt that would undo a compaction", []RaiseWatermark{compacted, raise("", "", 7)}, "[,)=5"},
	} {
		l := New(nil)
		for _, u := range c.updates {
			l.Apply(u)
		}
		if got := watermarksOf(l); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestHasCompactedWaitsForEveryRegion(t *testing.T) {
	l := New(nil)
	for _, u := range []RaiseWatermark{raise("", "g", 5), raise("g", "", 5)} {
		if l.HasCompacted(4) {
			t.Fatal("compacted before the last region has")
		}
		u.Receipt.Compacted = 4
		l.Apply(u)
	}
	if !l.HasCompacted(4) || l.HasCompacted(5) {
		t.Error("want the compaction at 4, and no later one")
	}
}

func TestTheFirstVerdictOfAMergeStands(t *testing.T) {
	for _, stages := range [][]MergeStage{{MergeCommitted, MergeAborted, MergeUndecided}, {MergeAborted, MergeCommitted, MergeUndecided}} {
		l := New(nil)
		l.Apply(Merge{ID: 3, Stage: MergeUndecided})
		l.Apply(Merge{ID: 4, Stage: MergeUndecided})
		for _, stage := range stages {
			l.Apply(Merge{ID: 3, Stage: stage})
			if m, _ := l.FindMerge(3); m.Stage != stages[0] {
				t.Errorf("stage %d has replaced the verdict %d", m.Stage, stages[0])
			}
		}
		l.Apply(Merge{ID: 3, Stage: MergeClosed})
		if want := []Merge{{ID: 4, Stage: MergeUndecided}}; !slices.Equal(l.Merges(), want) {
			t.Errorf("after the close, the merges are %+v", l.Merges())
		}
	}
}

func TestIDsAreNeverGivenBack(t *testing.T) {
	l := New(nil)
	for _, u := range []Update{ReserveIDs{Region: 9}, Merge{ID: 4}, Merge{ID: 4, Stage: MergeClosed}, ReserveIDs{Region: 5, Merge: 2}} {
		l.Apply(u)
	}
	if got := l.LastIDs(); got != (ReserveIDs{Region: 9, Merge: 4}) {
		t.Errorf("got %+v", got)
	}
}

func TestAStoreOnlyAdvances(t *testing.T) {
	l := New(nil)
	l.Apply(Store{Address: multiregion.Address{ID: 7}})
	l.Apply(AdvanceStore{7, StoreDraining})
	l.Apply(AdvanceStore{7, StoreStarted})
	if got := l.Stores()[0].Stage; got != StoreDraining {
		t.Errorf("a late report has taken a draining store to stage %d", got)
	}
	l.Apply(AdvanceStore{7, StoreRemoved})
	l.Apply(AdvanceStore{7, StoreStarted})
	if l.StoreCount() != 0 {
		t.Errorf("after the removal, the stores are %+v", l.Stores())
	}
}

// laggingReplicas is a node whose replicas have all reached one revision.
type laggingReplicas struct {
	reached mvcc.Revision
	proved  []raftimpl.Index
}

func (r *laggingReplicas) ProveCommit(_ multiregion.RegionID, p raftimpl.Position) {
	r.proved = append(r.proved, p.Index)
}

func (r *laggingReplicas) Reached(_ mvcc.Span, limit mvcc.Revision) mvcc.Revision {
	return min(r.reached, limit)
}

func TestTrimmerWaitsForTheWatermarkAndTheLocalReplica(t *testing.T) {
	l, replicas := New(nil), &laggingReplicas{}
	regiontest.NewHistory("a=2 a=3 z=4 a=5 a=6").AddTo(l.Tail, 1)
	trimmer := NewTrimmer(replicas)
	l.Apply(raise("", "g", 5))
	trimmer.Applied(raise("", "g", 5))
	if !slices.Equal(replicas.proved, []raftimpl.Index{5}) {
		t.Errorf("the replica was told that %v is committed", replicas.proved)
	}
	before := l.Clone()
	for _, step := range []struct {
		reached, dropped mvcc.Revision
		left             int
		changed          bool
	}{{1, 1, 5, false}, {3, 3, 3, true}, {3, 3, 3, false}, {6, 5, 2, true}, {6, 5, 2, false}} {
		replicas.reached = step.reached
		changed := trimmer.Trim(l)
		if _, dropped := l.Dropped().At([]byte("a")); changed != step.changed || dropped != step.dropped || l.Tail.Len() != step.left {
			t.Fatalf("want %+v, got changed %v, dropped %d and %d left", step, changed, dropped, l.Tail.Len())
		}
	}
	if _, dropped := before.Dropped().At([]byte("a")); dropped != 1 || before.Tail.Len() != 5 {
		t.Error("trimming has changed a clone")
	}
}

func TestTrimmerLeavesALaggingReplicaBehindWhenTheTailIsFull(t *testing.T) {
	l, value := New(nil), make([]byte, 1<<20)
	rev := mvcc.FirstRevision
	for l.Tail.Memory() < TailLimit {
		rev++
		l.Tail.Add(&mvcc.Write{KeyValue: mvcc.KeyValue{Key: []byte("a"), Value: mvcc.PlainValue(value), Modified: rev, Version: 1}})
	}
	trimmer := NewTrimmer(&laggingReplicas{reached: 1})
	l.Apply(raise("", "", rev-1))
	trimmer.Applied(raise("", "", rev-1))
	trimmer.Trim(l)
	if l.Tail.Len() != 1 {
		t.Errorf("%d writes are left, want only the one above the watermark", l.Tail.Len())
	}
}
