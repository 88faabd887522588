package wal

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/hmetcd/hmetcd/internal/disk"
)

// remainder is what a segment holds after its last intact frame. That may be zeros, the former
// contents of a reused file, a write that a crash tore, or damage.
type remainder struct {
	file  io.ReaderAt
	size  int64 // of the file
	start frameID
}

// finding is what a remainder turned out to hold.
type finding struct {
	damaged bool
	// tornBytes is the length from the remainder's start through the last sector that is known to
	// belong to a torn write.
	tornBytes int64
}

// examine tells a torn write from damage. It relies on two facts.
//
// First, a crash leaves each sector either as it was or as it was written. So a bad frame is damaged
// if all its sectors reached the disk, or if its first sector did and the header is bad. Second, a
// write begins only when the one before is durable. So a bad frame is damaged if any sector of a
// later frame reached the disk.
//
// Either of a sector's two marks shows that it reached the disk, so damage to one mark does not hide
// that. Only marks of the given run count. That is the run which saved the manifest, and so wrote
// everything that the manifest does not cover.
func (t remainder) examine(run uint64) (finding, error) {
	var found finding
	var arrivedBytes, wholeBytes int64
	mark := t.start.mark(run)
	err := t.scan(func(sector []byte, at frameID) {
		// Each of the sector's marks says where its frame starts, in sectors after the remainder's
		// start. Zero is the bad frame itself.
		first := binary.LittleEndian.Uint64(sector) - mark
		second := binary.LittleEndian.Uint64(sector[payloadEnd:]) - mark
		behind := uint64(at.offset-t.start.offset) / disk.SectorBytes
		switch {
		case first == 0 || second == 0:
			arrivedBytes += disk.SectorBytes
			found.tornBytes = at.offset + disk.SectorBytes - t.start.offset
			if behind > 0 {
				return
			}
			if length, ok := parseHeader(sector, at); ok {
				wholeBytes = frameBytes(length)
			} else {
				found.damaged = true
			}
		case min(first, second) <= behind, behind > 0 && at.begins(sector[frameIDAt:]):
			found.damaged = true
		}
	})
	found.damaged = found.damaged || wholeBytes > 0 && arrivedBytes >= wholeBytes
	return found, err
}

// scan visits each whole sector, with the frame ID that a frame there would have.
func (t remainder) scan(visit func(sector []byte, at frameID)) error {
	end := t.size / disk.SectorBytes * disk.SectorBytes
	buffer := make([]byte, max(0, min(readBytes, end-t.start.offset)))
	for at := t.start; at.offset < end; {
		chunk := buffer[:min(readBytes, end-at.offset)]
		if _, err := t.file.ReadAt(chunk, at.offset); err != nil {
			return err
		}
		for sector := range slices.Chunk(chunk, disk.SectorBytes) {
			visit(sector, at)
			at.offset += disk.SectorBytes
		}
	}
	return nil
}
