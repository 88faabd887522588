// Package disk is the small part of a file system that the WAL and checkpoints need, and its real
// implementation. Package simdisk has one in memory, which can lose power.
package disk

import "io"

// Dir is one directory of files. A file's creation, renaming or removal
// survives a power cut only after Sync. Any goroutine may use it.
type Dir interface {
	// Path returns a file's full name, for use in messages.
	Path(name string) string
	// List returns the files' names in ascending order.
	List() ([]string, error)
	// Create makes an empty file, in place of any other of that name.
	Create(name string) (File, error)
	// Open opens a file for reading and writing. If the file is missing, the error is fs.ErrNotExist.
	Open(name string) (File, error)
	Rename(from, to string) error
	Remove(name string) error
	Sync() error
}

// File is an open file. Its contents and length survive a power cut only after Sync.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	Sync() error
}

// SectorBytes is the unit that a disk writes whole or not at all when the power fails.
const SectorBytes = 512
