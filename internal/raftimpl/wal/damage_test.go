package wal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

// image is the files of a directory.
type image map[string][]byte

func capture(t testing.TB, dir disk.Dir) image {
	names, err := dir.List()
	check(t, err)
	files := image{}
	for _, name := range names {
		check(t, withFile(dir, name, func(f disk.File, size int64) (err error) {
			files[name], err = io.ReadAll(io.NewSectionReader(f, 0, size))
			return err
		}))
	}
	return files
}

// with returns a copy in which name holds data, or is missing if that is nil.
func (files image) with(name string, data []byte) image {
	files = maps.Clone(files)
	if files[name] = data; data == nil {
		delete(files, name)
	}
	return files
}

func (files image) restore(t testing.TB) disk.Dir {
	dir := simdisk.New()
	for name, data := range files {
		f, err := dir.Create(name)
		check(t, err)
		_, err = f.WriteAt(data, 0)
		check(t, err)
	}
	return dir
}

func (files image) wantRefusal(t *testing.T, name, text string) {
	t.Helper()
	dir := files.restore(t)
	_, _, err := Open(dir, Options{})
	if err == nil || !strings.Contains(err.Error(), dir.Path(name)+" "+text) {
		t.Fatalf("got %v, want an error that %s %s", err, name, text)
	}
	if !maps.EqualFunc(files, capture(t, dir), bytes.Equal) {
		t.Fatal("a refused WAL was changed")
	}
}

// sample is a WAL of three segments, the last with three writes.
type sample struct {
	crashed, closed image
	segments        []segment
	lastWriteAt     int64
	beforeLast, all model
}

func newSample(t testing.TB) (s sample) {
	dir := simdisk.New()
	w := open(t, dir, 3500, model{})
	for i := range raftimpl.Index(11) {
		s.beforeLast, s.lastWriteAt = w.want, w.segments.last().length
		w.put(appendOne(1, i+1, bytes.Repeat([]byte{byte(i)}, 600)))
	}
	s.all, s.segments, s.crashed = w.want, w.segments.list, capture(t, dir)
	check(t, w.Close())
	s.closed = capture(t, dir)
	if len(s.segments) != 3 || s.lastWriteAt == 0 {
		t.Fatalf("the sample has segments %v", s.segments)
	}
	return s
}

func flipped(data []byte, at int64) []byte {
	data = bytes.Clone(data)
	data[at] ^= 1 << (at % 8)
	return data
}

func TestEveryFlippedByte(t *testing.T) {
	s := newSample(t)
	for at := range int64(len(s.closed[manifestName])) {
		s.closed.with(manifestName, flipped(s.closed[manifestName], at)).wantRefusal(t, manifestName, "is damaged")
	}
	for i, seg := range s.segments {
		name := seg.name()
		for at := range int64(len(s.closed[name])) {
			closed := s.closed.with(name, flipped(s.closed[name], at))
			if at < seg.length {
				closed.wantRefusal(t, name, "is damaged")
			} else {
				open(t, closed.restore(t), 0, s.all)
			}
			// A crash leaves only the last segment different from a Close.
			if i < len(s.segments)-1 {
				continue
			}
			if crashed := s.crashed.with(name, flipped(s.crashed[name], at)); at < seg.length {
				crashed.wantRefusal(t, name, "is damaged")
			} else {
				open(t, crashed.restore(t), 0, s.all)
			}
		}
	}
}

func TestMissingAndMisplacedFiles(t *testing.T) {
	s := newSample(t)
	for name := range s.crashed {
		s.crashed.with(name, nil).wantRefusal(t, name, "is damaged: it is missing")
	}
	for i, seg := range s.segments {
		name := seg.name()
		for size := int64(0); size < seg.length; size += disk.SectorBytes / 2 {
			s.closed.with(name, s.closed[name][:size]).wantRefusal(t, name, "is damaged")
		}
		s.closed.with(name, s.closed[s.segments[(i+1)%3].name()]).wantRefusal(t, name, "is damaged")
		s.closed.with(name, newSample(t).closed[name]).wantRefusal(t, name, "is damaged")
	}
	m, err := loadManifest(s.closed.restore(t))
	check(t, err)
	m.list = m.list[:2]
	s.closed.with(manifestName, m.encode()).wantRefusal(t, manifestName, "is damaged: it is older than")
}

func TestWhatOpenReturnedIsNeverCutOffLater(t *testing.T) {
	s := newSample(t)
	dir := s.crashed.restore(t)
	open(t, dir, 0, s.all)
	files, name := capture(t, dir), s.segments[2].name()
	files.with(name, flipped(files[name], s.lastWriteAt)).wantRefusal(t, name, "is damaged")
}

func TestNewerFormat(t *testing.T) {
	data := append([]byte(magic), formatVersion+1, 'x')
	data = binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
	newSample(t).closed.with(manifestName, data).wantRefusal(t, manifestName, "has format 3")
}

func TestValuesThatLookLikeFrames(t *testing.T) {
	dir := simdisk.New()
	w := open(t, dir, 0, model{})
	w.put(appendOne(1, 1, []byte("kept")))
	name, at, before := w.segments.last().name(), w.segments.last().length, w.want
	realPayload := capture(t, dir)[name][markBytes:payloadEnd]

	// A first try shows where the value lands, and with that how to align it.
	marker := append([]byte("marker"), make([]byte, 3*payloadBytes)...)
	trial := capture(t, dir).restore(t)
	open(t, trial, 0, before).put(appendOne(1, 2, marker))
	inFirstSector := at + payloadEnd - int64(bytes.Index(capture(t, trial)[name], []byte("marker")))

	value := make([]byte, len(marker))
	guess := frameID{segment: 1, offset: at + 2*disk.SectorBytes}.encode()
	copy(value[inFirstSector:], realPayload)
	copy(value[inFirstSector+payloadBytes:], guess[:])
	w.put(appendOne(1, 2, value))

	files := capture(t, dir)
	if !bytes.HasPrefix(files[name][at+disk.SectorBytes+frameIDAt:], realPayload) {
		t.Fatal("the forged frame is not where a header would be")
	}
	clear(files[name][at:][:disk.SectorBytes])
	open(t, files.restore(t), 0, before)
}

// forgetfulDir's files act as Linux does when a sync fails: what was written
// stays readable, but no later sync takes it to the disk.
type forgetfulDir struct {
	disk.Dir
	cache image
}

type forgetfulFile struct {
	disk.File
	cached []byte
}

func (d forgetfulDir) Open(name string) (disk.File, error) {
	f, err := d.Dir.Open(name)
	return forgetfulFile{f, d.cache[name]}, err
}

func (f forgetfulFile) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(f.cached).ReadAt(p, offset)
}

func TestOpenRewritesWhatAFailedSyncLeftInTheCache(t *testing.T) {
	dir := simdisk.New()
	w := open(t, dir, 0, model{})
	w.put(appendOne(1, 1, []byte("only in the cache")))
	cache := capture(t, dir)
	_, err := w.segments.file.WriteAt(make([]byte, disk.SectorBytes), 0)
	check(t, err)

	open(t, forgetfulDir{dir, cache}, 0, w.want)
	dir.Crash(rand.New(rand.NewPCG(1, 1)))
	open(t, dir, 0, w.want)
}

// FuzzOpen puts one input in a frame with a good checksum, so that it reaches
// the decoder, and the other behind it. What Open accepts must be sound logs
// that can be written to and that stay as they are.
func FuzzOpen(f *testing.F) {
	for seed := range uint64(8) {
		var w frameWriter
		w.begin(nil, frameID{}, 0)
		for _, u := range (model{}).randomUpdates(rand.New(rand.NewPCG(seed, 0))) {
			encodeUpdate(&w, u)
		}
		w.putFields()
		var records []byte
		for sector := range slices.Chunk(w.buffer, disk.SectorBytes) {
			records = append(records, sector[markBytes:min(len(sector), payloadEnd)]...)
		}
		f.Add(records[headerBytes:], w.buffer[:len(w.buffer)/2])
	}
	f.Fuzz(func(t *testing.T, body, behind []byte) {
		first := segment{number: 1}
		dir := image{manifestName: manifest{list: []segment{first}}.encode()}.restore(t)
		file, err := dir.Create(first.name())
		check(t, err)
		var frame frameWriter
		frame.begin(file, frameID{segment: first.number}, 0)
		frame.put(body)
		end, err := frame.finish(func(int64) int64 { return 0 })
		check(t, err)
		_, err = file.WriteAt(behind, end)
		check(t, err)

		w, logs, err := Open(dir, Options{SegmentBytes: 1})
		if err != nil {
			if !strings.Contains(err.Error(), "is damaged") {
				t.Fatal(err)
			}
			return
		}
		check(t, w.Write(model(logs).copies(slices.Collect(maps.Keys(logs)))))
		check(t, w.Close())
		open(t, dir, 0, logs)
	})
}
