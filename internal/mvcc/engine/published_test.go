package engine

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"github.com/hmetcd/hmetcd/internal/expect"
)

// transcript is a logger that keeps every line, of any level.
type transcript struct {
	mu    sync.Mutex
	lines string
}

func (l *transcript) Errorf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines += fmt.Sprintf(format, args...)
}

func (l *transcript) Warningf(format string, args ...any) { l.Errorf(format, args...) }
func (l *transcript) Infof(format string, args ...any)    { l.Errorf(format, args...) }
func (l *transcript) Debugf(format string, args ...any)   { l.Errorf(format, args...) }

func (l *transcript) take() (lines string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines, l.lines = l.lines, ""
	return lines
}

// This uses nothing of the engine's, and shows why Patrol exists. Badger does notice the wrong
// checksum, but its lookup takes an iterator that has failed for one that has found nothing.
func TestPlainBadgerAnswersFromADamagedTableWithThePreviousVersion(t *testing.T) {
	var log transcript
	key := []byte("key")
	o := badger.DefaultOptions(t.TempDir()).WithLogger(&log).WithCompression(options.None).WithBlockCacheSize(0).
		WithChecksumVerificationMode(options.OnTableAndBlockRead).WithVerifyValueChecksum(true)
	// Each Close leaves one table.
	for _, value := range []string{"previous", "current"} {
		db, err := badger.Open(o)
		expect.Error(t, err, nil)
		expect.Error(t, db.Update(func(txn *badger.Txn) error { return txn.Set(key, []byte(value)) }), nil)
		expect.Error(t, db.Close(), nil)
	}
	db, err := badger.Open(o)
	expect.Error(t, err, nil)
	defer func() { expect.Error(t, db.Close(), nil) }()
	read := func() (value []byte) {
		expect.Error(t, db.View(func(txn *badger.Txn) error {
			item, err := txn.Get(key)
			if err == nil {
				value, err = item.ValueCopy(nil)
			}
			return err
		}), nil)
		return value
	}
	expect.Equal(t, "the value before the damage", string(read()), "current")

	path := filepath.Join(o.Dir, "000002.sst")
	table, err := os.ReadFile(path)
	expect.Error(t, err, nil)
	log.take()
	flip(t, path, table, bytes.Index(table, []byte("current")))
	expect.Equal(t, "the value after the damage", string(read()), "previous")
	expect.Equal(t, "the log", log.take(), "")
}
