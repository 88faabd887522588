// Package disktest makes a directory fail, for tests.
package disktest

import (
	"io/fs"
	"syscall"

	"github.com/hmetcd/hmetcd/internal/disk"
)

// Op is a kind of change.
type Op string

// These are all the changes that a disk.Dir and its files can make.
const (
	Create   Op = "create"
	Rename   Op = "rename"
	Remove   Op = "remove"
	SyncDir  Op = "sync the directory"
	Write    Op = "write"
	Truncate Op = "truncate"
	Sync     Op = "sync"
)

// Faulty is a directory that asks Fails before each change. One that fails has
// no effect, and returns EIO.
type Faulty struct {
	disk.Dir
	Fails func(Op) bool
}

func (d Faulty) try(op Op, name string, change func() error) error {
	if d.Fails(op) {
		return &fs.PathError{Op: string(op), Path: d.Path(name), Err: syscall.EIO}
	}
	return change()
}

// Create implements disk.Dir.
func (d Faulty) Create(name string) (f disk.File, err error) {
	err = d.try(Create, name, func() error {
		f, err = d.Dir.Create(name)
		return err
	})
	return faultyFile{f, d, name}, err
}

// Open implements disk.Dir.
func (d Faulty) Open(name string) (disk.File, error) {
	f, err := d.Dir.Open(name)
	return faultyFile{f, d, name}, err
}

// Rename implements disk.Dir.
func (d Faulty) Rename(from, to string) error {
	return d.try(Rename, from, func() error { return d.Dir.Rename(from, to) })
}

// Remove implements disk.Dir.
func (d Faulty) Remove(name string) error {
	return d.try(Remove, name, func() error { return d.Dir.Remove(name) })
}

// Sync implements disk.Dir.
func (d Faulty) Sync() error { return d.try(SyncDir, "", d.Dir.Sync) }

type faultyFile struct {
	disk.File
	dir  Faulty
	name string
}

func (f faultyFile) Sync() error { return f.dir.try(Sync, f.name, f.File.Sync) }

func (f faultyFile) Truncate(size int64) error {
	return f.dir.try(Truncate, f.name, func() error { return f.File.Truncate(size) })
}

func (f faultyFile) WriteAt(data []byte, offset int64) (n int, err error) {
	err = f.dir.try(Write, f.name, func() error {
		n, err = f.File.WriteAt(data, offset)
		return err
	})
	return n, err
}
