package engine

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
)

// The first byte of a Badger key says what it holds. docs/internals/storage.md has the whole format.
const (
	// tagData comes first, so that a table of appended keys does not span the older ones.
	// Moving it down a level would rewrite them all.
	tagData byte = iota
	// Only format 1 wrote these two.
	tagBlobOwner
	tagChunk
	// tagSegment alone is the key of the padding.
	tagSegment
	tagMarker // sorts last, so that a table's largest key is its newest marker
)

const (
	dataHeaderBytes = 1 + 8
	// maxPlainKey leaves room for the header and a hash in Badger's 65,000 bytes.
	// A longer key is stored as this many bytes and its hash, and the rest of
	// it, its suffix, goes in its records.
	maxPlainKey = 64_900
	// longKeyGroupBytes is the part of a stored long key that is in key order.
	longKeyGroupBytes = dataHeaderBytes + maxPlainKey
)

// appendBound encodes a position among the keys. A long key stands for the
// start of its group: all the long keys that share its first maxPlainKey bytes.
func appendBound(dst []byte, space Space, key []byte) []byte {
	dst = binary.BigEndian.AppendUint64(append(dst, tagData), uint64(space))
	return append(dst, key[:min(len(key), maxPlainKey)]...)
}

func appendDataKey(dst []byte, space Space, key []byte) []byte {
	dst = appendBound(dst, space, key)
	if len(key) > maxPlainKey {
		sum := sha256.Sum256(key)
		dst = append(dst, sum[:]...)
	}
	return dst
}

func isLong(storedKey []byte) bool { return len(storedKey) > longKeyGroupBytes }

// stamp is a version as Badger sees it. Tickets lie below firstVersioned, and
// so below any discard point: what is stamped with one is compacted away as
// soon as it is replaced.
type stamp uint64

const (
	firstVersioned stamp = 1 << 62
	newestStamp    stamp = math.MaxUint64
)

func stampOf(v Version) stamp { return firstVersioned + stamp(min(v, Latest)) }

func (s stamp) version() Version {
	if s < firstVersioned {
		return Unversioned
	}
	return Version(s - firstVersioned)
}

type recordFlags byte

const (
	flagDeleted recordFlags = 1 << iota
	// flagBlob says that the body refers to a blob of format 1, which holds the payload.
	flagBlob
	// flagMeta says that the payload has the entry's Meta.
	flagMeta
	// flagRef says that the payload has a reference in place of the entry's value.
	flagRef
	// flagFiled says that the body is a reference to the whole payload.
	flagFiled
	// flagForward says that the body is the ID of a segment. See segment.go.
	flagForward
	// flagKept marks a deletion that Badger must take for an ordinary value.
	flagKept
)

const (
	recordHeaderBytes = 4 + 1
	// valueThreshold is the most that Badger allows. A record of this size
	// would go to its value log.
	valueThreshold = 1 << 20
	maxBodyBytes   = valueThreshold - 1 - recordHeaderBytes
	// minFiledBytes is the size from which a versioned value goes to a value file.
	// docs/internals/values.md has the measurement.
	minFiledBytes = 512
)

// record is a Badger value whose checksum was right.
type record struct {
	stamp stamp
	flags recordFlags
	body  []byte
}

func (r record) has(flags recordFlags) bool { return r.flags&flags != 0 }

func (r record) deleted() bool { return r.has(flagDeleted) }

// isTombstone reports whether Badger drops the record, with all beneath it, once the discard point has reached it.
func (r record) isTombstone() bool { return r.deleted() && !r.has(flagKept) }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key []byte, s stamp, rest []byte) uint32 {
	seed := uint32(s) ^ uint32(s>>32)
	return crc32.Update(crc32.Update(seed, castagnoli, key), castagnoli, rest)
}

func appendRecord(dst, key []byte, r record) []byte {
	start := len(dst)
	dst = append(append(dst, 0, 0, 0, 0, byte(r.flags)), r.body...)
	binary.BigEndian.PutUint32(dst[start:], checksum(key, r.stamp, dst[start+4:]))
	return dst
}

func parseRecord(key []byte, s stamp, value []byte) (record, error) {
	if len(value) < recordHeaderBytes || binary.BigEndian.Uint32(value) != checksum(key, s, value[4:]) {
		return record{}, damaged(key, "wrong checksum")
	}
	return record{s, recordFlags(value[4]), value[recordHeaderBytes:]}, nil
}

func damaged(key []byte, what string) error {
	return fmt.Errorf("reading stored key %.80q: %s: %w", key, what, ErrDamaged)
}
