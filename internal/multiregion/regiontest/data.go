package regiontest

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
	"github.com/hmetcd/hmetcd/internal/sim/simrot"
)

// flushBytes is so large that a test's store flushes only when it is told to.
const flushBytes = 1 << 30

// NewData returns the data of a node with an empty store in memory.
func NewData(t testing.TB) *local.Data {
	t.Helper()
	data, _ := NewDamageableData(t)
	return data
}

// NewDamageableData is NewData with the list of the store's damaged values, which is empty at first.
func NewDamageableData(t testing.TB) (*local.Data, *simrot.Values) {
	t.Helper()
	rot := &simrot.Values{}
	store, err := mvcc.OpenStore(rot.Over(simengine.New(flushBytes)))
	if err != nil {
		t.Fatal(err)
	}
	return local.NewData(store), rot
}

// DamageValue spoils the value that Hold has stored for a key and a revision.
func DamageValue(rot *simrot.Values, key string, rev mvcc.Revision) {
	rot.Damage(engine.Space(mvcc.FirstGeneration), []byte(key), engine.Version(rev))
}

// Hold stores a span's history up to a watermark in the first generation, and publishes it as one subrange.
func Hold(t testing.TB, data *local.Data, h *History, span mvcc.Span, to multiregion.Watermark) *local.Subrange {
	t.Helper()
	empty := &local.Subrange{StoredSpan: mvcc.StoredSpan{Span: span, Generation: mvcc.FirstGeneration}, Watermark: multiregion.FirstWatermark}
	empty.ResetCaches(data.Store())
	held, err := local.Write(data, local.Subranges{empty}, h.Writes(span, mvcc.FirstRevision, to.Through), to)
	if err != nil {
		t.Fatal(err)
	}
	Publish(data, span, held[0])
	return held[0]
}

// Publish shows readers s, which may be nil, for the keys of a span.
func Publish(data *local.Data, span mvcc.Span, s *local.Subrange) {
	published := data.Published().Clone()
	published.Set(span, s)
	data.Publish(published)
}

// List returns all the keys that a node holds, each as of its subrange's watermark, in the form of History.At.
func List(t testing.TB, data *local.Data) string {
	t.Helper()
	var keys Listing
	for span, s := range data.Published().Within(mvcc.Span{}) {
		if s == nil {
			continue
		}
		if _, err := data.Scan(s, local.Read{Span: span, At: s.Through}, mvcc.WithValues, keys.Visit); err != nil {
			t.Fatal(err)
		}
	}
	return keys.String()
}
