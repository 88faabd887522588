package valuefile

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

// countingDir counts its open files.
type countingDir struct {
	disk.Dir
	mu         sync.Mutex
	open, peak int
}

func (d *countingDir) add(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.open += n
	d.peak = max(d.peak, d.open)
}

func (d *countingDir) count(f disk.File, err error) (disk.File, error) {
	if err != nil {
		return nil, err
	}
	d.add(1)
	return countedFile{f, d}, nil
}

func (d *countingDir) Open(name string) (disk.File, error)   { return d.count(d.Dir.Open(name)) }
func (d *countingDir) Create(name string) (disk.File, error) { return d.count(d.Dir.Create(name)) }

type countedFile struct {
	disk.File
	dir *countingDir
}

func (f countedFile) Close() error {
	f.dir.add(-1)
	return f.File.Close()
}

func TestDescriptorsStayBoundedWithManyFiles(t *testing.T) {
	dir := &countingDir{Dir: simdisk.New()}
	m := newModel(t, 1, dir, 300)
	m.must(m.open())
	for len(m.set.listed()) < 6*MaxOpenFiles {
		m.must(m.appendSome(20, 100))
	}
	m.check()
	m.drop(0.3)
	m.must(m.collect(true))
	m.must(errors.Join(m.sync(), m.set.Close(), m.open()))
	m.check()
	m.must(m.set.Close())
	expect.Equal(t, "files left open", dir.open, 0)
	// One more is a rewrite's new file, or the list.
	if dir.peak > MaxOpenFiles+1 {
		t.Errorf("%d files were open at once", dir.peak)
	}
}

func TestReadsAndSyncsBesideRewrites(t *testing.T) {
	dir := &countingDir{Dir: simdisk.New()}
	m := newModel(t, 1, dir, 300)
	m.must(m.open())
	m.must(m.appendSome(10*MaxOpenFiles, 100))
	m.drop(0.3)
	kept := slices.DeleteFunc(slices.Clone(m.values), func(v value) bool { return !v.wanted })
	read := func() error {
		for _, v := range kept {
			if got, err := m.set.Read(v.ref, v.owner); err != nil || !bytes.Equal(got, v.bytes) {
				return errors.Join(err, errors.New("a value was not read as it was written"))
			}
		}
		return nil
	}
	var done atomic.Bool
	var users sync.WaitGroup
	for _, use := range []func() error{read, read, m.set.Sync} {
		users.Go(func() {
			for !done.Load() {
				if err := use(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	var err error
	for range 10 {
		old := len(m.values)
		err = errors.Join(err, m.appendSome(30, 100))
		for i := old; i < len(m.values); i += 2 {
			m.values[i].wanted = false
		}
		err = errors.Join(err, m.collect(true))
	}
	done.Store(true)
	users.Wait()
	m.must(err)
	m.check()
	m.must(m.set.Close())
	expect.Equal(t, "files left open", dir.open, 0)
}
