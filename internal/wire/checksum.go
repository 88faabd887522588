package wire

import (
	"encoding/binary"
	"hash/crc32"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// WithChecksum returns the encoding and then its CRC-32C, for a file that is read whole.
func (w Writer) WithChecksum() []byte {
	return binary.BigEndian.AppendUint32(w, crc32.Checksum(w, castagnoli))
}

// NewCheckedReader returns a Reader of what WithChecksum returned, or reports that the checksum is wrong.
func NewCheckedReader(data []byte) (r *Reader, intact bool) {
	end := len(data) - crc32.Size
	if end < 0 || crc32.Checksum(data[:end], castagnoli) != binary.BigEndian.Uint32(data[end:]) {
		return nil, false
	}
	return NewReader(data[:end]), true
}
