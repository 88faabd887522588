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

// A frame holds the records of one Write. It takes whole sectors, so that no later write touches
// them. Each sector begins and ends with the frame's mark, a number by which recovery can tell which
// sectors of a frame reached the disk. Between the marks lie the header, the records, and zeros that
// fill the last sector.
const (
	markBytes    = 8
	payloadBytes = disk.SectorBytes - 2*markBytes
	payloadEnd   = markBytes + payloadBytes

	// The header's fields, as offsets in the first sector. The header has a
	// checksum of its own, so that its length can be trusted in a bad frame.
	frameIDAt        = markBytes
	lengthAt         = frameIDAt + frameIDBytes
	bodyChecksumAt   = lengthAt + 8
	headerChecksumAt = bodyChecksumAt + crc32.Size
	bodyAt           = headerChecksumAt + crc32.Size

	headerBytes  = bodyAt - markBytes
	frameIDBytes = 24

	// chunkBytes is how much of a frame is held in memory at a time.
	chunkBytes = 4 << 20
	// minBufferBytes is large enough for Go to start the buffer on a page. A
	// killed write can stop at the end of one of the buffer's pages, and that
	// must not be in the middle of a sector.
	minBufferBytes = 40 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// frameID says which WAL a frame belongs to, and where in it. Each frame's header begins with it.
// Users cannot know the salt, so no value that they store can pass for a frame. The segment and the
// offset keep a real frame from passing anywhere else, for instance as the former contents of a
// reused file.
type frameID struct {
	salt    uint64
	segment uint64
	offset  int64
}

func (s frameID) encode() (b [frameIDBytes]byte) {
	binary.LittleEndian.PutUint64(b[0:], s.salt)
	binary.LittleEndian.PutUint64(b[8:], s.segment)
	binary.LittleEndian.PutUint64(b[16:], uint64(s.offset))
	return b
}

func (s frameID) begins(data []byte) bool {
	b := s.encode()
	return bytes.HasPrefix(data, b[:])
}

// mark returns the mark of the frame with this ID, if that is written in the given run. Within one
// segment and run, two marks differ by the number of sectors between their frames' starts. So any
// sector tells where its frame starts. The marks of other segments and runs are unrelated numbers.
func (s frameID) mark(run uint64) uint64 {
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

// frameWriter writes one frame at a time, with a single call to the file if the frame fits in
// chunkBytes. It writes each sector exactly once, because a sector that has its marks but not its
// final contents would look like damage after a crash.
type frameWriter struct {
	// fields collects the small fields of records, until putFields moves them to the buffer.
	fields wire.Writer
	// buffer holds the sectors that are not yet written. The frame's first sector stays at its front
	// until finish, when the header is known.
	buffer []byte

	file    io.WriterAt
	id      frameID
	mark    uint64
	length  int64 // of the records so far
	flushed int64 // bytes that have left the buffer
	// summed is the offset in buffer up to which checksum has been computed.
	summed   int
	checksum uint32 // of the body
	err      error
}

func (f *frameWriter) begin(file io.WriterAt, s frameID, run uint64) {
	*f = frameWriter{
		fields: f.fields[:0], buffer: slices.Grow(f.buffer[:0], minBufferBytes),
		file: file, id: s, mark: s.mark(run), summed: bodyAt,
	}
	f.putMark()
	f.zeros(headerBytes)
}

func (f *frameWriter) putMark() { f.buffer = binary.LittleEndian.AppendUint64(f.buffer, f.mark) }

func (f *frameWriter) zeros(n int64) { f.buffer = append(f.buffer, make([]byte, n)...) }

// data adds v in the encoding of wire.Writer.Bytes. It copies v straight to the buffer, since v may be large.
func (f *frameWriter) data(v []byte) {
	f.fields.Count(len(v))
	f.putFields()
	f.put(v)
}

func (f *frameWriter) putFields() {
	f.put(f.fields)
	f.fields = f.fields[:0]
}

// put adds bytes of records to the buffer, with marks at each sector's boundary. It writes the
// buffer out whenever that has grown to chunkBytes.
func (f *frameWriter) put(v []byte) {
	f.length += int64(len(v))
	buffer := f.buffer
	for room := payloadEnd - len(buffer)%disk.SectorBytes; len(v) > room; room = payloadBytes {
		buffer = append(buffer, v[:room]...)
		v = v[room:]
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
		_, f.err = f.file.WriteAt(sectors, f.id.offset+offsetInFrame)
	}
}

// finish writes the rest of the frame, and after it as many zeros as zerosAfter asks for. It returns
// the offset at which the frame ends.
func (f *frameWriter) finish(zerosAfter func(end int64) int64) (int64, error) {
	f.putFields()
	f.zeros(int64(payloadEnd - len(f.buffer)%disk.SectorBytes))
	f.putMark()
	f.sum()
	end := f.id.offset + frameBytes(f.length)
	f.zeros(zerosAfter(end))
	if f.flushed > 0 {
		f.flush()
	}
	first, id := f.buffer, f.id.encode()
	copy(first[frameIDAt:], id[:])
	binary.LittleEndian.PutUint64(first[lengthAt:], uint64(f.length))
	binary.LittleEndian.PutUint32(first[bodyChecksumAt:], f.checksum)
	binary.LittleEndian.PutUint32(first[headerChecksumAt:], crc32.Checksum(first[:headerChecksumAt], castagnoli))
	f.writeAt(f.buffer, 0)
	return end, f.err
}

// parseHeader returns the length of a frame's records, if the sector holds an intact header with the ID s.
func parseHeader(sector []byte, s frameID) (length int64, ok bool) {
	const maxLength = 1 << 62 // keeps frameBytes from overflowing
	stored := binary.LittleEndian.Uint64(sector[lengthAt:])
	return int64(stored), s.begins(sector[frameIDAt:]) && stored < maxLength &&
		crc32.Checksum(sector[:headerChecksumAt], castagnoli) == binary.LittleEndian.Uint32(sector[headerChecksumAt:])
}

// frameReader walks the frames of one segment.
type frameReader struct {
	input io.Reader
	size  int64   // of the file
	next  frameID // of the frame that should come next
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
