package wal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"

	"github.com/hmetcd/hmetcd/raftimpl/disk"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
)

// A frame holds one Write. It takes whole sectors, so that no later write
// touches them, and its header is a stamp, the body's length and a checksum.
const (
	lengthAt    = 24
	checksumAt  = 32
	headerBytes = 36

	// chunkBytes is how much of a frame is held in memory at a time.
	chunkBytes = 4 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// stamp is how a frame begins. Users cannot know the salt, so no value of
// theirs passes for a frame. The place keeps a copy of a real frame from
// passing, and so also what a recycled file held before.
type stamp struct {
	salt    uint64
	segment uint64
	offset  int64
}

func (s stamp) encode() (b [lengthAt]byte) {
	binary.LittleEndian.PutUint64(b[0:], s.salt)
	binary.LittleEndian.PutUint64(b[8:], s.segment)
	binary.LittleEndian.PutUint64(b[16:], uint64(s.offset))
	return b
}

func (s stamp) begins(sector []byte) bool {
	b := s.encode()
	return bytes.HasPrefix(sector, b[:])
}

func wholeSectors(n int64) int64 {
	return (n + disk.SectorBytes - 1) / disk.SectorBytes * disk.SectorBytes
}

// frameWriter writes a frame in one call if it fits a chunk.
type frameWriter struct {
	buffer wire.Writer // the part not yet written, at first with room for the header

	file     io.WriterAt
	stamp    stamp
	written  int64
	checksum uint32 // of what is written, without the header
	err      error
}

func (f *frameWriter) begin(file io.WriterAt, s stamp) {
	*f = frameWriter{buffer: f.buffer[:0], file: file, stamp: s}
	f.zeros(headerBytes)
}

func (f *frameWriter) zeros(n int64) { f.buffer = append(f.buffer, make([]byte, n)...) }

// data is wire.Writer.Bytes for a value of any size.
func (f *frameWriter) data(v []byte) {
	f.buffer.Count(len(v))
	for len(f.buffer)+len(v) > chunkBytes {
		n := max(0, chunkBytes-len(f.buffer))
		f.buffer, v = append(f.buffer, v[:n]...), v[n:]
		f.sum()
		f.flush()
	}
	f.buffer = append(f.buffer, v...)
}

func (f *frameWriter) sum() {
	f.checksum = crc32.Update(f.checksum, castagnoli, f.buffer[max(0, headerBytes-f.written):])
}

func (f *frameWriter) flush() {
	if f.err == nil {
		_, f.err = f.file.WriteAt(f.buffer, f.stamp.offset+f.written)
	}
	f.written += int64(len(f.buffer))
	f.buffer = f.buffer[:0]
}

// finish writes the rest of the frame, and as many zeros behind it as
// zerosAfter asks for. It returns the offset at which the frame ends.
func (f *frameWriter) finish(zerosAfter func(end int64) int64) (int64, error) {
	size := f.written + int64(len(f.buffer))
	f.zeros(wholeSectors(size) - size)
	f.sum()
	end := f.stamp.offset + wholeSectors(size)
	f.zeros(zerosAfter(end))
	if f.written > 0 {
		f.flush()
		f.written = 0
		f.zeros(headerBytes)
	}
	header, stamp := f.buffer, f.stamp.encode()
	copy(header, stamp[:])
	binary.LittleEndian.PutUint64(header[lengthAt:], uint64(size-headerBytes))
	binary.LittleEndian.PutUint32(header[checksumAt:], crc32.Update(f.checksum, castagnoli, header[:checksumAt]))
	f.flush()
	return end, f.err
}

// frameReader walks the sectors of one segment.
type frameReader struct {
	input io.Reader
	size  int64 // of the file
	next  stamp // of the frame that should come next
	frame []byte
}

// read returns the body of the next frame, valid until the next call, or
// reports that no whole frame is there.
func (r *frameReader) read() (body []byte, ok bool, err error) {
	room := (r.size - r.next.offset) / disk.SectorBytes * disk.SectorBytes
	if room == 0 {
		return nil, false, nil
	}
	r.frame = r.frame[:0]
	if err := r.fill(disk.SectorBytes); err != nil {
		return nil, false, err
	}
	length := binary.LittleEndian.Uint64(r.frame[lengthAt:])
	if !r.next.begins(r.frame) || length > uint64(room-headerBytes) {
		return nil, false, nil
	}
	if err := r.fill(int(wholeSectors(headerBytes + int64(length)))); err != nil {
		return nil, false, err
	}
	sum := crc32.Update(crc32.Checksum(r.frame[headerBytes:], castagnoli), castagnoli, r.frame[:checksumAt])
	if sum != binary.LittleEndian.Uint32(r.frame[checksumAt:]) {
		return nil, false, nil
	}
	r.next.offset += int64(len(r.frame))
	return r.frame[headerBytes:][:length], true, nil
}

func (r *frameReader) fill(size int) error {
	have := len(r.frame)
	r.frame = slices.Grow(r.frame, size-have)[:size]
	_, err := io.ReadFull(r.input, r.frame[have:])
	return err
}

// findStamp reports whether any frame was begun at or after from.
func findStamp(file io.ReaderAt, size int64, from stamp) (bool, error) {
	buffer := make([]byte, max(0, min(readBytes, size-from.offset)))
	for from.offset < size {
		chunk := buffer[:min(readBytes, size-from.offset)]
		if _, err := file.ReadAt(chunk, from.offset); err != nil {
			return false, err
		}
		for sector := range slices.Chunk(chunk, disk.SectorBytes) {
			if from.begins(sector) {
				return true, nil
			}
			from.offset += disk.SectorBytes
		}
	}
	return false, nil
}
