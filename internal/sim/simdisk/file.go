package simdisk

import (
	"bytes"
	"io"
	"io/fs"
	"math/rand/v2"

	"github.com/hmetcd/hmetcd/internal/disk"
)

// contents is a file of a Dir.
type contents struct {
	current []byte
	durable []byte
	pending []edit // what turns durable into current
}

// edit writes data at offset or, if data is nil, makes offset the file's length.
type edit struct {
	offset int64
	data   []byte
}

func (e edit) end() int64 { return e.offset + int64(len(e.data)) }

func (e edit) apply(file []byte) []byte {
	file = extend(file, e.end())
	if e.data == nil {
		return file[:e.offset]
	}
	copy(file[e.offset:], e.data)
	return file
}

func extend(file []byte, size int64) []byte {
	return append(file, make([]byte, max(0, size-int64(len(file))))...)
}

func (c *contents) afterCrash(r *rand.Rand) *contents {
	file := bytes.Clone(c.durable)
	survives := drawSurvival(r)
	for _, e := range c.pending {
		if e.data == nil && survives() {
			file = e.apply(file)
		}
		// A file's new length can reach the disk without its data.
		if r.IntN(2) == 0 {
			file = extend(file, e.end())
		}
		for len(e.data) > 0 {
			n := min(int64(len(e.data)), disk.SectorBytes-e.offset%disk.SectorBytes)
			if survives() {
				file = edit{e.offset, e.data[:n]}.apply(file)
			}
			e = edit{e.offset + n, e.data[n:]}
		}
	}
	return &contents{current: file, durable: bytes.Clone(file)}
}

type file struct {
	*contents
	dir    *Dir
	name   string
	boot   int
	closed bool
}

func (f *file) ifOpen(run func()) func() error {
	return func() error {
		if f.closed || f.boot != f.dir.boot {
			return fs.ErrClosed
		}
		run()
		return nil
	}
}

func (f *file) invalid(op string) error {
	return &fs.PathError{Op: op, Path: f.dir.Path(f.name), Err: fs.ErrInvalid}
}

func (f *file) edit(op string, e edit) error {
	if e.offset < 0 {
		return f.invalid(op)
	}
	return f.dir.change(op, f.name, f.ifOpen(func() {
		f.current = e.apply(f.current)
		f.pending = append(f.pending, e)
	}))
}

func (f *file) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < 0 {
		return 0, f.invalid("read")
	}
	err = f.dir.read("read", f.name, f.ifOpen(func() {
		n = copy(p, f.current[min(offset, int64(len(f.current))):])
	}))
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(p []byte, offset int64) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if err := f.edit("write", edit{offset, bytes.Clone(p)}); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (f *file) Truncate(size int64) error { return f.edit("truncate", edit{offset: size}) }

func (f *file) Size() (size int64, err error) {
	err = f.dir.read("stat", f.name, f.ifOpen(func() { size = int64(len(f.current)) }))
	return size, err
}

func (f *file) Sync() error {
	return f.dir.change("sync", f.name, f.ifOpen(func() {
		for _, e := range f.pending {
			f.durable = e.apply(f.durable)
		}
		f.pending = nil
	}))
}

func (f *file) Close() error {
	return f.dir.read("close", f.name, f.ifOpen(func() { f.closed = true }))
}
