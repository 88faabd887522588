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

// Sorter is an external sort of versions by revision. Versions of one revision stay in the
// order they were added. It writes sorted runs to a file, and merges those. In the file each
// version is preceded by its revision, so the merge can order the runs while it holds only the
// value that it is visiting.
type Sorter struct {
	file *os.File
	// size is the length of the file.
	size int64
	runs runs

	// pending is the next run, which is written once its memory reaches runBytes.
	runBytes, memory int64
	pending          []mvcc.KeyValue
}

// NewSorter returns a sorter that holds about runBytes in memory, and the rest in a scratch file until Close.
func NewSorter(scratch *Scratch, runBytes int64) (*Sorter, error) {
	file, err := scratch.NewFile()
	return &Sorter{file: file, runBytes: runBytes}, err
}

// Close frees the file.
func (s *Sorter) Close() error { return s.file.Close() }

// Add takes a version. The caller must not change its bytes afterwards.
func (s *Sorter) Add(kv mvcc.KeyValue) error {
	s.pending = append(s.pending, kv)
	s.memory += (&mvcc.Write{KeyValue: kv}).Memory()
	if s.memory < s.runBytes {
		return nil
	}
	return s.endRun()
}

func (s *Sorter) endRun() error {
	slices.SortStableFunc(s.pending, func(a, b mvcc.KeyValue) int { return cmp.Compare(a.Modified, b.Modified) })
	out := bufio.NewWriterSize(s.file, runBufferBytes)
	start := s.size
	var record, framed wire.Writer
	for i := range s.pending {
		record, framed = record[:0], framed[:0]
		s.pending[i].Encode(&record)
		framed.Uint(uint64(s.pending[i].Modified))
		framed.Bytes(record)
		n, _ := out.Write(framed) // Flush reports any error.
		s.size += int64(n)
	}
	s.runs = append(s.runs, &run{start: start, in: bufio.NewReaderSize(io.NewSectionReader(s.file, start, s.size-start), runBufferBytes)})
	clear(s.pending)
	s.pending, s.memory = s.pending[:0], 0
	return out.Flush()
}

// Drain visits all versions in order. Their bytes are valid only during their visit.
func (s *Sorter) Drain(visit func(*mvcc.KeyValue) error) error {
	if err := s.endRun(); err != nil {
		return err
	}
	s.pending = nil
	var record []byte
	// A run that has not been advanced yet has next == 0 and sorts first. So every
	// run has read its first revision before any version is visited.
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

// run reads one sorted run of the file. Calls of advance and take alternate, starting with advance.
type run struct {
	// start is the run's offset in the file. Among equal revisions the earlier run goes first.
	start int64
	in    *bufio.Reader
	// next is the revision of the version that take would return.
	next mvcc.Revision
}

// advance reads the next version's revision. It returns io.EOF at the end of the run.
func (r *run) advance() error {
	next, err := binary.ReadUvarint(r.in)
	r.next = mvcc.Revision(next)
	return err
}

// take reads the version that advance announced. Its bytes are in record, which is reused.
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

// runs is a heap of runs by their next revision. It implements heap.Interface.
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
