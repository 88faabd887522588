package valuefile

import (
	"errors"
	"slices"

	"github.com/hmetcd/hmetcd/internal/disk"
)

// MaxOpenFiles is how many files stay open, however many there are. Reads that
// are under way at once can add one each.
const MaxOpenFiles = 48

// handle is a file's descriptor. Set.mu guards it.
type handle struct {
	// opened is nil while the file is closed.
	opened disk.File
	users  int
	usedAt uint64
	// unsynced keeps the file open, because a write's error is reported to the descriptors that were open at the time.
	unsynced bool
	// removed says that the last user closes the file.
	removed bool
}

// handleCache has the open files. Set.mu guards it.
type handleCache struct {
	open  []*file
	clock uint64
}

// makeRoom closes the files that have been idle for longest, until there is room for one more.
func (c *handleCache) makeRoom() {
	for len(c.open) >= MaxOpenFiles {
		var oldest *file
		for _, f := range c.open {
			if f.users == 0 && !f.unsynced && (oldest == nil || f.usedAt < oldest.usedAt) {
				oldest = f
			}
		}
		if oldest == nil {
			return
		}
		c.close(oldest)
	}
}

func (c *handleCache) add(f *file, opened disk.File) {
	f.opened = opened
	c.open = append(c.open, f)
}

func (c *handleCache) close(f *file) {
	_ = f.opened.Close() // Nothing that is needed is unsynced, so an error loses nothing.
	f.opened = nil
	c.open = slices.DeleteFunc(c.open, func(other *file) bool { return other == f })
}

func (c *handleCache) closeAll() (err error) {
	for _, f := range c.open {
		err = errors.Join(err, f.opened.Close())
	}
	c.open = nil
	return err
}

// acquire returns the file that covers an ID. It stays open until release.
func (s *Set) acquire(id ID) (*file, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := covering(s.files, id)
	if i < 0 {
		return nil, ErrCollected
	}
	f := s.files[i]
	if f.opened == nil {
		s.handles.makeRoom()
		opened, err := s.open(f)
		if err != nil {
			return nil, err
		}
		s.handles.add(f, opened)
	}
	s.handles.clock++
	f.usedAt = s.handles.clock
	f.users++
	return f, nil
}

func (s *Set) release(f *file) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f.users--
	if f.users == 0 && f.removed {
		s.handles.close(f)
	}
}

// remove deletes a file that is no longer listed. Reads that are under way go on with it.
func (s *Set) remove(f *file) error {
	s.mu.Lock()
	f.removed, f.unsynced = true, false
	if f.users == 0 && f.opened != nil {
		s.handles.close(f)
	}
	s.mu.Unlock()
	s.size.Add(-f.size())
	return s.dir.Remove(f.name())
}
