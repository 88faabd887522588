package engine

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
	"golang.org/x/sys/unix"
)

func TestASectorThatFaultsIsDamageAtStart(t *testing.T) {
	builder := table.NewTableBuilder(table.Options{BlockSize: 4096, TableSize: tableBytes})
	defer builder.Close()
	for i := range 200 {
		builder.Add(y.KeyWithTs(fmt.Appendf(nil, "%04d", i), 1), y.ValueStruct{Value: bytes.Repeat([]byte{1}, 1000)}, 0)
	}
	path, contents := filepath.Join(t.TempDir(), "table"), builder.Finish()
	check(t, os.WriteFile(path, contents, 0o600))
	file, err := os.Open(path)
	check(t, err)
	defer func() { check(t, file.Close()) }()
	data, err := unix.Mmap(int(file.Fd()), 0, len(contents), unix.PROT_READ, unix.MAP_SHARED)
	check(t, err)
	defer func() { _ = unix.Munmap(data) }()

	c := tableCheck{budget: quickCheckBytes}
	if err := errors.Join(useMapping(1, data, c.table), c.badBlock); err != nil {
		t.Fatalf("a whole table gave %v", err)
	}
	// A page that may not be read faults as a bad sector does.
	check(t, unix.Mprotect(data[:os.Getpagesize()], unix.PROT_NONE))
	if err := useMapping(1, data, c.table); !errors.Is(err, ErrDamaged) {
		t.Errorf("a table with a bad sector gave %v", err)
	}
}

func TestASectorThatFaultsIsDamageToARead(t *testing.T) {
	dir, path, contents := tableWith(t, Entry{Key: []byte("the key"), Version: 5, Value: []byte("the value")})
	b := open(t, dir)
	// What a mapped file no longer has faults as a bad sector does.
	check(t, os.Truncate(path, 0))
	_, _, err := b.Get(0, []byte("the key"), Latest)
	errs := []error{err, b.Scan(Range{}, Latest, everything), b.History(Range{}, Latest, everything)}
	check(t, os.WriteFile(path, contents, 0o600))
	for i, err := range errs {
		if !errors.Is(err, ErrDamaged) {
			t.Errorf("read %d returned %v", i, err)
		}
	}
}
