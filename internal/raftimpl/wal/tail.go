package wal

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/hmetcd/hmetcd/internal/disk"
)

// tail is what a segment holds behind its last intact frame: zeros, the former
// contents of a recycled file, a write that a crash tore, or damage.
type tail struct {
	file  io.ReaderAt
	size  int64 // of the file
	start stamp
}

// finding is what a tail turned out to hold.
type finding struct {
	damaged bool
	// tornBytes reaches to the last sector that is known to be of a torn write.
	tornBytes int64
}

// examine tells a torn write from damage. It relies on two facts. A crash leaves
// each sector either as it was or as it was written, so a frame is damaged if
// all its sectors arrived, or if its first did and the header is bad. And a
// write begins only when the one before is durable, so a frame is damaged if
// any sector of a later one arrived.
//
// One of its two marks is enough to show that a sector arrived, so damage to a
// mark does not hide that. Only the marks of run count. That is the run which
// saved the manifest, and so wrote everything that the manifest does not cover.
func (t tail) examine(run uint64) (finding, error) {
	var found finding
	var arrivedBytes, wholeBytes int64
	mark := t.start.mark(run)
	err := t.scan(func(sector []byte, at stamp) {
		// How many sectors behind the tail's start each mark says that its frame starts.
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
		case min(first, second) <= behind, behind > 0 && at.begins(sector[stampAt:]):
			found.damaged = true
		}
	})
	found.damaged = found.damaged || wholeBytes > 0 && arrivedBytes >= wholeBytes
	return found, err
}

// scan visits each whole sector, with the stamp that a frame there would have.
func (t tail) scan(visit func(sector []byte, at stamp)) error {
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
