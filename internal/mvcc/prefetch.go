package mvcc

import (
	"bytes"
	"errors"
	"slices"
	"sort"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// ReadSet is the keys that evaluating a Txn may read, whichever branches it takes, as
// ascending spans that do not overlap. Fetching them beforehand lets the evaluation run from
// memory, without blocking.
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

// disjoint sorts the spans and removes their overlaps. A key needs its value if any span with that key did.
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
	// Spans with values are set last, so that a compare of one value within a large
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

// ErrFetchTooLarge says that a set's keys take more memory than a fetch was allowed.
var ErrFetchTooLarge = errors.New("the request reads too much")

// Fetch reads the set at a revision. It returns ErrFetchTooLarge if the keys take more than limit bytes.
func (set ReadSet) Fetch(r Reader, at Revision, limit int64) (*Fetched, error) {
	f := &Fetched{}
	for _, s := range set {
		err := each(r, s.Span, at, s.detail, func(kv KeyValue) bool {
			if !s.detail && kv.Value.StoredSize() > 0 {
				kv.Value = kv.Value.LeftOut()
				// The key shares an allocation with the value, and would keep it in memory.
				if s.Single() {
					kv.Key = s.Start
				} else {
					kv.Key = bytes.Clone(kv.Key)
				}
			}
			f.add(kv)
			return f.memory <= limit
		})
		if err != nil {
			return nil, err
		}
		if f.memory > limit {
			return nil, ErrFetchTooLarge
		}
	}
	return f, nil
}

// Fetched is a ReadSet in memory. It is a Reader of those keys at the revision
// that they were fetched at, whichever revision is asked for.
type Fetched struct {
	kvs    []KeyValue
	memory int64
}

// add counts a value at its plain size, because that is also the work of comparing it.
func (f *Fetched) add(kv KeyValue) {
	f.kvs = append(f.kvs, kv)
	f.memory += kv.responseMemory()
}

// Len is the number of keys found.
func (f *Fetched) Len() int { return len(f.kvs) }

// Memory estimates the bytes that the keys take.
func (f *Fetched) Memory() int64 { return f.memory }

// Steps estimates the most work that evaluating txn on these keys can take. It counts one for
// each key, operation and compare, and one for each key that a compare of a range visits.
func (f *Fetched) Steps(txn *pb.TxnRequest) int {
	steps := len(f.kvs) + f.compareSteps(txn)
	for op := range Operations(txn) {
		steps += 1 + f.compareSteps(op.GetRequestTxn())
	}
	return steps
}

func (f *Fetched) compareSteps(txn *pb.TxnRequest) (steps int) {
	for _, c := range txn.GetCompare() {
		steps++
		if len(c.RangeEnd) > 0 {
			span := SpanOf(c.Key, c.RangeEnd)
			first, _ := f.find(span.Start)
			steps += sort.Search(len(f.kvs)-first, func(i int) bool { return !span.endsAfter(f.kvs[first+i].Key) })
		}
	}
	return steps
}

func (f *Fetched) find(key []byte) (int, bool) {
	return slices.BinarySearchFunc(f.kvs, key, func(kv KeyValue, key []byte) int { return bytes.Compare(kv.Key, key) })
}

// Get implements Reader.
func (f *Fetched) Get(key []byte, _ Revision, _ Detail) (KeyValue, bool, error) {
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
func (f *Fetched) Count(span Span, at Revision) ([]KeyCount, error) {
	counted := KeyCount{Span: span, AsOf: at}
	err := f.Scan(span, at, WithoutValues, func(KeyValue) bool { counted.Keys++; return true })
	return []KeyCount{counted}, err
}
