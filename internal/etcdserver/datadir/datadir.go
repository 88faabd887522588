// Package datadir owns a node's data directory: the lock on it, its layout,
// and the file that says whose it is. It knows nothing of what the WAL, the
// journal and the store keep in their folders.
//
// As in etcd, all of a node's state is in the folder member/, so removing or
// replacing that folder removes or replaces the node.
package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"time"
)

const (
	memberFolder = "member"

	// These are in the member folder.
	walFolder     = "wal"
	journalFolder = "journal"
	storeFolder   = "badger"
	lockFile      = "lock"
	// guardFile has the name of the folder for etcd's database. etcd makes that
	// folder before it reads or writes anything, and stops if it cannot.
	guardFile = "snap"

	guardText = "This directory belongs to hmetcd. This file keeps etcd from starting in it: do not remove it.\n"
)

// dataFolders hold a node's data, as files without further folders. Each may be a mount or a link.
var dataFolders = []string{walFolder, journalFolder, storeFolder}

// Dir is a data directory. It is not safe for concurrent use.
//
// A start calls Open and PlaceWAL, which write nothing, so that a directory
// which they refuse stays as it was. Then come Create, if the directory is new,
// and Settle. Only after that may the folders be used.
type Dir struct {
	path string
	lock lock
	// record is nil until the directory belongs to a node.
	record *record
	// unmigrated says that the record is still where format 1 has it.
	unmigrated bool
	// wal is nil if the log is within the member folder.
	wal    *walDir
	forced bool
}

func newDir(path string) *Dir {
	return &Dir{path: path, lock: lock{role: dataRole, dirPath: path, filePath: filepath.Join(path, memberFolder, lockFile)}}
}

// Open locks the directory and reads whose it is. A missing one stays missing.
func Open(path string) (*Dir, error) {
	d := newDir(path)
	if err := inOrder(d.lock.takeExisting, d.inspect); err != nil {
		return nil, cmp.Or(err, d.Close())
	}
	return d, nil
}

// in returns the path of something in the member folder.
func (d *Dir) in(names ...string) string {
	return filepath.Join(d.path, memberFolder, filepath.Join(names...))
}

// inspect reads the record, if the directory holds a node's data.
func (d *Dir) inspect() (err error) {
	if present(d.in(unfinishedFile)) || d.holdsFormat1Restore() {
		return fmt.Errorf("data directory %q was left by an interrupted restore; run hmetcd snapshot restore again", d.path)
	}
	if present(d.in()) && !isDir(d.in()) {
		return fmt.Errorf("%q is not a directory, or is a link to one that is missing; put it back or choose another --data-dir", d.in())
	}
	if d.record, err = d.inspectFormat1(); d.record != nil || err != nil {
		d.unmigrated = true
		return err
	}
	d.record, _, err = readEnvelope[record](dataRole, d.in(), recordFile)
	switch {
	case d.holdsEtcdDatabase() && d.record != nil:
		return fmt.Errorf("%q holds etcd's files, copied over those of hmetcd; to use a restored snapshot, replace the whole folder with it; "+
			"to keep hmetcd's data, move %s/ and %s out of it; or choose another --data-dir", d.in(), guardFile, filepath.Join(walFolder, etcdFirstLog))
	case d.holdsEtcdDatabase():
		return fmt.Errorf("data directory %q was written by etcd (it holds %s/%s/), whose files hmetcd cannot read; choose another --data-dir", d.path, memberFolder, guardFile)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	for _, folder := range dataFolders {
		if holdsFiles(d.in(folder)) {
			return unknownOwner(d.in(), folder)
		}
	}
	return d.checkNoFormat1Data()
}

func unknownOwner(path, folder string) error {
	return fmt.Errorf("%q holds %s/ but no %s, so its owner is unknown; restore that file or choose another --data-dir", path, folder, recordFile)
}

// holdsEtcdDatabase is false for an empty folder, which scripts make ahead of a first start.
func (d *Dir) holdsEtcdDatabase() bool { return isDir(d.in(guardFile)) && holdsFiles(d.in(guardFile)) }

// Identity reports whose directory this is, or false if it is new.
func (d *Dir) Identity() (Identity, bool) {
	if d.record == nil {
		return Identity{}, false
	}
	return d.record.identity(), true
}

// Create gives a new directory to a node, durably.
func (d *Dir) Create(id Identity) error {
	// Open could not lock what was missing, so another process may have come first.
	if err := inOrder(d.lockForWriting, d.inspect); err != nil {
		return cmp.Or(err, d.lock.release())
	}
	if d.record != nil {
		return fmt.Errorf("data directory %q already belongs to %q; start again to use it or choose another --data-dir", d.path, d.record.Name)
	}
	if err := d.guard(); err != nil {
		return err
	}
	return d.save(newRecord(id))
}

// lockForWriting makes the directory, the member folder and the lock file if need be, and takes both locks.
func (d *Dir) lockForWriting() error {
	if err := makeDir(d.path); err != nil {
		return fmt.Errorf("cannot create the data directory: %w; fix its parent's permissions or choose another --data-dir", err)
	}
	if err := d.lock.takeExisting(); err != nil {
		return err
	}
	if err := makeDir(d.in()); err != nil {
		return writeFailure(err)
	}
	return d.lock.takeFile()
}

// guard keeps etcd from starting in the directory.
func (d *Dir) guard() error {
	path := d.in(guardFile)
	if err := removeIfEmpty(path); err != nil {
		return writeFailure(err)
	}
	if isDir(path) {
		return fmt.Errorf("%q must be a file, to keep etcd from starting in this directory; unmount or remove the folder of that name", path)
	}
	if err := ensureFile(path, guardText); err != nil {
		return writeFailure(err)
	}
	return nil
}

// Settle brings the directory of a node into order: it migrates an older format,
// finishes or clears away a rebuild, and claims the WAL directory. The directory
// is of this format, durably, before Settle returns.
func (d *Dir) Settle(log *slog.Logger) error {
	if d.record == nil {
		panic("datadir: Settle before Create")
	}
	if err := d.checkLogPresent(); err != nil {
		return err
	}
	if err := inOrder(d.lockForWriting, d.guard, d.lockWALForWriting); err != nil {
		return err
	}
	if err := d.migrate(log); err != nil {
		return err
	}
	if err := d.settleRebuild(); err != nil {
		return err
	}
	if d.Booted() {
		return d.checkLogPresent()
	}
	return d.claimUnusedWAL(log)
}

// checkLogPresent refuses a node that has lost its WAL, and with it its votes and acknowledgements.
func (d *Dir) checkLogPresent() error {
	folder := d.WAL()
	if d.unmigrated && d.wal == nil && !holdsFiles(folder) {
		folder = filepath.Join(d.path, walFolder)
	}
	// The log of a rebuild that is committed may not be in place yet.
	if !d.Booted() || d.record.Rebuilt || holdsFiles(folder) {
		return nil
	}
	return fmt.Errorf("%s is missing or empty, though this node has run before: put its files back, or replace the node", folder)
}

// NextBoot returns a number above every one that it has returned for this
// directory. It follows the clock where it can, so that a directory restored
// from a backup does not repeat one either.
func (d *Dir) NextBoot(now time.Time) (uint64, error) {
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
	if err := writeEnvelope(d.in(recordFile), r); err != nil {
		return writeFailure(err)
	}
	d.record = r
	return nil
}

func writeFailure(err error) error {
	return fmt.Errorf("cannot write to the data directory: %w; check its permissions and free space", err)
}

// Journal is the path of the folder for the journal's checkpoints.
func (d *Dir) Journal() string { return d.in(journalFolder) }

// Store is the path of the folder for Badger.
func (d *Dir) Store() string { return d.in(storeFolder) }

// Close releases the locks.
func (d *Dir) Close() error {
	if d.wal == nil {
		return d.lock.release()
	}
	return errors.Join(d.wal.lock.release(), d.lock.release())
}
