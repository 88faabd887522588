package valuefile

import (
	"bytes"
	"errors"
	"testing"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

// mixedFiles has a rewritten file with two pages of extents, and then an appended file. All their values are wanted.
func mixedFiles(t *testing.T) *model {
	m := newModel(t, 1, simdisk.New(), 1<<20)
	m.must(m.open())
	m.must(m.appendSome(2*extentsPerPage+6, 3))
	for i := range m.values {
		m.values[i].wanted = i%2 == 0
	}
	m.must(m.collect(true))
	m.must(m.appendSome(3, 40))
	m.must(m.sync())
	expect.Equal(t, "pages of extents", m.set.listed()[0].extents.pages(), 2)
	expect.Equal(t, "files", len(m.fileNames()), 2)
	return m
}

func TestAFlippedBitAnywhereIsAnErrorAndNeverAWrongValue(t *testing.T) {
	m := mixedFiles(t)
	noticed := func() (noticed bool) {
		if err := m.open(); err != nil {
			expect.Error(t, err, ErrBadFile)
			return true
		}
		for _, v := range m.values {
			switch got, err := m.set.Read(v.ref, v.owner); {
			case errors.Is(err, ErrBadValue), errors.Is(err, ErrBadFile):
				noticed = true
			case !v.wanted:
				expect.Error(t, err, ErrCollected)
			case err != nil || !bytes.Equal(got, v.bytes):
				t.Fatalf("value %x gave %x and error %v, want %x", v.ref, got, err, v.bytes)
			}
		}
		return noticed
	}
	for _, name := range append(m.fileNames(), ListName) {
		contents, err := disk.ReadFile(m.dir, name)
		m.must(err)
		for offset := range contents {
			m.flip(name, int64(offset), offset%8)
			if !noticed() {
				t.Errorf("a flip at offset %d of %s went unnoticed", offset, name)
			}
			m.flip(name, int64(offset), offset%8)
		}
	}
	expect.Equal(t, "damage was found without a flip", noticed(), false)
}

func (m *model) cutShort(name string, bytes int64) {
	f, err := m.dir.Open(name)
	m.must(err)
	size, err := f.Size()
	m.must(errors.Join(err, f.Truncate(size-bytes), f.Close()))
}

func TestOpenRefusesAMissingOrShortFile(t *testing.T) {
	for name, damage := range map[string]func(m *model){
		"no list":                func(m *model) { m.must(m.dir.Remove(ListName)) },
		"no rewritten file":      func(m *model) { m.must(m.dir.Remove(m.set.listed()[0].name())) },
		"no appended file":       func(m *model) { m.must(m.dir.Remove(m.set.listed()[1].name())) },
		"a short rewritten file": func(m *model) { m.cutShort(m.set.listed()[0].name(), 1) },
	} {
		t.Run(name, func(t *testing.T) {
			m := mixedFiles(t)
			damage(m)
			expect.Error(t, m.open(), ErrBadFile)
		})
	}
}

func TestAValueThatWasCutOffHoldsUpItsRewriteUntilItIsMended(t *testing.T) {
	m := mixedFiles(t)
	last := m.values[len(m.values)-1]
	m.cutShort(m.set.listed()[1].name(), 5)
	m.must(m.open())
	_, err := m.set.Read(last.ref, last.owner)
	expect.Error(t, err, ErrBadValue)
	expect.Error(t, m.collect(true), ErrBadValue)
	m.must(m.set.Mend(last.ref, last.owner, last.bytes))
	m.check()
	m.must(m.collect(true))
	m.check()
}

func TestARewriteStopsAtDamagedExtents(t *testing.T) {
	m := mixedFiles(t)
	f := m.set.listed()[0]
	m.flip(f.name(), f.bytes.Load(), 0)
	expect.Error(t, m.collect(true), ErrBadFile)
	m.flip(f.name(), f.bytes.Load(), 0)
	m.check()
}
