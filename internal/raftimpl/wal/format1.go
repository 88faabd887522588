package wal

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// This file reads format 1, whose sectors have no marks. Old segments are not converted. Open ends
// the last of them and starts a new one, and the manifest that lists the new one is the first of
// format 2. So the upgrade is one atomic step. The old segments are later deleted like any others.

// A frame of format 1 is a frame ID, the records' length, a checksum, the records,
// and zeros to the end of a sector.
const (
	format1LengthAt    = frameIDBytes
	format1ChecksumAt  = format1LengthAt + 8
	format1HeaderBytes = format1ChecksumAt + crc32.Size
)

func decodeFormat1Manifest(r *wire.Reader) manifest {
	m := manifest{salt: decodeSalt(r), list: decodeSegments(r)}
	if len(m.list) > 0 {
		m.lastFormat1 = m.list[len(m.list)-1].number
	}
	return m
}

func (m manifest) isFormat1(s *segment) bool { return s.number <= m.lastFormat1 }

func beginsFormat1Frame(sector []byte, at frameID) bool { return at.begins(sector) }

// format1FrameBytes is the size of the frame that begins with sector. A stored length above limit counts as limit.
func format1FrameBytes(sector []byte, limit int64) int64 {
	length := int64(min(binary.LittleEndian.Uint64(sector[format1LengthAt:]), uint64(limit)))
	return (format1HeaderBytes + length + disk.SectorBytes - 1) / disk.SectorBytes * disk.SectorBytes
}

// readFormat1 is read for a segment of format 1.
func (r *frameReader) readFormat1() (records []byte, ok bool, err error) {
	r.frame = r.frame[:0]
	if ok, err := r.fill(disk.SectorBytes); !ok || !beginsFormat1Frame(r.frame, r.next) {
		return nil, false, err
	}
	if ok, err := r.fill(format1FrameBytes(r.frame, r.size)); !ok {
		return nil, false, err
	}
	body := r.frame[format1HeaderBytes:]
	sum := crc32.Update(crc32.Checksum(body, castagnoli), castagnoli, r.frame[:format1ChecksumAt])
	if sum != binary.LittleEndian.Uint32(r.frame[format1ChecksumAt:]) {
		return nil, false, nil
	}
	r.next.offset += int64(len(r.frame))
	return body[:binary.LittleEndian.Uint64(r.frame[format1LengthAt:])], true, nil
}

// examineFormat1 is examine for a segment of format 1. Without marks, nothing shows whether all
// sectors of a bad frame reached the disk. So it counts as damage only if another frame begins after
// it.
func (t remainder) examineFormat1() (found finding, err error) {
	err = t.scan(func(sector []byte, at frameID) {
		switch {
		case !beginsFormat1Frame(sector, at):
		case at == t.start:
			found.tornBytes = min(format1FrameBytes(sector, t.size), t.size-at.offset)
		default:
			found.damaged = true
		}
	})
	return found, err
}
