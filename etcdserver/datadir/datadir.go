// Package datadir owns a node's data directory: the lock on it, its layout,
// and the file that says whose it is. It knows nothing of what the WAL, the
// journal and the store keep in their folders.
package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	walFolder     = "wal"
	journalFolder = "journal"
	storeFolder   = "badger"
	// etcdFolder is where etcd keeps everything.
	etcdFolder = "member"
)

// Dir is a data directory. It is not safe for concurrent use.
type Dir struct {
	path string
	// locked holds the lock. It is nil until the directory exists.
	locked *os.File
	// record is nil until the directory belongs to a node.
	record *record
	// wal is nil if the log is within the directory.
	wal    *walDir
	forced bool
}

// role is how messages name a directory, and the flag that chooses it.
type role struct{ name, flag string }

var (
	dataRole = role{"data directory", "--data-dir"}
	walRole  = role{"WAL directory", "--wal-dir"}
)

// Open locks the directory and reads whose it is. It writes nothing, so a
// directory that it refuses stays as it was, and a missing one stays missing.
func Open(path string) (*Dir, error) {
	d := &Dir{path: path}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return d, nil
	}
	if err := d.acquire(); err != nil {
		return nil, err
	}
	return d, nil
}

// acquire locks and inspects the directory, and keeps the lock only if it is fit for use.
func (d *Dir) acquire() error {
	locked, err := lock(d.path)
	if err != nil {
		return err
	}
	if d.record, err = inspect(d.path); err != nil {
		_ = locked.Close() // Nothing was written through it.
		return err
	}
	d.locked = locked
	return nil
}

func lock(path string) (*os.File, error) { return dataRole.lock(path) }

// lock locks the directory itself, because a lock file would be a write.
func (r role) lock(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, unix.ENOTDIR) {
		return nil, fmt.Errorf("%s %q is not a directory; choose another %s", r.name, path, r.flag)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the %s: %w; fix its permissions or choose another %s", r.name, err, r.flag)
	}
	err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		return f, nil
	}
	_ = f.Close() // Nothing was written through it.
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("%s %q is in use by another process; stop that process or choose another %s", r.name, path, r.flag)
	}
	return nil, fmt.Errorf("cannot lock %s %q: %w; choose a %s on a file system that supports flock", r.name, path, err, r.flag)
}

// inspect returns the directory's record, or nil if it holds no node's data.
func inspect(path string) (*record, error) {
	holds := func(name string) bool { return present(filepath.Join(path, name)) }
	if err := checkFinished(path); err != nil {
		return nil, err
	}
	if holds(etcdFolder) {
		return nil, fmt.Errorf("data directory %q was written by etcd (it holds %s/), whose files hmetcd cannot read; choose another --data-dir", path, etcdFolder)
	}
	r, err := readEnvelope[record](dataRole, path, recordFile)
	if !errors.Is(err, fs.ErrNotExist) {
		return r, err
	}
	for _, folder := range []string{walFolder, journalFolder, storeFolder} {
		if holds(folder) {
			return nil, fmt.Errorf("data directory %q holds %s/ but no %s, so its owner is unknown; restore that file or choose another --data-dir", path, folder, recordFile)
		}
	}
	return nil, nil
}

// Identity reports whose directory this is, or false if it is new.
func (d *Dir) Identity() (Identity, bool) {
	if d.record == nil {
		return Identity{}, false
	}
	return d.record.identity(), true
}

// Create gives a new directory to a node, durably. It must come before
// anything is written under WAL, Journal or Store.
func (d *Dir) Create(id Identity) error {
	if d.locked == nil {
		if err := makeDir(filepath.Clean(d.path)); err != nil {
			return fmt.Errorf("cannot create the data directory: %w; fix its parent's permissions or choose another --data-dir", err)
		}
		if err := d.acquire(); err != nil {
			return err
		}
	}
	// Open could not lock a missing directory, so another process may have come first.
	if d.record != nil {
		return fmt.Errorf("data directory %q already belongs to %q; start again to use it or choose another --data-dir", d.path, d.record.Name)
	}
	if err := d.save(newRecord(id)); err != nil {
		return err
	}
	return d.claimWAL(0)
}

// makeDir is os.MkdirAll whose result survives a power cut.
func makeDir(path string) error {
	parent := filepath.Dir(path)
	err := os.Mkdir(path, 0o700)
	if errors.Is(err, fs.ErrNotExist) && parent != path {
		if err = makeDir(parent); err == nil {
			err = os.Mkdir(path, 0o700)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

func syncDir(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(f.Sync(), f.Close())
}

// NextBoot returns a number above every one that it has returned for this
// directory. It follows the clock where it can, so that a directory restored
// from a backup does not repeat one either.
func (d *Dir) NextBoot(now time.Time) (uint64, error) {
	if d.record == nil {
		panic("datadir: NextBoot before Create")
	}
	next := *d.record
	next.Forced = d.forced
	next.Boot = max(next.Boot+1, uint64(max(now.UnixNano(), 0)))
	if d.wal != nil {
		next.WALDir = d.wal.path
	}
	if err := d.claimWAL(d.record.Boot, next.Boot); err != nil {
		return 0, err
	}
	if err := d.save(&next); err != nil {
		return 0, err
	}
	return next.Boot, d.claimWAL(next.Boot)
}

// Booted reports whether NextBoot has ever succeeded for this directory.
func (d *Dir) Booted() bool { return d.record != nil && d.record.Boot != 0 }

func (d *Dir) save(r *record) error {
	if err := writeEnvelope(d.path, recordFile, r); err != nil {
		return writeFailure(err)
	}
	d.record = r
	return nil
}

func writeFailure(err error) error {
	return fmt.Errorf("cannot write to the data directory: %w; check its permissions and free space", err)
}

// Journal is the path of the folder for the journal's checkpoints.
func (d *Dir) Journal() string { return filepath.Join(d.path, journalFolder) }

// Store is the path of the folder for Badger.
func (d *Dir) Store() string { return filepath.Join(d.path, storeFolder) }

// Close releases the locks.
func (d *Dir) Close() error {
	if d.wal == nil {
		return unlock(&d.locked)
	}
	return errors.Join(unlock(&d.wal.locked), unlock(&d.locked))
}

func unlock(locked **os.File) error {
	f := *locked
	if *locked = nil; f == nil {
		return nil
	}
	return f.Close()
}
