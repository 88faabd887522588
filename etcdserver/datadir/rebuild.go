package datadir

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

const (
	scratchFolder = "rebuild-scratch"
	// rebuiltSuffix names the folder that is to replace another.
	rebuiltSuffix = ".rebuilt"
)

// Rebuild is new folders for a node, made beside its old ones. One write of the
// record decides between them, and Settle carries that out after any crash.
type Rebuild struct {
	dir      *Dir
	modified time.Time
}

// Rebuild comes after Settle. Commit or Abandon must follow.
func (d *Dir) Rebuild() (*Rebuild, error) {
	info, err := d.locked.Stat()
	if err != nil {
		return nil, err
	}
	r := &Rebuild{d, info.ModTime()}
	return r, os.Mkdir(r.Scratch(), 0o700)
}

// Scratch is a folder that neither outcome keeps.
func (r *Rebuild) Scratch() string { return filepath.Join(r.dir.path, scratchFolder) }

// WAL is the path of the folder that will replace Dir.WAL.
func (r *Rebuild) WAL() string { return r.dir.WAL() + rebuiltSuffix }

// Journal is the path of the folder that will replace Dir.Journal.
func (r *Rebuild) Journal() string { return r.dir.Journal() + rebuiltSuffix }

// Store is the path of the folder that will replace Dir.Store.
func (r *Rebuild) Store() string { return r.dir.Store() + rebuiltSuffix }

// Commit replaces the folders, and the identity. All three new ones must be durable.
func (r *Rebuild) Commit(id Identity) error {
	if err := r.decide(id); err != nil {
		return err
	}
	return r.dir.Settle()
}

func (r *Rebuild) decide(id Identity) error {
	old, next := r.dir.record, newRecord(id)
	next.Boot, next.WALDir, next.Forced, next.Rebuilt = old.Boot, old.WALDir, old.Forced, true
	if r.dir.wal != nil {
		next.WALDir = r.dir.wal.path
	}
	return r.dir.save(next)
}

// Abandon leaves the directory as it was.
func (r *Rebuild) Abandon() error {
	return cmp.Or(r.dir.Settle(), os.Chtimes(r.dir.path, time.Time{}, r.modified))
}

// Settle finishes a rebuild that was committed, and clears away one that was not. It comes after PlaceWAL.
func (d *Dir) Settle() error {
	if d.record == nil {
		return nil
	}
	for _, step := range d.settlement() {
		if err := step(); err != nil {
			return fmt.Errorf("finishing a rebuild of data directory %q: %w; check its permissions, and start again", d.path, err)
		}
	}
	return nil
}

// settlement is steps of which any first part may have been taken before.
func (d *Dir) settlement() (steps []func() error) {
	remove := func(path string) {
		if present(path) {
			steps = append(steps, func() error { return os.RemoveAll(path) })
		}
	}
	remove(filepath.Join(d.path, scratchFolder))
	for _, folder := range []string{d.WAL(), d.Journal(), d.Store()} {
		if rebuilt := folder + rebuiltSuffix; !d.record.Rebuilt {
			remove(rebuilt)
		} else if present(rebuilt) {
			remove(folder)
			steps = append(steps, func() error { return rename(rebuilt, folder) })
		} else {
			// A killed process may have renamed it and not synced that.
			steps = append(steps, func() error { return makeDir(folder) })
		}
	}
	if next := *d.record; next.Rebuilt {
		next.Rebuilt = false
		steps = append(steps, func() error { return d.save(&next) })
	}
	return steps
}

// Forced reports whether the last boot was with --force-new-cluster.
func (d *Dir) Forced() bool { return d.record != nil && d.record.Forced }

// SetForced says what NextBoot records for Forced.
func (d *Dir) SetForced(forced bool) { d.forced = forced }
