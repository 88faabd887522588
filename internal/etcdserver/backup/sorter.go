package backup

import (
	"bufio"
	"cmp"
	"container/heap"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const runBufferBytes = 32 << 10

// Sorter orders versions by revision, and otherwise as they were added. It
// writes them to a file in sorted runs, and merges those. Each version comes
// after its revision, so that the merge holds no value but the one it visits.
type Sorter struct {
	file *os.File
	size int64
	runs runs

	runBytes, memory int64
	pending          []mvcc.KeyValue
}

// NewSorter holds about runBytes in memory, and the rest in a file until Close.
func NewSorter(scratch *Scratch, runBytes int64) (*Sorter, error) {
	file, err := scratch.NewFile()
	return &Sorter{file: file, runBytes: runBytes}, err
}

// Close frees the file.
func (s *Sorter) Close() error { return s.file.Close() }

// Add keeps the version's bytes.
func (s *Sorter) Add(kv mvcc.KeyValue) error {
	s.pending = append(s.pending, kv)
	if s.memory += (&mvcc.Write{KeyValue: kv}).Memory(); s.memory < s.runBytes {
		return nil
	}
	return s.endRun()
}

func (s *Sorter) endRun() error {
	slices.SortStableFunc(s.pending, func(a, b mvcc.KeyValue) int { return cmp.Compare(a.Modified, b.Modified) })
	out, start := bufio.NewWriterSize(s.file, runBufferBytes), s.size
	var record, framed wire.Writer
	for i := range s.pending {
		record, framed = record[:0], framed[:0]
		s.pending[i].Encode(&record)
		framed.Uint(uint64(s.pending[i].Modified))
		framed.Bytes(record)
		n, _ := out.Write(framed) // Flush reports it.
		s.size += int64(n)
	}
	s.runs = append(s.runs, &run{start: start, in: bufio.NewReaderSize(io.NewSectionReader(s.file, start, s.size-start), runBufferBytes)})
	s.pending, s.memory = nil, 0
	return out.Flush()
}

// Drain visits all that was added. The bytes last for their visit only.
func (s *Sorter) Drain(visit func(*mvcc.KeyValue) error) error {
	if err := s.endRun(); err != nil {
		return err
	}
	var record []byte
	// Each run starts with no revision, which sorts first.
	for len(s.runs) > 0 {
		first := s.runs[0]
		if first.next != 0 {
			kv, err := first.take(&record)
			if err == nil {
				err = visit(&kv)
			}
			if err != nil {
				return err
			}
		}
		switch err := first.advance(); {
		case errors.Is(err, io.EOF):
			heap.Pop(&s.runs)
		case err != nil:
			return err
		default:
			heap.Fix(&s.runs, 0)
		}
	}
	return nil
}

type run struct {
	start int64
	in    *bufio.Reader
	// next is the revision of the version that take would return.
	next mvcc.Revision
}

func (r *run) advance() error {
	next, err := binary.ReadUvarint(r.in)
	r.next = mvcc.Revision(next)
	return err
}

// take follows each advance. The version's bytes are in record.
func (r *run) take(record *[]byte) (kv mvcc.KeyValue, err error) {
	size, err := binary.ReadUvarint(r.in)
	if err != nil {
		return kv, err
	}
	*record = slices.Grow((*record)[:0], int(size))[:size]
	if _, err := io.ReadFull(r.in, *record); err != nil {
		return kv, err
	}
	in := wire.NewReader(*record)
	kv = mvcc.DecodeKeyValue(in)
	return kv, in.Finish()
}

// runs is a heap.Interface.
type runs []*run

func (h runs) Len() int      { return len(h) }
func (h runs) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *runs) Push(r any)   { *h = append(*h, r.(*run)) }

func (h runs) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(h[i].next, h[j].next), cmp.Compare(h[i].start, h[j].start)) < 0
}

func (h *runs) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
