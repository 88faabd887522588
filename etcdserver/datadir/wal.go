package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ownerFile says whose log a WAL directory holds.
const ownerFile = "hmetcd-wal.json"

// walDir is a directory, apart from the data directory, that holds the log's folder.
type walDir struct {
	path string
	// locked is nil until the directory exists.
	locked *os.File
}

// walOwner is stored in ownerFile. IDs follow from the flags, so only a boot
// number tells one data directory from another, or from an older copy of itself.
type walOwner struct {
	Cluster hexID  `json:"cluster"`
	ID      hexID  `json:"id"`
	Name    string `json:"name"`
	// Boots is the record's boot number, and while that changes the next one too.
	Boots []uint64 `json:"boots"`
}

// PlaceWAL keeps the log under path, if that is not empty. It comes before
// Create and WAL, and refuses a path that does not belong with the data
// directory. Until its first boot, a data directory takes any unused one.
func (d *Dir) PlaceWAL(path string) error {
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
	d.wal = &walDir{path: path}
	if !present(path) {
		err = d.checkOwner()
	} else {
		err = d.acquireWAL()
	}
	if err != nil || d.record == nil || d.Booted() {
		return err
	}
	return d.claimWAL(0)
}

// pathApart makes a --wal-dir absolute, or empty if it spells the usual place, ours or etcd's.
func (d *Dir) pathApart(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	data, err := filepath.Abs(d.path)
	if err != nil {
		return "", err
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", err
	}
	within, err := filepath.Rel(data, path)
	if err != nil || slices.Contains([]string{".", walFolder, filepath.Join(etcdFolder, walFolder)}, within) {
		return "", err
	}
	folder, _, _ := strings.Cut(within, string(filepath.Separator))
	if slices.Contains([]string{walFolder, journalFolder, storeFolder, etcdFolder}, folder) {
		return "", fmt.Errorf("%q lies in the data directory's %s/, which has another use; choose another --wal-dir", path, folder)
	}
	return path, nil
}

func (d *Dir) acquireWAL() (err error) {
	if d.wal.locked, err = walRole.lock(d.wal.path); err != nil {
		return err
	}
	return d.checkOwner()
}

func (d *Dir) checkOwner() error {
	path, r := d.wal.path, d.record
	owner, err := readEnvelope[walOwner](walRole, path, ownerFile)
	switch {
	case errors.Is(err, fs.ErrNotExist) && d.Booted():
		return fmt.Errorf("%q does not hold the WAL of data directory %q, which was last in %q; correct --wal-dir, put its files back, or replace the node",
			path, d.path, r.WALDir)
	case errors.Is(err, fs.ErrNotExist) && present(filepath.Join(path, walFolder)):
		return fmt.Errorf("%q holds %s/ but no %s, so its owner is unknown; choose another --wal-dir", path, walFolder, ownerFile)
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !d.Booted() && slices.Contains(owner.Boots, 0) && owner.isOf(r):
		return nil
	case !d.Booted():
		return fmt.Errorf("%q holds the WAL of %q (%x), but data directory %q has never run; correct --data-dir, or choose an empty --wal-dir",
			path, owner.Name, uint64(owner.ID), d.path)
	case !owner.isOf(r):
		return fmt.Errorf("%q holds the WAL of %q (%x) in cluster %x, but data directory %q is that of %q (%x) in cluster %x; correct --wal-dir or --data-dir",
			path, owner.Name, uint64(owner.ID), uint64(owner.Cluster), d.path, r.Name, uint64(r.ID), uint64(r.Cluster))
	case !slices.Contains(owner.Boots, r.Boot):
		return fmt.Errorf("the WAL in %q and data directory %q are from different runs of %q; give the --wal-dir and --data-dir that it last ran with, or replace the node",
			path, d.path, r.Name)
	}
	return nil
}

// isOf holds for a missing record, which could yet be anyone's.
func (o *walOwner) isOf(r *record) bool { return r == nil || (o.Cluster == r.Cluster && o.ID == r.ID) }

// claimWAL gives a WAL directory, if there is one, to the record at any of these boots.
func (d *Dir) claimWAL(boots ...uint64) error {
	if d.wal == nil {
		return nil
	}
	if d.wal.locked == nil {
		if err := makeDir(d.wal.path); err != nil {
			return fmt.Errorf("cannot create the WAL directory: %w; fix its parent's permissions or choose another --wal-dir", err)
		}
		if err := d.acquireWAL(); err != nil {
			return err
		}
	}
	// A process that was killed may have saved the record and not synced that. The owner must not outlive it.
	data, err := openFolder(d.path)
	if err == nil {
		err = data.Sync()
	}
	if err != nil {
		return writeFailure(err)
	}
	r := d.record
	if err := writeEnvelope(d.wal.path, ownerFile, walOwner{r.Cluster, r.ID, r.Name, boots}); err != nil {
		return fmt.Errorf("cannot write to the WAL directory: %w; check its permissions and free space", err)
	}
	return nil
}

// WAL is the path of the folder for every group's log.
func (d *Dir) WAL() string {
	if d.wal != nil {
		return filepath.Join(d.wal.path, walFolder)
	}
	return filepath.Join(d.path, walFolder)
}

func present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
