package backup

import (
	"cmp"
	"os"
	"slices"
	"sync"
	"syscall"
)

// Scratch is a folder for the temporary files of snapshots. Any goroutine may use it.
type Scratch struct {
	Dir string

	mu    sync.Mutex
	files []*os.File // guarded by mu
}

// NewFile returns a file that is already unlinked, so that a crash leaves nothing of it.
// Closing it frees its space.
func (s *Scratch) NewFile() (*os.File, error) {
	f, err := os.CreateTemp(s.Dir, "snapshot-*.tmp")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, cmp.Or(err, f.Close())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files = append(s.files, f)
	return f, nil
}

// Allocated returns the disk space that the open files take. It also forgets the files that have been closed.
func (s *Scratch) Allocated() (total int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files = slices.DeleteFunc(s.files, func(f *os.File) bool {
		info, err := f.Stat()
		if err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return err != nil
	})
	return total
}
