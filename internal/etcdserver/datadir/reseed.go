package datadir

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

const damagedFolder = "damaged"

// Damaged is the path of the folder in which Empty keeps the old files. Each call of Empty gets a
// numbered folder within it.
func (d *Dir) Damaged() string { return d.inMember(damagedFolder) }

// Empty replaces the identity and empties the folders of the store and the journal, atomically. The
// WAL stays. If keep is set, the old files are first added to Damaged.
func (d *Dir) Empty(id Identity, keep bool) error {
	if keep {
		// Files that an earlier call kept are not overwritten, since they may be the last copy of a region.
		into := d.unusedInDamaged()
		if err := cmp.Or(d.keep(storeFolder, into), d.keep(journalFolder, into)); err != nil {
			return err
		}
	}
	r, err := d.Rebuild()
	if err != nil {
		return err
	}
	if err := cmp.Or(makeDir(r.Store()), makeDir(r.Journal())); err != nil {
		return errors.Join(err, r.Abandon())
	}
	return r.Commit(id)
}

func (d *Dir) unusedInDamaged() string {
	for n := 1; ; n++ {
		if path := filepath.Join(d.Damaged(), strconv.Itoa(n)); !present(path) {
			return path
		}
	}
}

// keep makes hard links to a data folder's files under into, so that the data folder stays whole
// until it is replaced. It copies files that are on another mount.
func (d *Dir) keep(folder, into string) error {
	from, to := d.inMember(folder), filepath.Join(into, folder)
	if !present(from) {
		return nil
	}
	names, err := filesIn(from)
	if err = cmp.Or(err, makeDir(to)); err != nil {
		return err
	}
	for _, name := range names {
		file, kept := filepath.Join(from, name), filepath.Join(to, name)
		err = os.Link(file, kept)
		if errors.Is(err, unix.EXDEV) {
			err = copyFile(file, kept)
		}
		if err != nil {
			return err
		}
	}
	return files.SyncDir(to)
}
