package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// ownerFile says whose log a WAL directory holds.
	ownerFile = "hmetcd-wal.json"
	// walLockFile is the lock file, and also keeps etcd out. etcd deletes a WAL directory in which
	// no name ends in .wal, but stops at one with such a file that it cannot read.
	walLockFile = "hmetcd-lock.wal"
)

// walDir is the directory that --wal-dir names, if that is not the usual place. It holds the WAL's
// folder, ownerFile and walLockFile.
type walDir struct {
	path string
	lock lock
	// restored says that a restore has made the member folder, which has not run yet.
	restored bool
	// replaced is set if the directory still holds the WAL of the node that the member folder held
	// before. It is the owner of that WAL.
	replaced *walOwner
}

// walOwner is stored in ownerFile. A node's IDs follow from its flags, so they do not tell two data
// directories of one node apart, nor a directory from an older copy of itself. The boot number does.
type walOwner struct {
	Cluster hexID  `json:"cluster"`
	ID      hexID  `json:"id"`
	Name    string `json:"name"`
	// Boots holds the boot number in the data directory's record. While NextBoot changes that, it
	// holds both the old one and the new.
	Boots []uint64 `json:"boots"`
	// DataDir is where the data directory was at the last boot.
	DataDir string `json:"data-dir,omitempty"`
}

// PlaceWAL has the WAL kept under path, if that is not empty. It refuses a path that does not belong
// with this data directory, and writes nothing. Until its first boot, a data directory accepts any
// path that is unused.
func (d *Dir) PlaceWAL(path string) error {
	return d.placeWAL(path, d.record != nil && !d.Booted() && holdsFiles(d.Journal()))
}

func (d *Dir) placeWAL(path string, restored bool) error {
	path, err := d.pathApart(path)
	if err != nil {
		return err
	}
	if path == "" {
		if d.record != nil && d.record.WALDir != "" {
			return fmt.Errorf("data directory %q keeps its WAL elsewhere, last in %q; give that as --wal-dir", d.path, d.record.WALDir)
		}
		return nil
	}
	if d.record != nil && d.record.WALDir == "" && d.Booted() {
		return fmt.Errorf("data directory %q keeps its WAL within itself; start without --wal-dir", d.path)
	}
	d.wal = &walDir{path: path, restored: restored, lock: lock{role: walRole, dirPath: path, filePath: filepath.Join(path, walLockFile)}}
	return inOrder(d.wal.lock.takeExisting, d.checkOwner)
}

// within returns a path relative to the data directory, and whether it lies in it.
func (d *Dir) within(path string) (relative string, local bool) {
	// Abs fails only without a working directory, where a relative path finds nothing anyway.
	data, _ := filepath.Abs(d.path)
	path, _ = filepath.Abs(path)
	relative, _ = filepath.Rel(data, path)
	return relative, filepath.IsLocal(relative)
}

// pathApart returns a --wal-dir as an absolute path, or the empty string if it names the WAL's usual place.
func (d *Dir) pathApart(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	usual, taken := []string{".", filepath.Join(memberFolder, walFolder)}, []string{memberFolder, journalFolder, storeFolder}
	if d.unmigrated || d.Booted() && d.record.WALDir == "" {
		// wal/ is the usual place in format 1, and a --wal-dir that names it is still given after the migration.
		usual = append(usual, walFolder)
		taken = append(taken, walFolder)
	}
	within, _ := d.within(path)
	if slices.Contains(usual, within) {
		return "", nil
	}
	if folder, _, _ := strings.Cut(within, string(filepath.Separator)); slices.Contains(taken, folder) {
		return "", fmt.Errorf("%q lies in the data directory's %s/, which has another use; choose another --wal-dir", path, folder)
	}
	return filepath.Abs(path)
}

// checkOwner refuses a WAL directory that belongs to another node, or to another run of this one.
func (d *Dir) checkOwner() error {
	path, r := d.wal.path, d.record
	owner, _, err := readEnvelope[walOwner](walRole, path, ownerFile)
	d.wal.replaced = nil
	switch {
	case errors.Is(err, fs.ErrNotExist) && d.Booted():
		return fmt.Errorf("%q does not hold the WAL of data directory %q, which was last in %q; correct --wal-dir, put its files back, or replace the node",
			path, d.path, r.WALDir)
	case errors.Is(err, fs.ErrNotExist) && holdsFiles(filepath.Join(path, walFolder)):
		return fmt.Errorf("%q holds %s/ but no %s, so its owner is unknown; choose another --wal-dir", path, walFolder, ownerFile)
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !d.Booted() && slices.Contains(owner.Boots, 0) && owner.isOf(r):
		return nil
	case !d.Booted() && d.isMeantToReplace(owner):
		d.wal.replaced = owner
		return nil
	case !d.Booted():
		return fmt.Errorf("%q holds the WAL of %q (%x), but data directory %q has never run; "+
			"if you removed its %s/ to start afresh, empty the --wal-dir too; otherwise correct --data-dir",
			path, owner.Name, uint64(owner.ID), d.path, memberFolder)
	case !owner.isOf(r):
		return fmt.Errorf("%q holds the WAL of %q (%x) in cluster %x, but data directory %q is that of %q (%x) in cluster %x; correct --wal-dir or --data-dir",
			path, owner.Name, uint64(owner.ID), uint64(owner.Cluster), d.path, r.Name, uint64(r.ID), uint64(r.Cluster))
	case !slices.Contains(owner.Boots, r.Boot):
		return fmt.Errorf("the WAL in %q and data directory %q are from different runs of %q; give the --wal-dir and --data-dir that it last ran with, or replace the node",
			path, d.path, r.Name)
	}
	return nil
}

// isOf reports whether the owner is the node of a record. It is true if there is no record, since a
// new data directory can still become any node's.
func (o *walOwner) isOf(r *record) bool { return r == nil || (o.Cluster == r.Cluster && o.ID == r.ID) }

// isMeantToReplace reports whether this node, which has never run, is plainly meant to take the
// place of a WAL's owner. That is so if the WAL directory lies within the data directory, or if a
// restore has filled the owner's data directory. An empty data directory alone is no proof, since
// its disk may only have failed to mount.
func (d *Dir) isMeantToReplace(owner *walOwner) bool {
	if _, local := d.within(d.wal.path); local {
		return true
	}
	last, _ := d.within(owner.DataDir)
	return d.wal.restored && owner.DataDir != "" && last == "."
}

// lockWALForWriting makes a WAL directory and its lock file if need be, and takes both locks.
func (d *Dir) lockWALForWriting() error {
	if d.wal == nil {
		return nil
	}
	if err := makeDir(d.wal.path); err != nil {
		return fmt.Errorf("cannot create the WAL directory: %w; fix its parent's permissions or choose another --wal-dir", err)
	}
	// PlaceWAL could not lock what was missing, so another process may have come first.
	return inOrder(d.wal.lock.takeExisting, d.wal.lock.takeFile, d.checkOwner)
}

// assignUnusedWAL gives the WAL directory, if there is one, to a node that has never run. If it
// holds the WAL of a replaced node, that is moved to a folder which the old member folder can use as
// its --wal-dir.
func (d *Dir) assignUnusedWAL(log *slog.Logger) error {
	if d.wal != nil && d.wal.replaced != nil {
		aside := filepath.Join(d.wal.path, fmt.Sprint("replaced-", slices.Max(append(d.wal.replaced.Boots, 0))))
		err := inOrder(
			func() error { return makeDir(aside) },
			func() error { return copyFile(filepath.Join(d.wal.path, ownerFile), filepath.Join(aside, ownerFile)) },
			func() error { return move(d.WAL(), filepath.Join(aside, walFolder)) },
		)
		if err != nil {
			return walFailure(err)
		}
		d.wal.replaced = nil
		log.Warn("set aside the WAL of the node that this data directory held before; delete it once you do not need that node", "folder", aside)
	}
	return d.assignWAL(0)
}

// assignWAL records in the WAL directory, if there is one, that it belongs to this node at any of
// these boot numbers.
func (d *Dir) assignWAL(boots ...uint64) error {
	if d.wal == nil {
		return nil
	}
	data, err := filepath.Abs(d.path)
	r := d.record
	// The owner file must never be durable without the record that it names. Settle has already
	// synced that record.
	if err = cmp.Or(err, writeEnvelope(filepath.Join(d.wal.path, ownerFile), walOwner{r.Cluster, r.ID, r.Name, boots, data})); err != nil {
		return walFailure(err)
	}
	return nil
}

func walFailure(err error) error {
	return fmt.Errorf("cannot write to the WAL directory: %w; check its permissions and free space", err)
}

// WAL is the path of the folder for every group's log.
func (d *Dir) WAL() string {
	if d.wal != nil {
		return filepath.Join(d.wal.path, walFolder)
	}
	return d.inMember(walFolder)
}
