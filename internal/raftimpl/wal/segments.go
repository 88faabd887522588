package wal

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/hmetcd/hmetcd/internal/disk"
)

// A sync costs about half as much if the file already has the blocks as it does if the file grows.
// Also, deleting a large file stalls the writer. So segments that no log needs are kept as spares,
// and are written over later. And in a new file, a small frame is followed by zeros, which the next
// frames overwrite.
const (
	maxSpares = 4

	minZeros = 8 << 10
	maxZeros = 512 << 10
	// smallFrameBytes is the largest frame that is followed by zeros. For larger ones, writing the
	// blocks twice costs more than it saves.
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

// segments owns the WAL's files. A segment is durably in the directory before the manifest lists it,
// and durably out of the manifest before it is deleted or reused.
type segments struct {
	manifest
	dir          disk.Dir
	segmentBytes int64

	// file is the last segment, to which frames are appended.
	file disk.File
	// fileBytes is the size of that file, including any zeros or former contents after its frames.
	fileBytes int64
	// endedBytes is the sum of the lengths of all the other segments.
	endedBytes int64
	spares     []string
	// keepNoSpares is set from a Shrink until the WAL is busy again.
	keepNoSpares bool
}

func (s *segments) last() *segment { return &s.list[len(s.list)-1] }

// size is the bytes that the segments take, without the spares.
func (s *segments) size() int64 { return s.endedBytes + s.fileBytes }

func (s *segments) nextFrame() frameID {
	return frameID{salt: s.salt, segment: s.last().number, offset: s.last().length}
}

// zerosAfter notes that a frame ends at end, and returns how many zeros to write after it. The
// number grows with the file, so that the WAL of an empty node stays small.
func (s *segments) zerosAfter(end int64) int64 {
	var n int64
	if end > s.fileBytes && end-s.last().length <= smallFrameBytes {
		n = max(0, min(max(end, minZeros), maxZeros, s.segmentBytes-end))
	}
	s.fileBytes = max(s.fileBytes, end+n)
	return n
}

// rotateIfFull starts a new segment if the last one is full, and retires those that are not needed.
func (s *segments) rotateIfFull(needed func(segment uint64) bool) error {
	return s.rotate(s.last().length >= s.segmentBytes, needed)
}

// rotate starts a new segment if full is set. In any case it retires the segments before the first
// that is needed. They go strictly from the front, because a later segment may hold the record that
// cancels an entry in an earlier one.
func (s *segments) rotate(full bool, needed func(segment uint64) bool) error {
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

// retire keeps a segment as a spare, or deletes it.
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
	s.file = f
	s.list = append(s.list, next)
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
