package valuefile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// expectModestAllocation fails if decode allocates out of proportion to its input.
func expectModestAllocation(t *testing.T, input []byte, decode func()) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	decode()
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 1<<20+200*uint64(len(input)) {
		t.Fatalf("%d bytes of input made it allocate %d", len(input), allocated)
	}
}

// setWith opens a set that has one file, with these contents.
func setWith(t *testing.T, f *file, contents []byte) *Set {
	dir := simdisk.New()
	expect.Error(t, errors.Join(disk.Replace(dir, f.name(), contents), writeList(dir, []*file{f}, f.number+1)), nil)
	s, err := Open(dir, 1<<20)
	expect.Error(t, err, nil)
	return s
}

func FuzzRecord(f *testing.F) {
	record := appendRecord(nil, []byte("owner"), []byte("value"))
	f.Add(record, []byte("owner"), uint32(0), uint32(len(record)))
	f.Add(record, []byte("other"), uint32(0), uint32(len(record)))
	f.Add(record, []byte("owner"), uint32(1), uint32(math.MaxUint32))
	f.Fuzz(func(t *testing.T, contents, owner []byte, offset, length uint32) {
		// The same bytes serve as a value, which must come back.
		if got, ok := parseRecord(appendRecord(nil, owner, contents), owner); !ok || !bytes.Equal(got, contents) {
			t.Fatalf("%x came back as %x", contents, got)
		}
		s := setWith(t, &file{number: 1, first: 1}, contents)
		expectModestAllocation(t, contents, func() {
			if got, err := s.Read(Ref{firstID(1) + ID(offset), length}, owner); err != nil {
				expect.Error(t, err, ErrBadValue)
			} else if !bytes.HasSuffix(contents[offset:][:length], slices.Concat(owner, got)) {
				t.Fatalf("read %x", got)
			}
		})
	})
}

// The input is a list without its checksum. Each file that it names is there, and short.
func FuzzList(f *testing.F) {
	f.Add([]byte{9, 2, 7, 1, 0, 0, 8, 8})
	f.Add([]byte{9, 1, 7, 1, 0xff, 0xff, 0xff, 0xff, 0x0f, 0xff, 0xff, 0xff, 0xff, 0x0f})
	f.Add([]byte{9, 0xff, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, list []byte) {
		var files []*file
		var next fileNumber
		var err error
		expectModestAllocation(t, list, func() { files, next, err = decodeList(wire.NewReader(list)) })
		if err != nil {
			expect.Error(t, err, ErrBadFile)
			return
		}
		dir := simdisk.New()
		for i, f := range files {
			if f.number >= next || i > 0 && f.first <= files[i-1].first {
				t.Fatalf("file %d is out of order", i)
			}
			expect.Error(t, disk.Replace(dir, f.name(), make([]byte, 4)), nil)
		}
		expect.Error(t, writeList(dir, files, next), nil)
		expectModestAllocation(t, list, func() {
			s, err := Open(dir, 1<<20)
			if err != nil {
				expect.Error(t, err, ErrBadFile)
				return
			}
			expect.Equal(t, "files", len(s.listed()), len(files))
			for _, f := range files {
				_, err := s.Read(Ref{firstID(f.first), math.MaxUint32}, nil)
				expectRefusal(t, err)
			}
		})
	})
}

func expectRefusal(t *testing.T, err error) {
	if !errors.Is(err, ErrBadFile) && !errors.Is(err, ErrBadValue) && !errors.Is(err, ErrCollected) {
		t.Fatalf("got the error %v", err)
	}
}

// The input is any extents, which get good checksums. The file has one record.
func FuzzExtents(f *testing.F) {
	record, id := appendRecord(nil, nil, []byte("value")), uint64(firstID(1))
	encode := func(length, offset uint32) []byte {
		return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, id), length), offset)
	}
	f.Add(encode(uint32(len(record)), 0), id, uint32(len(record)))
	f.Add(encode(math.MaxUint32, 0), id, uint32(math.MaxUint32))
	f.Add(bytes.Repeat(encode(10, math.MaxUint32), extentsPerPage+1), id+1, uint32(2))
	f.Fuzz(func(t *testing.T, encoded []byte, id uint64, length uint32) {
		extents := make([]extent, len(encoded)/extentBytes)
		for i := range extents {
			extents[i] = extentPage(encoded).at(i)
		}
		f := &file{number: 2, first: 1, extents: &extentTable{count: len(extents)}}
		f.bytes.Store(int64(len(record)))
		s := setWith(t, f, slices.Concat(record, f.encodeExtents(extents)))
		expectModestAllocation(t, encoded, func() {
			if got, err := s.Read(Ref{ID(id), length}, nil); err != nil {
				expectRefusal(t, err)
			} else {
				expect.Equal(t, "the value", string(got), "value")
			}
		})
	})
}
