package mvcc

import (
	"bytes"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// ReadSet is the keys that evaluating a Txn may read, whichever branches it
// takes, in ascending spans that do not overlap.
type ReadSet []readSpan

type readSpan struct {
	Span
	detail Detail
}

// ReadSetOf returns what Evaluate may read for txn.
func ReadSetOf(txn *pb.TxnRequest) ReadSet {
	var set ReadSet
	add := func(key, rangeEnd []byte, detail Detail) {
		if span := SpanOf(key, rangeEnd); !span.Empty() {
			set = append(set, readSpan{span, detail})
		}
	}
	addCompares := func(compares []*pb.Compare) {
		for _, c := range compares {
			add(c.Key, c.RangeEnd, detailFor(c))
		}
	}
	addCompares(txn.Compare)
	for op := range Operations(txn) {
		switch op := op.Request.(type) {
		case *pb.RequestOp_RequestPut:
			add(op.RequestPut.Key, nil, Detail(op.RequestPut.IgnoreValue))
		case *pb.RequestOp_RequestDeleteRange:
			add(op.RequestDeleteRange.Key, op.RequestDeleteRange.RangeEnd, WithoutValues)
		case *pb.RequestOp_RequestTxn:
			addCompares(op.RequestTxn.Compare)
		}
	}
	return set.disjoint()
}

func (set ReadSet) disjoint() ReadSet {
	slices.SortFunc(set, func(a, b readSpan) int { return bytes.Compare(a.Start, b.Start) })
	set = slices.CompactFunc(set, func(a, b readSpan) bool { return a.detail == b.detail && a.Equal(b.Span) })
	overlap := false
	for i := 1; i < len(set); i++ {
		overlap = overlap || set[i-1].Overlaps(set[i].Span)
	}
	if !overlap {
		return set
	}
	// Values are laid last, so that a compare of one value within a large
	// delete fetches that value and no other.
	wanted := NewSpanMap[*Detail](nil)
	for _, detail := range []Detail{WithoutValues, WithValues} {
		for _, s := range set {
			if s.detail == detail {
				wanted.Set(s.Span, &detail)
			}
		}
	}
	set = set[:0]
	for span, detail := range wanted.Within(Span{}) {
		if detail != nil {
			set = append(set, readSpan{span, *detail})
		}
	}
	return set
}

// Points reports whether the set is single keys only, and so quick to fetch.
func (set ReadSet) Points() bool {
	return !slices.ContainsFunc(set, func(s readSpan) bool { return !s.Single() })
}

// Overlaps reports whether the set has a key in span.
func (set ReadSet) Overlaps(span Span) bool {
	return slices.ContainsFunc(set, func(s readSpan) bool { return s.Overlaps(span) })
}

// Fetch reads the set at a revision.
func (set ReadSet) Fetch(r Reader, at Revision) (*Fetched, error) {
	f := &Fetched{}
	for _, s := range set {
		err := each(r, s.Span, at, s.detail, func(kv KeyValue) bool {
			if !s.detail && len(kv.Value) > 0 {
				kv.omitted, kv.Value = int64(len(kv.Value)), nil
			}
			f.kvs = append(f.kvs, kv)
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	return f, nil
}

// Fetched is a ReadSet in memory. It is a Reader of those keys at the revision
// that they were fetched at, whichever revision is asked for.
type Fetched struct{ kvs []KeyValue }

// Len is the number of keys found.
func (f *Fetched) Len() int { return len(f.kvs) }

func (f *Fetched) find(key []byte) (int, bool) {
	return slices.BinarySearchFunc(f.kvs, key, func(kv KeyValue, key []byte) int { return bytes.Compare(kv.Key, key) })
}

// Get implements Reader.
func (f *Fetched) Get(key []byte, _ Revision) (KeyValue, bool, error) {
	if i, found := f.find(key); found {
		return f.kvs[i], true, nil
	}
	return KeyValue{}, false, nil
}

// Scan implements Reader.
func (f *Fetched) Scan(span Span, _ Revision, _ Detail, visit func(KeyValue) bool) error {
	i, _ := f.find(span.Start)
	for i < len(f.kvs) && span.endsAfter(f.kvs[i].Key) && visit(f.kvs[i]) {
		i++
	}
	return nil
}

// Count implements Reader.
func (f *Fetched) Count(span Span, at Revision) ([]Tally, error) {
	tally := Tally{Span: span, AsOf: at}
	err := f.Scan(span, at, WithoutValues, func(KeyValue) bool { tally.Keys++; return true })
	return []Tally{tally}, err
}
