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
	tagBlobOwner
	tagChunk
	tagPadding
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
	flagBlob                // the body is a blob, which holds the payload
)

const (
	recordHeaderBytes = 4 + 1
	// valueThreshold is the most that Badger allows. A record of this size
	// would go to its value log.
	valueThreshold = 1 << 20
	maxBodyBytes   = valueThreshold - 1 - recordHeaderBytes
)

// record is a Badger value whose checksum was right.
type record struct {
	stamp stamp
	flags recordFlags
	body  []byte
}

func (r record) deleted() bool { return r.flags&flagDeleted != 0 }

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

// payloadOf is what an entry's record must hold.
func payloadOf(e *Entry) []byte {
	value := e.Value
	if e.Deleted {
		value = nil
	}
	if len(e.Key) <= maxPlainKey {
		return value
	}
	suffix := e.Key[maxPlainKey:]
	payload := make([]byte, 0, binary.MaxVarintLen64+len(suffix)+len(value))
	payload = binary.AppendUvarint(payload, uint64(len(suffix)))
	return append(append(payload, suffix...), value...)
}

func splitPayload(storedKey, payload []byte) (suffix, value []byte, err error) {
	if !isLong(storedKey) {
		return nil, payload, nil
	}
	size, n := binary.Uvarint(payload)
	if n <= 0 || size > uint64(len(payload)-n) {
		return nil, nil, damaged(storedKey, "the rest of the key is cut short")
	}
	return payload[n:][:size], payload[n:][size:], nil
}
