package differential

import (
	"bytes"
	"fmt"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Most keys are a folder and a number. They come to some hundreds of KiB, and grow and shrink by
// whole folders, so small regions keep splitting and merging.
const (
	folders       = 12
	keysPerFolder = 200
	// Badger refuses keys of more than longKeyBytes.
	longKeyBytes = 65000
)

// markerKey is put to make a revision that nothing earlier can be mistaken for.
var markerKey = []byte("marker")

// awkwardBytes make keys that are prefixes of each other and that stress any escaping.
var awkwardBytes = []byte{0x00, 0x00, 0x01, '/', 'a', 0x7f, 0x80, 0xfe, 0xff, 0xff}

func (r *run) percent(p float64) bool { return r.random.Float64()*100 < p }

func oneOf[E any](r *run, choices ...E) E { return choices[r.random.IntN(len(choices))] }

func (r *run) randomBytes(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(r.random.Uint32())
	}
	return b
}

func (r *run) folder() []byte { return fmt.Appendf(nil, "%c/", 'a'+r.random.IntN(folders)) }

// freshKey returns a key without regard to whether it exists.
func (r *run) freshKey() []byte {
	switch n := r.random.IntN(1000); {
	case n < 4:
		stem := bytes.Repeat([]byte("z"), oneOf(r, longKeyBytes-20, longKeyBytes, 70000))
		return append(stem, oneOf(r, "\x00", "a", "z", "\xff")...)
	case n < 10:
		return []byte(oneOf(r, "!badger!", "!badger!txn", "!badger!head"))
	case n < 110:
		key := make([]byte, 1+r.random.IntN(3))
		for i := range key {
			key[i] = oneOf(r, awkwardBytes...)
		}
		return key
	case n < 250:
		// A few keys take many writes, and so gather versions.
		return fmt.Appendf(nil, "a/%03d", r.random.IntN(8))
	default:
		return fmt.Appendf(r.folder(), "%03d", r.random.IntN(keysPerFolder))
	}
}

// atOrAfter returns the first stored key from key onwards, or a blank one if there is none.
func (r *run) atOrAfter(key []byte) *mvccpb.KeyValue {
	// Ending at the folder's end keeps etcd from counting the whole store each time.
	found := r.lookUp(r.etcd, &pb.RangeRequest{Key: key, RangeEnd: prefixEnd(key[:1]), Limit: 1, Serializable: true})
	if len(found.Kvs) == 0 {
		return &mvccpb.KeyValue{Key: key}
	}
	return found.Kvs[0]
}

func (r *run) key() []byte {
	if r.percent(30) {
		return r.atOrAfter(r.freshKey()).Key
	}
	return r.freshKey()
}

// keyOrNone is now and then empty, which is invalid.
func (r *run) keyOrNone() []byte {
	if r.percent(0.7) {
		return nil
	}
	return r.key()
}

func prefixEnd(prefix []byte) []byte { return []byte(clientv3.GetPrefixRangeEnd(string(prefix))) }

// narrowSpan covers a few keys at most, so that deleting it leaves the store well filled.
func (r *run) narrowSpan() (key, end []byte) {
	key = r.keyOrNone()
	switch n := r.random.IntN(100); {
	case n < 55 || len(key) < 3:
		return key, nil
	case n < 70:
		return key, prefixEnd(key)
	case n < 85:
		end = bytes.Clone(key)
		end[len(end)-1] += byte(1 + r.random.IntN(4))
		return key, end
	case n < 89:
		return key, append(bytes.Clone(key), 0)
	case n < 92:
		return key, key
	case n < 96:
		return key, key[:len(key)-1]
	default:
		return []byte{0xff, oneOf(r, awkwardBytes...)}, []byte{0}
	}
}

func (r *run) span() (key, end []byte) {
	switch n := r.random.IntN(100); {
	case n < 50:
		return r.narrowSpan()
	case n < 70:
		key = r.freshKey()
		key = key[:max(1, len(key)-1)]
		return key, prefixEnd(key)
	case n < 86:
		key = r.folder()
		return key, prefixEnd(key)
	case n < 94:
		return r.key(), r.key()
	case n < 98:
		return r.key(), []byte{0}
	default:
		return []byte{0}, []byte{0}
	}
}

func (r *run) value() []byte {
	switch n := r.random.IntN(100); {
	case n < 25:
		// Repeated values tie when sorted.
		return []byte(oneOf(r, "", "x", "y", "\x00", "xy"))
	case n < 35:
		// These are compressed. They too can tie, and some share long beginnings.
		return bytes.Repeat([]byte(oneOf(r, "x", "xy", "object ")), oneOf(r, 128, 129, 2000))
	case n < 37:
		// These are compressed, and still too large for the index.
		return bytes.Repeat(fmt.Appendf(nil, "%x", r.randomBytes(400)), 3)
	case n < 99:
		return r.randomBytes(r.random.IntN(200))
	default:
		return r.randomBytes(r.random.IntN(8000))
	}
}

// pastRevision returns a revision that is not compacted.
func (r *run) pastRevision() int64 {
	oldest := max(r.compacted, 1)
	return oldest + r.random.Int64N(r.revision-oldest+1)
}

// anyRevision favours the two ends of the history, and goes beyond them.
func (r *run) anyRevision() int64 {
	if r.percent(65) {
		return r.pastRevision()
	}
	return oneOf(r, r.compacted-1, r.compacted, r.compacted+1, r.revision, r.revision+1, 1, -1, -2, math.MaxInt64)
}
