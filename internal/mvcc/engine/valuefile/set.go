// Package valuefile keeps values in appended files, under IDs that never change
// and are never reused. Space comes back by rewriting a few neighbouring files as
// one, with only the values that are still wanted. The package knows nothing of
// keys, versions or Badger: its caller keeps the references, and says which
// values are wanted. docs/internals/values.md has the format and its reasons.
package valuefile

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/disk"
)

// Extension ends the name of every value file.
const Extension = ".val"

var (
	// ErrCollected says that a rewrite has left the value out.
	ErrCollected = errors.New("the value has been collected")
	// ErrBadValue says that one value's bytes are wrong or cannot be read. Mend can put that right.
	ErrBadValue = errors.New("a stored value is damaged")
	// ErrBadFile says that a file is missing, or that what finds its values is damaged.
	ErrBadFile = errors.New("a value file is damaged")
)

// ID names a value. It is the place at which the value was appended: the number
// of that file in the upper half, and the offset in the lower.
type ID uint64

// fileNumber names a file. Each is used once, through crashes too.
type fileNumber uint32

func firstID(n fileNumber) ID { return ID(n) << 32 }

// Ref is all that is needed to read a value. Bytes is the length of its record.
type Ref struct {
	ID    ID
	Bytes uint32
}

func (r Ref) end() ID { return r.ID + ID(r.Bytes) }

// file is either appended or rewritten. An appended file has each value at the offset
// in its ID. A rewritten one has the surviving values of several, and then its extents.
type file struct {
	number fileNumber
	// first is the number of the oldest appended file whose values it may hold. It covers
	// the IDs from there up to the first of the next file.
	first fileNumber
	// bytes is the length of its records. It grows while the file is appended to.
	bytes atomic.Int64
	// extents is nil in an appended file.
	extents *extentTable

	handle
}

func (f *file) name() string { return fmt.Sprintf("%08x%s", f.number, Extension) }

func (f *file) size() int64 { return f.bytes.Load() + f.extents.size() }

// Set is the value files in one directory. Append, Commit and NewCensus are for one
// goroutine at a time. Any goroutine may call the other methods.
type Set struct {
	dir disk.Dir
	// fileBytes is the size at which a file takes no more values.
	fileBytes int64
	// failure is final. After a failed write or sync, memory and disk may disagree.
	failure atomic.Pointer[error]
	size    atomic.Int64

	appender
	// syncing lets no Sync return while an earlier one is still at work on a file.
	syncing sync.Mutex
	// rewriting keeps a Mend out of a file that Rewrite has copied already.
	rewriting sync.Mutex

	// listing is held while the list of files is changed and saved. It guards next.
	listing sync.Mutex
	next    fileNumber

	// mu guards files and handles. files is in the order of the IDs, and is replaced, never changed.
	mu      sync.Mutex
	files   []*file
	handles handleCache
}

// Open opens the files that the directory's list names, and removes any others. It
// never appends to a file of an earlier run, whose end a crash may have torn.
func Open(dir disk.Dir, fileBytes int64) (*Set, error) {
	s := &Set{dir: dir, fileBytes: fileBytes}
	// A killed process may have replaced the list and not synced that.
	if err := dir.Sync(); err != nil {
		return nil, err
	}
	names, err := dir.List()
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return filepath.Ext(name) != Extension })
	s.files, s.next, err = readList(dir)
	if errors.Is(err, fs.ErrNotExist) {
		if len(names) > 0 {
			return nil, fmt.Errorf("there are value files but no %s: %w", ListName, ErrBadFile)
		}
		s.next = 1
		err = writeList(dir, nil, s.next)
	}
	if err != nil {
		return nil, err
	}
	listed := map[string]bool{}
	for _, f := range s.files {
		if err := s.measure(f); err != nil {
			return nil, err
		}
		listed[f.name()] = true
	}
	for _, name := range names {
		if !listed[name] {
			if err := dir.Remove(name); err != nil {
				return nil, err
			}
		}
	}
	return s, nil
}

func (s *Set) measure(f *file) error {
	opened, err := s.open(f)
	if err != nil {
		return err
	}
	size, err := opened.Size()
	if err = errors.Join(err, opened.Close()); err != nil {
		return err
	}
	if f.extents == nil {
		f.bytes.Store(size)
	} else if size != f.size() {
		return fmt.Errorf("%s has %d bytes, and should have %d: %w", f.name(), size, f.size(), ErrBadFile)
	}
	s.size.Add(size)
	return nil
}

func (s *Set) open(f *file) (disk.File, error) {
	opened, err := s.dir.Open(f.name())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is missing: %w", f.name(), ErrBadFile)
	}
	return opened, err
}

// Size is the bytes of all the files.
func (s *Set) Size() int64 { return s.size.Load() }

// Failure returns the error after which the set writes nothing more, or nil.
func (s *Set) Failure() error {
	if first := s.failure.Load(); first != nil {
		return *first
	}
	return nil
}

// fail makes err final, unless it is nil, and returns the set's failure.
func (s *Set) fail(err error) error {
	if err != nil {
		s.failure.CompareAndSwap(nil, &err)
	}
	return s.Failure()
}

// covering returns the index of the file that covers an ID, or -1.
func covering(files []*file, id ID) int {
	return sort.Search(len(files), func(i int) bool { return firstID(files[i].first) > id }) - 1
}

// Close releases the descriptors, and syncs nothing. No other call may be under way, or follow.
func (s *Set) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.handles.closeAll()
}
