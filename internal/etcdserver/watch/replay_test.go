package watch

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
)

// replayed is a Replay of a real change index. All versions are in a tail, over an empty base.
type replayed struct {
	Replay
	t     *testing.T
	model *member
	index *mvcc.ChangeIndex
	tail  *mvcc.Tail
	keys  mvcc.Snapshot
}

func newReplayed(t *testing.T) *replayed {
	store, err := mvcc.OpenStore(simengine.New(1 << 20))
	if err != nil {
		t.Fatal(err)
	}
	r := &replayed{t: t, model: newMember(t), tail: mvcc.NewTail()}
	if r.index, err = store.NewChangeIndex(); err != nil {
		t.Fatal(err)
	}
	r.keys = mvcc.Snapshot{Reader: &mvcc.Overlay{Tail: r.tail, Base: &mvcc.Fetched{}}, Compacted: mvcc.NeverCompacted}
	r.Latest = func(context.Context) (mvcc.Snapshot, *mvcc.ChangeIndex) { return r.keys, r.index }
	return r
}

// write adds one revision of "key=value" and "-key".
func (r *replayed) write(operations ...string) {
	change := r.model.record(operations...)
	r.index.Append(change, 0)
	for i := range change.Writes {
		r.tail.Add(&change.Writes[i])
	}
	r.keys.Revision = change.Revision
}

// expect checks that one batch ends at a revision, and has exactly the model's events up to there.
func (r *replayed) expect(span mvcc.Span, from, upTo, wantThrough mvcc.Revision) {
	r.t.Helper()
	events, through, err := r.Events(r.t.Context(), span, from, upTo)
	if err != nil || through != wantThrough {
		r.t.Fatalf("the batch from %d went through %d with error %v, want %d", from, through, err, wantThrough)
	}
	if got, want := fmt.Sprint(events), fmt.Sprint(r.model.history(span, from, through)); got != want {
		r.t.Fatalf("got  %.300s\nwant %.300s", got, want)
	}
}

func (r *replayed) errorFrom(from mvcc.Revision) error {
	_, _, err := r.Events(r.t.Context(), mvcc.Span{}, from, r.keys.Revision)
	return err
}

// many returns n operations, with their numbers filled into format.
func many(format string, n int) []string {
	operations := make([]string, n)
	for i := range operations {
		operations[i] = fmt.Sprintf(format, i)
	}
	return operations
}

func TestReplayReturnsTheWritesToASpanInTheOrderTheyWereMade(t *testing.T) {
	r := newReplayed(t)
	r.write("b=1", "a=1")
	r.write("c=1")
	r.write("-a", "b=2")
	r.write("a=3")
	r.expect(mvcc.Span{}, 1, 5, 5)
	r.expect(mvcc.Span{}, 3, 4, 4)
	r.expect(mvcc.SpanOf(a, nil), 2, 5, 5)
	r.expect(mvcc.SpanOf([]byte("unwritten"), nil), 2, 5, 5)
}

func TestAReplayedBatchEndsWithTheRevisionThatFillsIt(t *testing.T) {
	for name, second := range map[string][]string{
		"many events":       many("a%d=1", 1500),
		"large values":      many("a%d="+strings.Repeat("x", replayBatchBytes/2), 3),
		"many keys outside": many("-z%d", 100_000),
	} {
		t.Run(name, func(t *testing.T) {
			r, span := newReplayed(t), mvcc.Span{Start: a, End: []byte("b")}
			r.write("a=1")
			r.write(second...)
			r.write("a=2")
			r.expect(span, 2, 4, 3)
			r.expect(span, 4, 4, 4)
		})
	}
}

// failingReader fails every Get.
type failingReader struct {
	mvcc.Reader
	err error
}

func (f failingReader) Get([]byte, mvcc.Revision, mvcc.Detail) (mvcc.KeyValue, bool, error) {
	return mvcc.KeyValue{}, false, f.err
}

// ErrCompacted cancels a watcher for good, so only the compaction point may cause it.
func TestReplaySaysCompactedOnlyBelowTheCompactionPoint(t *testing.T) {
	r := newReplayed(t)
	r.write("a=1")
	r.index.Seal()
	r.write("a=2")
	if err := errors.Join(r.index.Store(), r.index.Trim(3)); err != nil {
		t.Fatal(err)
	}
	expect := func(when string, from mvcc.Revision, want error) {
		t.Helper()
		if err := r.errorFrom(from); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", when, err, want)
		}
	}
	expect("after a trim that the snapshot does not show", 2, errHistoryMoved)
	r.keys.Compacted = 3
	expect("below the compaction point", 2, mvcc.ErrCompacted)
	expect("at the compaction point", 3, nil)
	r.keys.Revision = 4
	expect("beyond the index", 4, errHistoryMoved)
	r.keys.Reader = failingReader{err: mvcc.ErrCompacted}
	expect("when a value is discarded meanwhile", 3, errHistoryMoved)
	r.keys.Reader = failingReader{err: errUnavailable}
	expect("when a value cannot be read", 3, errUnavailable)
}

func TestReplayDoesNotPassAnOlderVersionOffAsAMissingOne(t *testing.T) {
	r := newReplayed(t)
	r.write("a=1")
	r.write("a=2")
	r.tail.Remove(&r.model.changes[1].Writes[0])
	if err := r.errorFrom(2); err == nil || !strings.Contains(err.Error(), "revision 3") {
		t.Errorf("got error %v, want one that names revision 3", err)
	}
}

func TestReplayFindsPreviousValues(t *testing.T) {
	r := newReplayed(t)
	r.write("a=1")
	r.write("a=2")
	r.write("-a")
	r.write("a=3")
	for rev, want := range map[mvcc.Revision]string{2: "", 3: "1", 4: "2", 5: ""} {
		kv, found, err := r.Previous(t.Context(), a, rev)
		if err != nil || found != (want != "") || string(expect.Must(kv.Value.Bytes())) != want {
			t.Errorf("before revision %d: got %q, found %t, error %v, want %q", rev, expect.Must(kv.Value.Bytes()), found, err, want)
		}
	}
}
