package wal

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/hmetcd/hmetcd/internal/disk"
)

// A sync costs about half as much over blocks that the file already has as it
// does when the file grows, and deleting a large file stalls the writer. So
// segments that nobody needs are kept as spares and written over, and in a new
// file a small frame brings zeros along for those that follow.
const (
	maxSpares = 4

	minZeros = 8 << 10
	maxZeros = 512 << 10
	// Beyond this size, writing a frame's blocks twice costs more than it saves.
	smallFrameBytes = 64 << 10

	segmentSuffix = ".wal"
	spareSuffix   = ".wal.spare"
)

func fileName(number uint64, suffix string) string { return fmt.Sprintf("%016x%s", number, suffix) }

func parseName(name, suffix string) (number uint64, ok bool) {
	number, err := strconv.ParseUint(strings.TrimSuffix(name, suffix), 16, 64)
	return number, err == nil && name == fileName(number, suffix)
}

func (s segment) name() string { return fileName(s.number, segmentSuffix) }

// segments owns the WAL's files. A segment is durably in the directory before
// the manifest lists it, and durably out of the manifest before it is touched.
type segments struct {
	manifest
	dir          disk.Dir
	segmentBytes int64

	file       disk.File // the last segment
	fileBytes  int64     // its size, with whatever lies behind the frames
	endedBytes int64     // the lengths of all the others
	spares     []string
	// keepNoSpares is set from a Shrink until the WAL is busy again.
	keepNoSpares bool
}

func (s *segments) last() *segment { return &s.list[len(s.list)-1] }

// size is the bytes that the segments take, without the spares.
func (s *segments) size() int64 { return s.endedBytes + s.fileBytes }

func (s *segments) nextFrame() stamp {
	return stamp{salt: s.salt, segment: s.last().number, offset: s.last().length}
}

// zerosAfter accounts for a frame that ends at end, and says how far to extend
// the file behind it. That grows with the file, so an empty node stays small.
func (s *segments) zerosAfter(end int64) int64 {
	var n int64
	if end > s.fileBytes && end-s.last().length <= smallFrameBytes {
		n = max(0, min(max(end, minZeros), maxZeros, s.segmentBytes-end))
	}
	s.fileBytes = max(s.fileBytes, end+n)
	return n
}

// tidy ends the last segment if it is full, and lets go of those before the
// first that is needed. A later one may hold the record that cancels an entry
// in an earlier one, so they go strictly from the front.
func (s *segments) tidy(needed func(segment uint64) bool) error {
	return s.turn(s.last().length >= s.segmentBytes, needed)
}

func (s *segments) turn(full bool, needed func(segment uint64) bool) error {
	if full {
		s.endedBytes += s.last().length
		if err := s.start(s.last().number + 1); err != nil {
			return err
		}
	}
	n := 0
	for n < len(s.list)-1 && !needed(s.list[n].number) {
		n++
	}
	if n == 0 && !full {
		return nil
	}
	unneeded := s.list[:n]
	s.list = s.list[n:]
	if err := s.save(s.dir); err != nil {
		return err
	}
	for _, old := range unneeded {
		s.endedBytes -= old.length
		if err := s.retire(old); err != nil {
			return err
		}
	}
	return nil
}

func (s *segments) retire(old segment) error {
	if s.keepNoSpares || len(s.spares) >= maxSpares || old.length > 2*s.segmentBytes {
		return s.dir.Remove(old.name())
	}
	spare := fileName(old.number, spareSuffix)
	s.spares = append(s.spares, spare)
	return s.dir.Rename(old.name(), spare)
}

// start adds a segment. The caller saves the manifest before writing to it.
func (s *segments) start(number uint64) error {
	next := segment{number: number}
	f, err := s.newFile(next.name())
	if err != nil {
		return err
	}
	previous := s.file
	s.file, s.list = f, append(s.list, next)
	if previous != nil {
		if err := previous.Close(); err != nil {
			return err
		}
	}
	if s.fileBytes, err = f.Size(); err != nil {
		return err
	}
	return s.dir.Sync()
}

func (s *segments) newFile(name string) (disk.File, error) {
	if len(s.spares) == 0 {
		return s.dir.Create(name)
	}
	spare := s.spares[0]
	s.spares = s.spares[1:]
	if err := s.dir.Rename(spare, name); err != nil {
		return nil, err
	}
	return s.dir.Open(name)
}
