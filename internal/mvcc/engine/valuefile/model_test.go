package valuefile

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

// value is what the model knows of one appended value.
type value struct {
	ref          Ref
	owner, bytes []byte
	// synced says that it must survive a power cut. collected says that a read has found it gone.
	wanted, synced, collected bool
}

// model drives a Set and remembers every value. Its operations return the Set's errors, so that a test can cut the power.
type model struct {
	t         *testing.T
	random    *rand.Rand
	dir       disk.Dir
	fileBytes int64
	set       *Set
	values    []value
	// issued is above every ID that was ever given out.
	issued ID
}

func newModel(t *testing.T, seed uint64, dir disk.Dir, fileBytes int64) *model {
	return &model{t: t, random: rand.New(rand.NewPCG(seed, 0)), dir: dir, fileBytes: fileBytes}
}

func (m *model) must(err error) {
	m.t.Helper()
	expect.Error(m.t, err, nil)
}

// open forgets the values that were not synced, as a caller must.
func (m *model) open() (err error) {
	m.values = slices.DeleteFunc(m.values, func(v value) bool { return !v.synced })
	m.set, err = Open(m.dir, m.fileBytes)
	return err
}

func (m *model) append(size int) (err error) {
	v := value{owner: fmt.Append(nil, m.random.Uint32()), bytes: make([]byte, size), wanted: true}
	_, _ = rand.NewChaCha8([32]byte{byte(m.random.Uint32()), byte(m.random.Uint32())}).Read(v.bytes)
	if v.ref, err = m.set.Append(v.owner, v.bytes); err != nil {
		return err
	}
	if v.ref.ID < m.issued {
		m.t.Fatalf("the ID %x was given out after those up to %x", v.ref.ID, m.issued)
	}
	m.values, m.issued = append(m.values, v), v.ref.end()
	return nil
}

func (m *model) appendSome(count, maxSize int) error {
	for range count {
		if err := m.append(m.random.IntN(maxSize + 1)); err != nil {
			return err
		}
	}
	return m.set.Commit()
}

func (m *model) sync() error {
	err := m.set.Sync()
	for i := range m.values {
		m.values[i].synced = m.values[i].synced || err == nil
	}
	return err
}

// drop gives up each value with these odds.
func (m *model) drop(odds float64) {
	for i := range m.values {
		m.values[i].wanted = m.values[i].wanted && m.random.Float64() >= odds
	}
}

// plan also asks for some values that are gone, as the engine does after a restart.
func (m *model) plan(thorough bool) (*Plan, error) {
	census, err := m.set.NewCensus()
	if err != nil {
		return nil, err
	}
	var refs []Ref
	for _, i := range m.random.Perm(len(m.values)) {
		if v := m.values[i]; v.wanted || v.collected && !thorough && m.random.IntN(10) == 0 {
			refs = append(refs, v.ref)
			census.Count(v.ref)
		}
	}
	plan := census.Plan(thorough)
	for i := 0; i < len(refs) && plan.Copies(); i++ {
		plan.Keep(refs[i])
	}
	return plan, nil
}

// collect appends between its rewrites, as a writer beside it would.
func (m *model) collect(thorough bool) error {
	plan, err := m.plan(thorough)
	for i := 0; err == nil && i < len(plan.Groups); i++ {
		if err = m.appendSome(m.random.IntN(2), 100); err == nil {
			err = m.set.Rewrite(plan.Groups[i])
		}
	}
	return err
}

// check reads every value. One that is not wanted may be gone, and then stays gone.
func (m *model) check() {
	m.t.Helper()
	for i := range m.values {
		v := &m.values[i]
		got, err := m.set.Read(v.ref, v.owner)
		if !v.wanted && errors.Is(err, ErrCollected) {
			v.collected = true
		} else if err != nil || v.collected || !bytes.Equal(got, v.bytes) {
			m.t.Fatalf("value %x (wanted: %t, collected: %t) gave %d of %d bytes, and error %v", v.ref, v.wanted, v.collected, len(got), len(v.bytes), err)
		}
	}
	names, total := m.fileNames(), int64(0)
	for _, name := range names {
		f, err := m.dir.Open(name)
		m.must(err)
		size, err := f.Size()
		m.must(errors.Join(err, f.Close()))
		total += size
	}
	expect.Equal(m.t, "files", len(names), len(m.set.listed()))
	expect.Equal(m.t, "Size", m.set.Size(), total)
}

func (m *model) fileNames() []string {
	names, err := m.dir.List()
	m.must(err)
	return slices.DeleteFunc(names, func(name string) bool { return filepath.Ext(name) != Extension })
}

// flip changes one bit of a file.
func (m *model) flip(name string, offset int64, bit int) {
	f, err := m.dir.Open(name)
	m.must(err)
	one := make([]byte, 1)
	_, err = f.ReadAt(one, offset)
	m.must(err)
	one[0] ^= 1 << bit
	_, err = f.WriteAt(one, offset)
	m.must(errors.Join(err, f.Sync(), f.Close()))
}

// damageAndMend may have a rewrite move the damaged value before it is mended.
func (m *model) damageAndMend(v value) {
	f, offset, err := m.set.locate(v.ref)
	m.must(err)
	m.set.release(f)
	m.flip(f.name(), offset+m.random.Int64N(int64(v.ref.Bytes)), m.random.IntN(8))
	if m.random.IntN(2) == 0 {
		m.must(m.collect(false))
	}
	_, err = m.set.Read(v.ref, v.owner)
	expect.Error(m.t, err, ErrBadValue)
	m.must(m.set.Mend(v.ref, v.owner, v.bytes))
}

// expectLittleWaste holds after a thorough collection, of the values that it covered.
func (m *model) expectLittleWaste() {
	var stored, wanted int64
	for _, f := range m.set.listed() {
		stored += f.bytes.Load()
	}
	for _, v := range m.values {
		if v.wanted {
			wanted += int64(v.ref.Bytes)
		}
	}
	if float64(stored-wanted) > thoroughShare*float64(stored) {
		m.t.Fatalf("the files have %d bytes of records, of which %d are wanted", stored, wanted)
	}
}

func TestSetMatchesModel(t *testing.T) {
	expect.EachSeed(t, 12, func(t *testing.T, seed uint64) {
		dir := simdisk.New()
		// The largest files take several buffers and several pages of extents.
		m := newModel(t, seed, dir, []int64{1 << 10, 16 << 10, 4 * bufferBytes}[seed%3])
		m.must(m.open())
		for range 150 {
			switch n := m.random.IntN(100); {
			case n < 40:
				m.must(m.appendSome(m.random.IntN(60), 200))
			case n < 42:
				m.must(m.appendSome(2, 2*bufferBytes))
			case n < 55:
				m.must(m.sync())
			case n < 67:
				m.drop([]float64{0.02, 0.3, 0.3, 0.9}[m.random.IntN(4)])
			case n < 75:
				m.must(m.collect(false))
			case n < 80:
				m.must(m.collect(true))
				m.expectLittleWaste()
			case n < 85:
				m.must(m.appendSome(1, 200))
				wanted := slices.DeleteFunc(slices.Clone(m.values), func(v value) bool { return !v.wanted })
				m.damageAndMend(wanted[m.random.IntN(len(wanted))])
			case n < 88:
				m.must(errors.Join(m.sync(), m.set.Close(), m.open()))
			case n < 92:
				dir.Crash(m.random)
				m.must(m.open())
			default:
				m.check()
			}
		}
		m.check()
		m.drop(1)
		plan, err := m.plan(true)
		m.must(err)
		for _, g := range plan.Groups {
			m.must(m.set.Rewrite(g))
		}
		m.check()
		expect.Equal(t, "files once nothing is wanted", len(m.fileNames()), 0)
	})
}
