package valuefile

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/hmetcd/hmetcd/internal/wire"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// appendRecord encodes a value as a checksum, its owner and its bytes. The owner is the
// caller's name for the value, so a reference that leads to another value is an error.
func appendRecord(dst, owner, value []byte) []byte {
	start := len(dst)
	w := wire.Writer(append(dst, make([]byte, crc32.Size)...))
	w.Bytes(owner)
	w = append(w, value...)
	binary.BigEndian.PutUint32(w[start:], crc32.Checksum(w[start+crc32.Size:], castagnoli))
	return w
}

// parseRecord returns the value, which shares the record's bytes, if the record is intact and the owner's.
func parseRecord(record, owner []byte) (value []byte, ok bool) {
	if len(record) < crc32.Size || binary.BigEndian.Uint32(record) != crc32.Checksum(record[crc32.Size:], castagnoli) {
		return nil, false
	}
	r := wire.NewReader(record[crc32.Size:])
	if !bytes.Equal(r.Bytes(), owner) || r.Failed() {
		return nil, false
	}
	return r.Rest(), true
}
