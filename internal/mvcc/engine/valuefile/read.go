package valuefile

import (
	"errors"
	"fmt"
	"io"
	"syscall"
)

// Read returns the value that was appended with this owner. The caller owns the bytes.
func (s *Set) Read(ref Ref, owner []byte) ([]byte, error) {
	f, offset, err := s.locate(ref)
	if err != nil {
		return nil, err
	}
	defer s.release(f)
	// The length is checked before it sizes an allocation.
	if offset+int64(ref.Bytes) > f.bytes.Load() {
		return nil, fmt.Errorf("%s ends before offset %d: %w", f.name(), offset+int64(ref.Bytes), ErrBadValue)
	}
	record := make([]byte, ref.Bytes)
	if err := f.readAt(record, offset, ErrBadValue); err != nil {
		return nil, err
	}
	value, ok := parseRecord(record, owner)
	if !ok {
		return nil, fmt.Errorf("%s has a wrong record at offset %d: %w", f.name(), offset, ErrBadValue)
	}
	return value, nil
}

// locate acquires the file that has a value, and returns the value's offset in it.
func (s *Set) locate(ref Ref) (f *file, offset int64, err error) {
	if f, err = s.acquire(ref.ID); err != nil {
		return nil, 0, err
	}
	if offset, err = f.offsetOf(ref, f.readPage); err != nil {
		s.release(f)
	}
	return f, offset, err
}

// offsetOf finds a value in the file that covers its ID. page reads a page of the file's extents.
func (f *file) offsetOf(ref Ref, page func(n int) (extentPage, error)) (int64, error) {
	switch {
	case f.extents != nil:
		return f.findExtent(ref, page)
	case ref.ID >= firstID(f.number+1):
		return 0, ErrCollected
	default:
		return int64(ref.ID - firstID(f.number)), nil
	}
}

// readAt reports a bad sector, or a file that ends too soon, as damage.
func (f *file) readAt(into []byte, offset int64, damage error) error {
	_, err := f.opened.ReadAt(into, offset)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.EIO) {
		return fmt.Errorf("reading %s at offset %d: %w: %w", f.name(), offset, err, damage)
	}
	return err
}

// Mend writes a damaged value again, in its place, and syncs it. The value must be as long as it was.
func (s *Set) Mend(ref Ref, owner, value []byte) error {
	record := appendRecord(nil, owner, value)
	if len(record) != int(ref.Bytes) {
		return fmt.Errorf("a record of %d bytes cannot replace one of %d: %w", len(record), ref.Bytes, ErrBadValue)
	}
	s.rewriting.Lock()
	defer s.rewriting.Unlock()
	f, offset, err := s.locate(ref)
	if err != nil {
		return err
	}
	defer s.release(f)
	if _, err := f.opened.WriteAt(record, offset); err != nil {
		return err
	}
	// A file of an earlier run may have been cut short.
	if missing := offset + int64(ref.Bytes) - f.bytes.Load(); missing > 0 {
		f.bytes.Add(missing)
		s.size.Add(missing)
	}
	// This sync could take an error that is due to appended values, so a failure is final.
	s.syncing.Lock()
	defer s.syncing.Unlock()
	return s.fail(f.opened.Sync())
}
