package valuefile

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"sort"
	"sync/atomic"
)

// A rewritten file ends with pages of extents, and then the fence, which has the first ID
// of each page. Only the fence is kept in memory, so a read takes one page from the file.
const (
	extentBytes    = 8 + 4 + 4
	extentsPerPage = 64
	fullPageBytes  = extentsPerPage*extentBytes + crc32.Size
)

// extent is a run of records that were neighbours when they were appended, and where they are now.
type extent struct {
	Ref
	offset uint32
}

// extentTable is what memory holds of a rewritten file's extents.
type extentTable struct {
	count int
	// fence is nil until the first read.
	fence atomic.Pointer[[]ID]
}

func (t *extentTable) pages() int { return (t.count + extentsPerPage - 1) / extentsPerPage }

func (t *extentTable) pagesBytes() int64 { return int64(t.count*extentBytes + t.pages()*crc32.Size) }

func (t *extentTable) fenceBytes() int { return 8*t.pages() + crc32.Size }

// size is zero for an appended file, which has no table.
func (t *extentTable) size() int64 {
	if t == nil {
		return 0
	}
	return t.pagesBytes() + int64(t.fenceBytes())
}

// blockChecksum covers a page's or the fence's place too, so that one which was written elsewhere is an error.
func (f *file) blockChecksum(offset int64, block []byte) uint32 {
	return crc32.Update(uint32(f.number)^uint32(offset), castagnoli, block)
}

// encodeExtents returns what follows the file's records. The extents must be in the order of their IDs.
func (f *file) encodeExtents(extents []extent) (table []byte) {
	endBlock := func(start int) {
		table = binary.BigEndian.AppendUint32(table, f.blockChecksum(f.bytes.Load()+int64(start), table[start:]))
	}
	var fence []byte
	for ; len(extents) > 0; extents = extents[min(extentsPerPage, len(extents)):] {
		start := len(table)
		fence = binary.BigEndian.AppendUint64(fence, uint64(extents[0].ID))
		for _, e := range extents[:min(extentsPerPage, len(extents))] {
			table = binary.BigEndian.AppendUint64(table, uint64(e.ID))
			table = binary.BigEndian.AppendUint32(table, e.Bytes)
			table = binary.BigEndian.AppendUint32(table, e.offset)
		}
		endBlock(start)
	}
	start := len(table)
	table = append(table, fence...)
	endBlock(start)
	return table
}

// readBlock reads and checks a page or the fence, and returns it without its checksum.
func (f *file) readBlock(offset int64, bytes int) ([]byte, error) {
	block := make([]byte, bytes)
	if err := f.readAt(block, offset, ErrBadFile); err != nil {
		return nil, err
	}
	end := bytes - crc32.Size
	if binary.BigEndian.Uint32(block[end:]) != f.blockChecksum(offset, block[:end]) {
		return nil, fmt.Errorf("the extents of %s fail their checksum at offset %d: %w", f.name(), offset, ErrBadFile)
	}
	return block[:end], nil
}

func (f *file) readFence() ([]ID, error) {
	t := f.extents
	if fence := t.fence.Load(); fence != nil {
		return *fence, nil
	}
	block, err := f.readBlock(f.bytes.Load()+t.pagesBytes(), t.fenceBytes())
	if err != nil {
		return nil, err
	}
	fence := make([]ID, t.pages())
	for i := range fence {
		fence[i] = ID(binary.BigEndian.Uint64(block[8*i:]))
	}
	t.fence.Store(&fence)
	return fence, nil
}

// extentPage is some extents in their encoded form.
type extentPage []byte

func (p extentPage) at(i int) extent {
	e := p[i*extentBytes:]
	return extent{Ref{ID(binary.BigEndian.Uint64(e)), binary.BigEndian.Uint32(e[8:])}, binary.BigEndian.Uint32(e[12:])}
}

func (f *file) readPage(n int) (extentPage, error) {
	count := min(f.extents.count-n*extentsPerPage, extentsPerPage)
	return f.readBlock(f.bytes.Load()+int64(n*fullPageBytes), count*extentBytes+crc32.Size)
}

func (f *file) findExtent(ref Ref, readPage func(n int) (extentPage, error)) (offset int64, err error) {
	fence, err := f.readFence()
	if err != nil {
		return 0, err
	}
	n := sort.Search(len(fence), func(i int) bool { return fence[i] > ref.ID }) - 1
	if n < 0 {
		return 0, ErrCollected
	}
	page, err := readPage(n)
	if err != nil {
		return 0, err
	}
	i := sort.Search(len(page)/extentBytes, func(i int) bool { return page.at(i).ID > ref.ID }) - 1
	if i < 0 || ref.end() > page.at(i).end() {
		return 0, ErrCollected
	}
	e := page.at(i)
	offset = int64(e.offset) + int64(ref.ID-e.ID)
	if offset+int64(ref.Bytes) > f.bytes.Load() {
		return 0, fmt.Errorf("an extent of %s lies beyond its records: %w", f.name(), ErrBadFile)
	}
	return offset, nil
}
