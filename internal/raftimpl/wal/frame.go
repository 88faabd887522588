package wal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// A frame holds one Write. It takes whole sectors, so that no later write
// touches them. Each sector begins and ends with the frame's mark, and between
// the marks lie the header, the records and zeros.
const (
	markBytes    = 8
	payloadBytes = disk.SectorBytes - 2*markBytes
	payloadEnd   = markBytes + payloadBytes

	// The header's fields, as offsets in the first sector. The header has a
	// checksum of its own, so that its length can be trusted in a bad frame.
	stampAt          = markBytes
	lengthAt         = stampAt + stampBytes
	bodyChecksumAt   = lengthAt + 8
	headerChecksumAt = bodyChecksumAt + crc32.Size
	bodyAt           = headerChecksumAt + crc32.Size

	headerBytes = bodyAt - markBytes
	stampBytes  = 24

	// chunkBytes is how much of a frame is held in memory at a time.
	chunkBytes = 4 << 20
	// minBufferBytes is large enough for Go to start the buffer on a page. A
	// killed write can stop at the end of one of the buffer's pages, and that
	// must not be in the middle of a sector.
	minBufferBytes = 40 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// stamp is how a frame's header begins. Users cannot know the salt, so no value
// of theirs passes for a frame. The place keeps a copy of a real frame from
// passing, and so also what a recycled file held before.
type stamp struct {
	salt    uint64
	segment uint64
	offset  int64
}

func (s stamp) encode() (b [stampBytes]byte) {
	binary.LittleEndian.PutUint64(b[0:], s.salt)
	binary.LittleEndian.PutUint64(b[8:], s.segment)
	binary.LittleEndian.PutUint64(b[16:], uint64(s.offset))
	return b
}

func (s stamp) begins(data []byte) bool {
	b := s.encode()
	return bytes.HasPrefix(data, b[:])
}

// mark is what the frame at this place carries in each sector, if it is written
// in the given run. Within one segment and run, marks differ as the frames'
// offsets do, so a sector tells where its frame starts. Those of other segments
// and runs are unrelated numbers.
func (s stamp) mark(run uint64) uint64 {
	return scramble(scramble(s.salt+s.segment)+run) + uint64(s.offset/disk.SectorBytes)
}

// scramble is one step of SplitMix64, a bijection in which each bit of the
// input affects all of the result.
func scramble(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// frameBytes is the size of a frame whose records have this length.
func frameBytes(length int64) int64 {
	return (headerBytes + length + payloadBytes - 1) / payloadBytes * disk.SectorBytes
}

// frameWriter writes a frame, in one call if it fits a chunk. It writes each
// sector exactly once: a marked sector that is not final would look damaged.
type frameWriter struct {
	// fields collects the small parts of records, which are framed together.
	fields wire.Writer
	// buffer is the sectors not yet written. The first sector stays at its
	// front until the end, when the header is known.
	buffer []byte

	file     io.WriterAt
	stamp    stamp
	mark     uint64
	length   int64  // of the records so far
	flushed  int64  // bytes that have left the buffer
	summed   int    // where the buffer's part that checksum lacks begins
	checksum uint32 // of the body
	err      error
}

func (f *frameWriter) begin(file io.WriterAt, s stamp, run uint64) {
	*f = frameWriter{
		fields: f.fields[:0], buffer: slices.Grow(f.buffer[:0], minBufferBytes),
		file: file, stamp: s, mark: s.mark(run), summed: bodyAt,
	}
	f.putMark()
	f.zeros(headerBytes)
}

func (f *frameWriter) putMark() { f.buffer = binary.LittleEndian.AppendUint64(f.buffer, f.mark) }

func (f *frameWriter) zeros(n int64) { f.buffer = append(f.buffer, make([]byte, n)...) }

// data is wire.Writer.Bytes for a value of any size, which it copies only once.
func (f *frameWriter) data(v []byte) {
	f.fields.Count(len(v))
	f.putFields()
	f.put(v)
}

func (f *frameWriter) putFields() {
	f.put(f.fields)
	f.fields = f.fields[:0]
}

func (f *frameWriter) put(v []byte) {
	f.length += int64(len(v))
	buffer := f.buffer
	for room := payloadEnd - len(buffer)%disk.SectorBytes; len(v) > room; room = payloadBytes {
		buffer, v = append(buffer, v[:room]...), v[room:]
		buffer = binary.LittleEndian.AppendUint64(buffer, f.mark)
		if len(buffer) >= chunkBytes {
			f.buffer = buffer
			f.sum()
			f.flush()
			buffer = f.buffer
		}
		buffer = binary.LittleEndian.AppendUint64(buffer, f.mark)
	}
	f.buffer = append(buffer, v...)
}

func (f *frameWriter) sum() {
	f.checksum = crc32.Update(f.checksum, castagnoli, f.buffer[f.summed:])
	f.summed = disk.SectorBytes
}

// flush writes all of the buffer but the frame's first sector.
func (f *frameWriter) flush() {
	rest := f.buffer[disk.SectorBytes:]
	f.writeAt(rest, disk.SectorBytes+f.flushed)
	f.flushed += int64(len(rest))
	f.buffer = f.buffer[:disk.SectorBytes]
}

func (f *frameWriter) writeAt(sectors []byte, offsetInFrame int64) {
	if f.err == nil {
		_, f.err = f.file.WriteAt(sectors, f.stamp.offset+offsetInFrame)
	}
}

// finish writes the rest of the frame, and as many zeros behind it as
// zerosAfter asks for. It returns the offset at which the frame ends.
func (f *frameWriter) finish(zerosAfter func(end int64) int64) (int64, error) {
	f.putFields()
	f.zeros(int64(payloadEnd - len(f.buffer)%disk.SectorBytes))
	f.putMark()
	f.sum()
	end := f.stamp.offset + frameBytes(f.length)
	f.zeros(zerosAfter(end))
	if f.flushed > 0 {
		f.flush()
	}
	first, stamp := f.buffer, f.stamp.encode()
	copy(first[stampAt:], stamp[:])
	binary.LittleEndian.PutUint64(first[lengthAt:], uint64(f.length))
	binary.LittleEndian.PutUint32(first[bodyChecksumAt:], f.checksum)
	binary.LittleEndian.PutUint32(first[headerChecksumAt:], crc32.Checksum(first[:headerChecksumAt], castagnoli))
	f.writeAt(f.buffer, 0)
	return end, f.err
}

// parseHeader returns the length of the records, if the sector holds an intact
// header of the frame at s.
func parseHeader(sector []byte, s stamp) (length int64, ok bool) {
	const maxLength = 1 << 62 // keeps frameBytes from overflowing
	stored := binary.LittleEndian.Uint64(sector[lengthAt:])
	return int64(stored), s.begins(sector[stampAt:]) && stored < maxLength &&
		crc32.Checksum(sector[:headerChecksumAt], castagnoli) == binary.LittleEndian.Uint32(sector[headerChecksumAt:])
}

// frameReader walks the frames of one segment.
type frameReader struct {
	input io.Reader
	size  int64 // of the file
	next  stamp // of the frame that should come next
	frame []byte
}

// read returns the records of the next frame, valid until the next call, or
// reports that no intact frame is there.
func (r *frameReader) read() (records []byte, ok bool, err error) {
	r.frame = r.frame[:0]
	if ok, err := r.fill(disk.SectorBytes); !ok {
		return nil, false, err
	}
	length, ok := parseHeader(r.frame, r.next)
	if !ok {
		return nil, false, nil
	}
	if ok, err := r.fill(frameBytes(length)); !ok {
		return nil, false, err
	}
	if crc32.Checksum(r.frame[bodyAt:], castagnoli) != binary.LittleEndian.Uint32(r.frame[bodyChecksumAt:]) {
		return nil, false, nil
	}
	r.next.offset += int64(len(r.frame))
	payload := r.frame[:0]
	for sector := range slices.Chunk(r.frame, disk.SectorBytes) {
		payload = append(payload, sector[markBytes:payloadEnd]...)
	}
	return payload[headerBytes:][:length], true, nil
}

// fill reads on until r.frame has size bytes, unless the file is too short for that.
func (r *frameReader) fill(size int64) (ok bool, err error) {
	if size > r.size-r.next.offset {
		return false, nil
	}
	have := len(r.frame)
	r.frame = slices.Grow(r.frame, int(size)-have)[:size]
	_, err = io.ReadFull(r.input, r.frame[have:])
	return err == nil, err
}
