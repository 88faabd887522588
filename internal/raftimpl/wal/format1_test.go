package wal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

// testdata/format-1 was written by a build of format 1, and not closed. It has two
// spares and three segments. The last is a recycled one, with three writes of two
// sectors each and a stale frame behind them.
const (
	format1Writes      = 27
	format1LastSegment = "0000000000000007.wal"
	format1LastWriteAt = 4 * disk.SectorBytes
	format1End         = 6 * disk.SectorBytes
)

func format1Sample(t *testing.T) image {
	paths, err := filepath.Glob("testdata/format-1/*")
	check(t, err)
	files := image{}
	for _, path := range paths {
		files[filepath.Base(path)], err = os.ReadFile(path)
		check(t, err)
	}
	return files
}

// format1Logs is what the sample held after so many of its writes.
func format1Logs(writes raftimpl.Index) model {
	m := model{}
	for i := range writes {
		u := appendOne(1, i+1, bytes.Repeat([]byte{byte(i + 1)}, 600))
		if i >= 18 {
			u.Cut = raftimpl.Position{Index: 16, Term: 1}
		}
		m = m.after(u)
	}
	return m
}

func TestFormat1BecomesFormat2(t *testing.T) {
	dir := format1Sample(t).restore(t)
	w := open(t, dir, 0, format1Logs(format1Writes))

	// A release that reads only format 1 checks these, in this order, and stops.
	stored := capture(t, dir)[manifestName]
	body, sum := stored[:len(stored)-crc32.Size], stored[len(stored)-crc32.Size:]
	if crc32.Checksum(body, castagnoli) != binary.LittleEndian.Uint32(sum) || !bytes.HasPrefix(body, []byte("HMETCDWL\x02")) {
		t.Fatalf("the manifest is %q", stored)
	}

	w.put(appendOne(1, format1Writes+1, []byte("marked")))
	files, name := capture(t, dir), w.segments.last().name()
	open(t, files.restore(t), 0, w.want)
	files.with(name, flipped(files[name], bodyAt)).wantRefusal(t, name, "is damaged")
	files.with(manifestName, format1Sample(t)[manifestName]).wantRefusal(t, manifestName, "is damaged: it is older than")
	old := flipped(files[format1LastSegment], format1End-1)
	files.with(format1LastSegment, old).wantRefusal(t, format1LastSegment, "is damaged")

	w.put(w.want.copies([]LogID{{Group: 1}})...)
	if _, ok := capture(t, dir)[format1LastSegment]; ok {
		t.Error("a segment of format 1 outlived its entries")
	}
	open(t, dir, 0, w.want)
}

func TestFormat1KeepsItsRuleForTornWrites(t *testing.T) {
	files := format1Sample(t)
	all, beforeLast := format1Logs(format1Writes), format1Logs(format1Writes-1)
	for at := range int64(len(files[format1LastSegment])) {
		switch changed := files.with(format1LastSegment, flipped(files[format1LastSegment], at)); {
		case at < format1LastWriteAt:
			changed.wantRefusal(t, format1LastSegment, "is damaged")
		case at < format1LastWriteAt+format1ChecksumAt:
			changed.openAndLog(t, beforeLast)
		case at < format1End:
			log := changed.openAndLog(t, beforeLast)
			wantCutLogged(t, log, tornWriteCut, format1LastSegment, format1LastWriteAt, format1End-format1LastWriteAt)
		default:
			changed.openAndLog(t, all)
		}
	}
}

// TestCrashesDuringTheChangeover ends Open at each of its operations, by a kill or
// a power cut, and does the same to the next Open at a random one.
func TestCrashesDuringTheChangeover(t *testing.T) {
	const operations = 16
	whole := format1Sample(t)
	torn := whole.with(format1LastSegment, whole[format1LastSegment][:format1End-disk.SectorBytes])
	withoutSpares := whole.with(fileName(3, spareSuffix), nil).with(fileName(4, spareSuffix), nil)
	cases := []struct {
		files image
		want  model
	}{{whole, format1Logs(format1Writes)}, {torn, format1Logs(format1Writes - 1)}, {withoutSpares, format1Logs(format1Writes)}}
	for seed := range uint64(operations * 100) {
		r := rand.New(rand.NewPCG(seed, 0))
		c, memory := cases[r.IntN(len(cases))], simdisk.New()
		for name, data := range c.files {
			check(t, disk.Replace(memory, name, data))
		}
		for _, changes := range []int{int(seed % operations), r.IntN(operations)} {
			_, _, err := Open(&process{Dir: memory, changesLeft: changes}, Options{})
			if err != nil && (!errors.Is(err, errKilled) || changes == operations-1) {
				t.Fatalf("seed %d, after %d operations: %v", seed, changes, err)
			}
			if r.IntN(2) == 0 {
				memory.Crash(r)
			}
		}
		w := open(t, memory, 0, c.want)
		w.put(appendOne(2, 1, make([]byte, 600)))
		memory.Crash(r)
		open(t, memory, 0, w.want)
	}
}
