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
	// guardFile is a file with the name of etcd's database folder. etcd creates that folder before
	// it reads or writes anything, and stops if it cannot. So etcd cannot start in our directory by
	// mistake.
	guardFile = "snap"

	guardText = "This directory belongs to hmetcd. This file keeps etcd from starting in it: do not remove it.\n"
)

// dataFolders are the folders with a node's data. The data is the files directly in them. Each may
// be a mount or a link.
var dataFolders = []string{walFolder, journalFolder, storeFolder}

// Dir is a data directory. It is not safe for concurrent use.
//
// A start calls Open and PlaceWAL, which write nothing, so that a directory
// which they refuse stays as it was. Then come Create, if the directory is new,
// and Settle. Only after that may the folders be used.
type Dir struct {
	path string
	lock lock
	// record is the contents of recordFile. It is nil until the directory belongs to a node.
	record *record
	// unmigrated says that the record is still where format 1 has it.
	unmigrated bool
	// wal is nil if the log is within the member folder.
	wal *walDir
	// forced is the argument of SetForced.
	forced bool
}

func newDir(path string) *Dir {
	return &Dir{path: path, lock: lock{role: dataRole, dirPath: path, filePath: filepath.Join(path, memberFolder, lockFile)}}
}

// Open locks the directory and reads which node it belongs to. It does not create a directory that is missing.
func Open(path string) (*Dir, error) {
	d := newDir(path)
	if err := inOrder(d.lock.takeExisting, d.inspect); err != nil {
		return nil, cmp.Or(err, d.Close())
	}
	return d, nil
}

// in returns the path of something in the member folder.
func (d *Dir) inMember(names ...string) string {
	return filepath.Join(d.path, memberFolder, filepath.Join(names...))
}

// inspect reads the record, if the directory holds a node's data.
func (d *Dir) inspect() (err error) {
	if present(d.inMember(unfinishedFile)) || d.holdsFormat1Restore() {
		return fmt.Errorf("data directory %q was left by an interrupted restore; run hmetcd snapshot restore again", d.path)
	}
	if present(d.inMember()) && !isDir(d.inMember()) {
		return fmt.Errorf("%q is not a directory, or is a link to one that is missing; put it back or choose another --data-dir", d.inMember())
	}
	d.record, err = d.inspectFormat1()
	if d.record != nil || err != nil {
		d.unmigrated = true
		return err
	}
	d.record, _, err = readEnvelope[record](dataRole, d.inMember(), recordFile)
	switch {
	case d.holdsEtcdDatabase() && d.record != nil:
		return fmt.Errorf("%q holds etcd's files, copied over those of hmetcd; to use a restored snapshot, replace the whole folder with it; "+
			"to keep hmetcd's data, move %s/ and %s out of it; or choose another --data-dir", d.inMember(), guardFile, filepath.Join(walFolder, etcdFirstLog))
	case d.holdsEtcdDatabase():
		return fmt.Errorf("data directory %q was written by etcd (it holds %s/%s/), whose files hmetcd cannot read; choose another --data-dir", d.path, memberFolder, guardFile)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	for _, folder := range dataFolders {
		if holdsFiles(d.inMember(folder)) {
			return unknownOwner(d.inMember(), folder)
		}
	}
	return d.checkNoFormat1Data()
}

func unknownOwner(path, folder string) error {
	return fmt.Errorf("%q holds %s/ but no %s, so its owner is unknown; restore that file or choose another --data-dir", path, folder, recordFile)
}

// holdsEtcdDatabase reports whether etcd's database folder holds a file. An empty one does not
// count, since scripts create it before a first start.
func (d *Dir) holdsEtcdDatabase() bool {
	return isDir(d.inMember(guardFile)) && holdsFiles(d.inMember(guardFile))
}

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
	if err := makeDir(d.inMember()); err != nil {
		return writeFailure(err)
	}
	return d.lock.takeFile()
}

// guard keeps etcd from starting in the directory.
func (d *Dir) guard() error {
	path := d.inMember(guardFile)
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

// Settle makes the directory ready for use. It migrates an older format, finishes or clears away an
// interrupted rebuild, and assigns an unused WAL directory to this node. When it returns, the
// directory durably has the present format.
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
	return d.assignUnusedWAL(log)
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

// NextBoot records and returns a boot number above every one that it has returned for this
// directory. The number follows the clock where it can, so that a directory restored from a backup
// does not repeat one either.
func (d *Dir) NextBoot(now time.Time) (uint64, error) {
	next := *d.record
	next.Forced = d.forced
	next.Boot = max(next.Boot+1, uint64(max(now.UnixNano(), 0)))
	if d.wal != nil {
		next.WALDir = d.wal.path
	}
	// The WAL directory accepts both numbers while the record changes, so that a crash cannot part the two.
	if err := d.assignWAL(d.record.Boot, next.Boot); err != nil {
		return 0, err
	}
	if err := d.save(&next); err != nil {
		return 0, err
	}
	return next.Boot, d.assignWAL(next.Boot)
}

// Booted reports whether NextBoot has ever succeeded for this directory.
func (d *Dir) Booted() bool { return d.record != nil && d.record.Boot != 0 }

func (d *Dir) save(r *record) error {
	if err := writeEnvelope(d.inMember(recordFile), r); err != nil {
		return writeFailure(err)
	}
	d.record = r
	return nil
}

func writeFailure(err error) error {
	return fmt.Errorf("cannot write to the data directory: %w; check its permissions and free space", err)
}

// Journal is the path of the folder for the journal's checkpoints.
func (d *Dir) Journal() string { return d.inMember(journalFolder) }

// Store is the path of the folder for Badger.
func (d *Dir) Store() string { return d.inMember(storeFolder) }

// Close releases the locks.
func (d *Dir) Close() error {
	if d.wal == nil {
		return d.lock.release()
	}
	return errors.Join(d.wal.lock.release(), d.lock.release())
}
