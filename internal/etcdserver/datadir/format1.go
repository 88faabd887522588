package datadir

// This file holds all that is known of the layout of format 1. That has the record
// and the folders directly in the data directory, and a build of format 1 refuses
// a directory that holds member/.
//
// The migration has these steps. Each is durable before the next, and can be
// repeated, so the next start finishes one that a crash interrupted.
//
//  1. Settle makes the member folder and its guard. From here on both etcd and
//     a build of format 1 refuse the directory.
//  2. The record is rewritten in its old place, with the new format. That says
//     that some of the data may be in the member folder.
//  3. The folders move.
//  4. The record moves.

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"

	"golang.org/x/sys/unix"
)

const (
	// rebuiltSuffix names the folder that a rebuild of format 1 made to replace another.
	rebuiltSuffix = ".rebuilt"
	// linkedSuffix names a file beside a folder that the migration left in its old place. If the
	// member folder is later removed, this file shows that the folder's files are left over, and are
	// not a node of format 1.
	linkedSuffix = ".linked"

	linkedText = "The folder beside this file is a mount or a link, so hmetcd left it here and made a link to it in member/.\n" +
		"Its files are unused if that link is gone.\n"
)

// top returns the path of something directly in the data directory.
func (d *Dir) inTop(names ...string) string { return filepath.Join(d.path, filepath.Join(names...)) }

// inspectFormat1 returns the record of a directory whose migration has not ended, or nil.
func (d *Dir) inspectFormat1() (*record, error) {
	r, written, err := readEnvelope[record](dataRole, d.path, recordFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	begun := written > 1
	if begun && (!present(d.inMember(guardFile)) || isDir(d.inMember(guardFile))) {
		return nil, fmt.Errorf("data directory %q was being migrated into %s/, which has since been removed or replaced; "+
			"put that folder back, or empty the directory and replace the node, or choose another --data-dir", d.path, memberFolder)
	}
	if d.holdsEtcdDatabase() {
		return nil, d.besideEtcd(r)
	}
	if present(d.inMember(recordFile)) {
		// Where the record has to be copied, a crash can leave it in both places.
		if moved, _, _ := readEnvelope[record](dataRole, d.inMember(), recordFile); !begun || !reflect.DeepEqual(moved, r) {
			return nil, d.twoNodes()
		}
	}
	for _, folder := range dataFolders {
		if !begun && holdsFiles(d.inMember(folder)) && holdsFiles(d.inTop(folder)) {
			return nil, d.twoNodes()
		}
	}
	return r, nil
}

func (d *Dir) besideEtcd(r *record) error {
	// etcd empties a WAL directory in which it finds no log of its own.
	if r.WALDir != "" && r.Boot != 0 && !present(filepath.Join(r.WALDir, ownerFile)) {
		return fmt.Errorf("data directory %q holds both hmetcd's data and etcd's files in %s/, and hmetcd's WAL is no longer in %q, which etcd empties when it starts; "+
			"if you have that WAL, move %s/ away and give it as --wal-dir; otherwise replace the node, with another --data-dir", d.path, memberFolder, r.WALDir, memberFolder)
	}
	return fmt.Errorf("data directory %q holds both hmetcd's data, which is intact, and etcd's files in %s/, from a start of etcd or a restore; "+
		"to go on with hmetcd's data, move %q away and start again; to use etcd's files instead, move them to another --data-dir", d.path, memberFolder, d.inMember())
}

func (d *Dir) twoNodes() error {
	return fmt.Errorf("data directory %q holds hmetcd's data twice, and both are intact: in %s/, and beside it in the older format (%s, %s/, %s/ and %s/); "+
		"move away the one that you do not want, or choose another --data-dir", d.path, memberFolder, recordFile, walFolder, journalFolder, storeFolder)
}

// checkNoFormat1Data refuses a directory that has data of format 1 but no record. Otherwise a node
// that has lost its record would start empty.
func (d *Dir) checkNoFormat1Data() error {
	for _, folder := range dataFolders {
		// wal/ may be given as a --wal-dir, so the files that such a directory holds do not count.
		if holdsFiles(d.inTop(folder), ownerFile, ownerFile+draftSuffix, walLockFile, etcdFirstLog) && !present(d.inTop(folder+linkedSuffix)) {
			return unknownOwner(d.path, folder)
		}
	}
	return nil
}

// migrate does steps 2 to 4 of the migration.
func (d *Dir) migrate(log *slog.Logger) error {
	if !d.unmigrated {
		// A killed process may have taken the last step and not synced that.
		return syncFoldersOf(d.inMember(recordFile), d.inTop(recordFile))
	}
	log.Info("migrating the data directory, after which older builds cannot open it", "data-dir", d.path, "format", format)
	err := inOrder(
		func() error { return writeEnvelope(d.inTop(recordFile), d.record) },
		func() error { return d.migrateFolders(log) },
		d.migrateRebuild,
		func() error { return move(d.inTop(damagedFolder), d.inMember(damagedFolder)) },
		func() error { return move(d.inTop(originalFolder), d.inMember(originalFolder)) },
		func() error { return move(d.inTop(recordFile), d.inMember(recordFile)) },
	)
	if err != nil {
		return fmt.Errorf("migrating data directory %q: %w; nothing is lost: check its permissions and free space, and start again", d.path, err)
	}
	d.unmigrated = false
	return nil
}

func (d *Dir) migrateFolders(log *slog.Logger) error {
	for _, folder := range dataFolders {
		from, to := d.inTop(folder), d.inMember(folder)
		// A link shows that an earlier attempt chose to leave the folder.
		stays := isLink(to) && sameFile(from, to)
		if present(from) && !present(to) {
			var err error
			if stays, err = d.renameUnlessElsewhere(from, to); err != nil {
				return err
			}
		}
		if !stays {
			if err := move(from, to); err != nil {
				return err
			}
			continue
		}
		if err := d.link(folder); err != nil {
			return err
		}
		log.Warn("left a folder that is a mount or a link in its place, and made a link to it; a copy of the member folder must follow that link",
			"folder", from, "link", to)
	}
	return nil
}

// renameUnlessElsewhere tries to move a folder with one rename. It reports whether the operator has
// put the folder on a disk of its own, in which case its files should stay there. If it is the
// member folder that lies on another disk, it leaves the move to the caller.
func (d *Dir) renameUnlessElsewhere(from, to string) (elsewhere bool, err error) {
	var folder, parent unix.Stat_t
	if err := cmp.Or(unix.Lstat(from, &folder), unix.Stat(d.path, &parent)); err != nil {
		return false, err
	}
	if isLink(from) || folder.Dev != parent.Dev {
		return true, nil
	}
	// A bind mount may be of the same device.
	switch err := files.Rename(from, to); {
	case errors.Is(err, unix.EBUSY):
		return true, nil
	case errors.Is(err, unix.EXDEV):
		return false, nil
	default:
		return false, err
	}
}

// link makes a link in the member folder to a folder that stays in its old place. Where it can, it
// makes the link relative, so that the data directory can still be moved.
func (d *Dir) link(folder string) error {
	if !present(d.inMember(folder)) {
		target := filepath.Join("..", folder)
		if isLink(d.inMember()) {
			// Through a link, ".." leads elsewhere.
			var err error
			if target, err = filepath.Abs(d.inTop(folder)); err != nil {
				return err
			}
		}
		if err := files.Symlink(target, d.inMember(folder)); err != nil {
			return err
		}
	}
	if err := files.SyncDir(d.inMember()); err != nil {
		return err
	}
	return ensureFile(d.inTop(folder+linkedSuffix), linkedText)
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

// migrateRebuild puts the new folders of a committed rebuild where settleRebuild finds them, and removes those of any other.
func (d *Dir) migrateRebuild() error {
	for _, folder := range dataFolders {
		from, to := d.inTop(folder+rebuiltSuffix), d.inMember(folder, rebuiltFolder)
		if folder == walFolder && d.wal != nil {
			from, to = d.WAL()+rebuiltSuffix, filepath.Join(d.WAL(), rebuiltFolder)
		}
		var err error
		if d.record.Rebuilt {
			err = move(from, to)
		} else {
			err = remove(from)
		}
		if err != nil {
			return err
		}
	}
	return remove(d.inTop(scratchFolder))
}

// holdsFormat1Restore reports whether a build of format 1 was interrupted in a restore or an import.
func (d *Dir) holdsFormat1Restore() bool { return present(d.inTop(unfinishedFile)) }

// format1Staged lists all that a restore of format 1 wrote.
var format1Staged = []string{recordFile, recordFile + draftSuffix, journalFolder, storeFolder}

// undoFormat1Restore removes what an interrupted restore of format 1 wrote, and puts back the files
// of etcd that it had set aside. No node has run on such a directory, so nothing is lost.
func (d *Dir) undoFormat1Restore(walDir string) error {
	if !d.holdsFormat1Restore() {
		return nil
	}
	for _, name := range format1Staged {
		if err := remove(d.inTop(name)); err != nil {
			return err
		}
	}
	if err := move(d.inTop(originalFolder, memberFolder), d.inMember()); err != nil {
		return err
	}
	if walDir != "" {
		aside := filepath.Join(walDir, originalFolder)
		if within, local := d.within(walDir); local {
			aside = d.inTop(originalFolder, within)
		}
		if err := move(filepath.Join(aside, etcdFirstLog), filepath.Join(walDir, etcdFirstLog)); err != nil {
			return err
		}
		if err := removeIfEmpty(aside); err != nil {
			return err
		}
	}
	if err := removeIfEmpty(d.inTop(originalFolder)); err != nil {
		return err
	}
	return remove(d.inTop(unfinishedFile))
}

// holdsFormat1Import reports whether a build of format 1 was interrupted while it imported etcd's files.
func (d *Dir) holdsFormat1Import() bool {
	return d.holdsFormat1Restore() && (d.holdsEtcdDatabase() || present(d.inTop(originalFolder, memberFolder)))
}
