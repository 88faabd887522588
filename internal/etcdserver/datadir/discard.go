package datadir

import (
	"fmt"
	"path/filepath"
)

// Discard makes the directory a new one again, for a node that never took part
// in a cluster. The folders must not be in use. A crash at any point leaves a
// directory that starts, either as that node or as new.
func (d *Dir) Discard() error {
	if err := inOrder(d.forgetBoots, d.emptyFolders, d.removeOwners); err != nil {
		return fmt.Errorf("emptying data directory %q: %w; empty it before the next start", d.path, err)
	}
	d.record = nil
	return nil
}

// forgetBoots records that the node has never run. That must come first, since a node that has run
// is refused once its WAL is gone.
func (d *Dir) forgetBoots() error {
	if err := d.assignWAL(0, d.record.Boot); err != nil {
		return err
	}
	next := *d.record
	next.Boot = 0
	next.WALDir = ""
	return d.save(&next)
}

func (d *Dir) emptyFolders() error {
	r, err := d.Rebuild()
	if err != nil {
		return err
	}
	for _, folder := range []string{r.WAL(), r.Journal(), r.Store()} {
		if err := makeDir(folder); err != nil {
			return err
		}
	}
	return r.Commit(d.record.identity())
}

func (d *Dir) removeOwners() error {
	if d.wal != nil {
		if err := remove(filepath.Join(d.wal.path, ownerFile)); err != nil {
			return err
		}
	}
	return remove(d.inMember(recordFile))
}
