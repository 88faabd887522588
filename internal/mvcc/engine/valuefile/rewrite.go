package valuefile

import (
	"cmp"
	"errors"
	"slices"

	"github.com/hmetcd/hmetcd/internal/disk"
)

// Rewrite replaces a group's files by one that has only the values to keep, or by none if there
// are no such values. A crash leaves either the old files or the new one. Records are copied as
// they are, so a damaged one can still be found and mended. If one cannot be read, the files stay.
func (s *Set) Rewrite(g *Group) error {
	s.rewriting.Lock()
	defer s.rewriting.Unlock()
	var replacement []*file
	if len(g.keep) > 0 {
		f, err := s.copyKept(g)
		if err != nil {
			return err
		}
		if f != nil {
			replacement = append(replacement, f)
			s.size.Add(f.size())
		}
	}
	err := s.changeList(func(files []*file) []*file {
		first := slices.Index(files, g.files[0])
		return slices.Replace(files, first, first+len(g.files), replacement...)
	})
	if err != nil {
		return err
	}
	for _, f := range g.files {
		err = errors.Join(err, s.remove(f))
	}
	return err
}

// copyKept makes the group's new file, and syncs it. It returns nil if all the values had been collected before.
func (s *Set) copyKept(g *Group) (*file, error) {
	f := &file{number: s.takeNumber(), first: g.files[0].first}
	opened, err := s.dir.Create(f.name())
	if err != nil {
		return nil, err
	}
	c := copier{to: opened, buffer: make([]byte, 0, bufferBytes)}
	slices.SortFunc(g.keep, func(a, b Ref) int { return cmp.Compare(a.ID, b.ID) })
	for rest := slices.Compact(g.keep); len(rest) > 0 && err == nil; {
		rest, err = s.copyFromOneFile(&c, rest)
	}
	if err == nil {
		err = c.finish(f)
	}
	g.keep = nil
	if err = errors.Join(err, opened.Close()); err != nil || len(c.extents) == 0 {
		return nil, errors.Join(err, s.dir.Remove(f.name()))
	}
	return f, nil
}

// copyFromOneFile copies the values that are in the same file as the first, and returns the others.
func (s *Set) copyFromOneFile(c *copier, refs []Ref) (rest []Ref, err error) {
	from, err := s.acquire(refs[0].ID)
	if err != nil {
		return nil, err
	}
	defer s.release(from)
	files := s.listed()
	// The references are in order, so each page of extents is read once.
	var page extentPage
	pageNumber := -1
	readPage := func(n int) (_ extentPage, err error) {
		if n != pageNumber {
			page, err = from.readPage(n)
			pageNumber = n
		}
		return page, err
	}
	for ; len(refs) > 0 && files[covering(files, refs[0].ID)] == from; refs = refs[1:] {
		offset, err := from.offsetOf(refs[0], readPage)
		if err == nil {
			err = c.add(from, offset, refs[0])
		}
		if err != nil && !errors.Is(err, ErrCollected) {
			return nil, err
		}
	}
	return refs, c.readPending(from)
}

// copier writes records to a new file, and gathers their extents. It reads neighbouring records in one call.
type copier struct {
	to      disk.File
	extents []extent
	// The new file will have the written bytes, then those in buffer, and then the pending ones.
	written int64
	buffer  []byte
	// pending is how many bytes are still to be read, from the offset pendingAt.
	pending, pendingAt int64
}

func (c *copier) add(from *file, offset int64, ref Ref) error {
	if offset != c.pendingAt+c.pending {
		if err := c.readPending(from); err != nil {
			return err
		}
		c.pendingAt = offset
	}
	if last := len(c.extents) - 1; last >= 0 && c.extents[last].end() == ref.ID {
		c.extents[last].Bytes += ref.Bytes
	} else {
		c.extents = append(c.extents, extent{ref, uint32(c.written + int64(len(c.buffer)) + c.pending)})
	}
	c.pending += int64(ref.Bytes)
	return nil
}

func (c *copier) readPending(from *file) error {
	for c.pending > 0 {
		start := len(c.buffer)
		n := min(c.pending, int64(cap(c.buffer)-start))
		c.buffer = c.buffer[:start+int(n)]
		if err := from.readAt(c.buffer[start:], c.pendingAt, ErrBadValue); err != nil {
			return err
		}
		c.pending, c.pendingAt = c.pending-n, c.pendingAt+n
		if len(c.buffer) == cap(c.buffer) {
			if err := c.write(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *copier) write() error {
	_, err := c.to.WriteAt(c.buffer, c.written)
	c.written += int64(len(c.buffer))
	c.buffer = c.buffer[:0]
	return err
}

func (c *copier) finish(f *file) error {
	f.bytes.Store(c.written + int64(len(c.buffer)))
	f.extents = &extentTable{count: len(c.extents)}
	c.buffer = append(c.buffer, f.encodeExtents(c.extents)...)
	if err := c.write(); err != nil {
		return err
	}
	return c.to.Sync()
}
