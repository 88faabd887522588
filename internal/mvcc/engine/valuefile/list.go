package valuefile

import (
	"errors"
	"fmt"
	"math"
	"syscall"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// ListName is the file that says which value files count, and which number comes next.
const ListName = "VALUES"

func writeList(dir disk.Dir, files []*file, next fileNumber) error {
	// The files' names must be durable before a list that has them is.
	if err := dir.Sync(); err != nil {
		return err
	}
	var w wire.Writer
	w.Uint(uint64(next))
	w.Count(len(files))
	for _, f := range files {
		w.Uint(uint64(f.number))
		w.Uint(uint64(f.first))
		if f.extents != nil {
			w.Uint(uint64(f.bytes.Load()))
			w.Count(f.extents.count)
		}
	}
	return disk.Replace(dir, ListName, w.WithChecksum())
}

func readList(dir disk.Dir) (files []*file, next fileNumber, err error) {
	data, err := disk.ReadFile(dir, ListName)
	if errors.Is(err, syscall.EIO) {
		return nil, 0, fmt.Errorf("%w: %w", err, ErrBadFile)
	}
	if err != nil {
		return nil, 0, err
	}
	r, intact := wire.NewCheckedReader(data)
	if !intact {
		return nil, 0, fmt.Errorf("%s fails its checksum: %w", ListName, ErrBadFile)
	}
	return decodeList(r)
}

func decodeList(r *wire.Reader) (files []*file, next fileNumber, err error) {
	number := func() uint32 {
		n := r.Uint()
		if n > math.MaxUint32 {
			r.Fail()
		}
		return uint32(n)
	}
	next = fileNumber(number())
	var previous fileNumber
	for range r.Count() {
		f := &file{number: fileNumber(number()), first: fileNumber(number())}
		if f.first <= previous || f.number < f.first || f.number >= next {
			r.Fail()
			break
		}
		if f.number != f.first {
			f.bytes.Store(int64(number()))
			f.extents = &extentTable{count: int(number())}
		}
		files, previous = append(files, f), f.first
	}
	if err := r.Finish(); err != nil {
		return nil, 0, fmt.Errorf("%s: %w: %w", ListName, err, ErrBadFile)
	}
	return files, next, nil
}

// takeNumber returns a number that no file has had. It is used up for good once the list is next saved.
func (s *Set) takeNumber() fileNumber {
	s.listing.Lock()
	defer s.listing.Unlock()
	s.next++
	return s.next - 1
}

// changeList saves what change makes of a copy of the list, and then shows it to readers.
func (s *Set) changeList(change func([]*file) []*file) error {
	s.listing.Lock()
	defer s.listing.Unlock()
	if err := s.Failure(); err != nil {
		return err
	}
	files := change(append([]*file(nil), s.listed()...))
	if err := writeList(s.dir, files, s.next); err != nil {
		return s.fail(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files = files
	return nil
}

func (s *Set) listed() []*file {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.files
}
