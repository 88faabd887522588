package datadir

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
)

const damagedFolder = "damaged"

// Damaged is the path of the folder in which Empty keeps files.
func (d *Dir) Damaged() string { return filepath.Join(d.path, damagedFolder) }

// Empty replaces the identity, and empties the store and the journal's folder,
// all or nothing. The WAL stays. If keep is set, their files replace those in Damaged.
func (d *Dir) Empty(id Identity, keep bool) error {
	if keep {
		if err := cmp.Or(os.RemoveAll(d.Damaged()), d.keep(storeFolder), d.keep(journalFolder)); err != nil {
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

// keep links the files, so that the folder stays whole until it is replaced.
func (d *Dir) keep(folder string) error {
	from, to := filepath.Join(d.path, folder), filepath.Join(d.Damaged(), folder)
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
	f, err := os.Open(to)
	if err != nil {
		return err
	}
	return cmp.Or(f.Sync(), f.Close())
}
