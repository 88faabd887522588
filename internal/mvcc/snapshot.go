package mvcc

import pb "go.etcd.io/etcd/api/v3/etcdserverpb"

// Snapshot is the keys at one revision, with their history back to the compaction point.
// Requests are answered against it: see Range, Evaluate and Respond. It is a plain value that
// locks nothing, and is unrelated to Raft's snapshots and to snapshot files.
type Snapshot struct {
	// Reader must hold every write up to Revision.
	Reader   Reader
	Revision Revision
	// Compacted is the compaction point. A request for a lower revision fails.
	Compacted Revision
	// Meter, if not nil, is charged for the work and the memory of each answer.
	Meter Meter
}

// resolve turns the revision that a request names into the one to read.
func (s Snapshot) resolve(requested int64) (Revision, error) {
	switch at := Revision(requested); {
	case at <= 0:
		return s.Revision, nil
	case at > s.Revision:
		return 0, ErrFutureRevision
	case at < s.Compacted:
		return 0, ErrCompacted
	default:
		return at, nil
	}
}

func (s Snapshot) header() *pb.ResponseHeader { return &pb.ResponseHeader{Revision: int64(s.Revision)} }

// Meter accounts for the work and the memory of a read, and can stop it. A read that gets an
// error from Use returns that error and keeps nothing.
type Meter interface {
	// Use is given the bytes just read, and the change in the bytes that the response holds.
	Use(scanned, held int64) error
}

func (s Snapshot) use(scanned, held int64) error {
	if s.Meter == nil {
		return nil
	}
	return s.Meter.Use(scanned, held)
}

// memory estimates what a version takes in a response. It also stands for the work of reading it.
func memory(key, value []byte) int64 { return int64(len(key)+len(value)) + writeOverhead }

// responseMemory is memory once the value has been expanded.
func (kv *KeyValue) responseMemory() int64 { return memory(kv.Key, nil) + kv.Value.expandedSize() }

// visit scans span and charges the Meter for each key. take returns the change in the bytes
// that the response holds, and whether to go on.
func (s Snapshot) visit(span Span, at Revision, detail Detail, take func(KeyValue) (held int64, more bool, err error)) error {
	var failure error
	err := each(s.Reader, span, at, detail, func(kv KeyValue) bool {
		if detail == WithoutValues {
			kv.Value = kv.Value.LeftOut()
		}
		held, more, err := take(kv)
		if failure = err; err == nil {
			failure = s.use(kv.responseMemory(), held)
		}
		return more && failure == nil
	})
	if failure != nil {
		return failure
	}
	return err
}

// each is Reader.Scan, except that it uses the much cheaper Get for a span of one key.
func each(r Reader, span Span, at Revision, detail Detail, visit func(KeyValue) bool) error {
	if span.Empty() {
		return nil
	}
	if !span.Single() {
		return r.Scan(span, at, detail, visit)
	}
	kv, found, err := r.Get(span.Start, at, detail)
	if found && err == nil {
		visit(kv)
	}
	return err
}

// count returns the number of keys in span. The reader must hold every write up to at.
func count(r Reader, span Span, at Revision) (keys int64, err error) {
	if span.Empty() || span.Single() {
		err = each(r, span, at, WithoutValues, func(KeyValue) bool { keys++; return true })
		return keys, err
	}
	counts, err := r.Count(span, at)
	for _, counted := range counts {
		keys += counted.Keys
	}
	return keys, err
}
