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

// Damaged is the path of the folder in which Empty keeps files, in a numbered folder each time.
func (d *Dir) Damaged() string { return d.in(damagedFolder) }

// Empty replaces the identity, and empties the store and the journal's folder,
// all or nothing. The WAL stays. If keep is set, their files are added to Damaged.
func (d *Dir) Empty(id Identity, keep bool) error {
	if keep {
		// What was kept before may be the last copy of a region.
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

// keep links the files, so that the folder stays whole until it is replaced. From another mount it copies them.
func (d *Dir) keep(folder, into string) error {
	from, to := d.in(folder), filepath.Join(into, folder)
	if !present(from) {
		return nil
	}
	names, err := filesIn(from)
	if err = cmp.Or(err, makeDir(to)); err != nil {
		return err
	}
	for _, name := range names {
		file, kept := filepath.Join(from, name), filepath.Join(to, name)
		if err = os.Link(file, kept); errors.Is(err, unix.EXDEV) {
			err = copyFile(file, kept)
		}
		if err != nil {
			return err
		}
	}
	return files.SyncDir(to)
}
