package datadir

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strconv"
)

const damagedFolder = "damaged"

// Damaged is the path of the folder in which Empty keeps files, in a numbered folder each time.
func (d *Dir) Damaged() string { return filepath.Join(d.path, damagedFolder) }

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

// keep links the files, so that the folder stays whole until it is replaced.
func (d *Dir) keep(folder, into string) error {
	from, to := filepath.Join(d.path, folder), filepath.Join(into, folder)
	if !present(from) {
		return nil
	}
	files, err := os.ReadDir(from)
	if err = cmp.Or(err, makeDir(to)); err != nil {
		return err
	}
	for _, file := range files {
		if err := os.Link(filepath.Join(from, file.Name()), filepath.Join(to, file.Name())); err != nil {
			return err
		}
	}
	return syncDir(to)
}
