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
	// rebuiltFolder lies inside a data folder, and holds the files that are to replace those of the
	// data folder. The two cannot simply be swapped, because a data folder that is a mount cannot be
	// renamed.
	rebuiltFolder = "rebuilt"
	// incomingFolder is the name of rebuiltFolder once the old files are gone.
	incomingFolder = "rebuilt-incoming"
)

// Rebuild replaces a node's files atomically. The caller makes the new files while the old ones are
// still there. One write of the record then decides for the new ones, and after a crash Settle
// finishes whichever outcome the record shows.
type Rebuild struct {
	dir *Dir
	// modified is when each folder had last changed, for Abandon.
	modified map[string]time.Time
}

// Rebuild begins a rebuild. Settle must have been called before, and Commit or Abandon must follow.
func (d *Dir) Rebuild() (*Rebuild, error) {
	r := &Rebuild{d, map[string]time.Time{}}
	for _, folder := range []string{d.inMember(), d.WAL(), d.Journal(), d.Store()} {
		if info, err := os.Stat(folder); err == nil {
			r.modified[folder] = info.ModTime()
		}
	}
	return r, files.Mkdir(r.Scratch())
}

// Scratch is the path of a folder for temporary files. It is removed when the rebuild ends.
func (r *Rebuild) Scratch() string { return r.dir.inMember(scratchFolder) }

// WAL is the path of the folder whose files will replace those of Dir.WAL.
func (r *Rebuild) WAL() string { return filepath.Join(r.dir.WAL(), rebuiltFolder) }

// Journal is the path of the folder whose files will replace those of Dir.Journal.
func (r *Rebuild) Journal() string { return filepath.Join(r.dir.Journal(), rebuiltFolder) }

// Store is the path of the folder whose files will replace those of Dir.Store.
func (r *Rebuild) Store() string { return filepath.Join(r.dir.Store(), rebuiltFolder) }

// Commit replaces the node's identity, and the files of each data folder for which the caller has
// made a new folder. The new files must be durable already.
func (r *Rebuild) Commit(id Identity) error {
	old, next := r.dir.record, newRecord(id)
	next.Boot = old.Boot
	next.WALDir = old.WALDir
	next.Forced = old.Forced
	next.Rebuilt = true
	if r.dir.wal != nil {
		next.WALDir = r.dir.wal.path
	}
	if err := r.dir.save(next); err != nil {
		return err
	}
	return r.dir.settleRebuild()
}

// Abandon leaves the directory as it was.
func (r *Rebuild) Abandon() error {
	err := r.dir.settleRebuild()
	for folder, modified := range r.modified {
		// Only its owner may set a folder's times, and a mount may be another user's.
		if restoring := os.Chtimes(folder, time.Time{}, modified); !os.IsPermission(restoring) {
			err = cmp.Or(err, restoring)
		}
	}
	return err
}

// settleRebuild finishes a rebuild that was committed, and clears away one that was not.
func (d *Dir) settleRebuild() error {
	err := remove(d.inMember(scratchFolder))
	for _, folder := range []string{d.WAL(), d.Journal(), d.Store()} {
		if err == nil && d.record.Rebuilt {
			err = replaceByRebuilt(folder)
		} else if err == nil {
			err = remove(filepath.Join(folder, rebuiltFolder))
		}
	}
	if err != nil {
		return fmt.Errorf("finishing a rebuild of data directory %q: %w; check its permissions, and start again", d.path, err)
	}
	if next := *d.record; next.Rebuilt {
		next.Rebuilt = false
		return d.save(&next)
	}
	return nil
}

// replaceByRebuilt replaces a folder's files by those in its rebuiltFolder. It can be repeated after
// a crash at any point.
func replaceByRebuilt(folder string) error {
	rebuilt, incoming := filepath.Join(folder, rebuiltFolder), filepath.Join(folder, incomingFolder)
	if present(rebuilt) {
		if err := removeFiles(folder); err != nil {
			return err
		}
	}
	if err := move(rebuilt, incoming); err != nil {
		return err
	}
	return move(incoming, folder)
}

// Forced reports whether the last boot was with --force-new-cluster.
func (d *Dir) Forced() bool { return d.record != nil && d.record.Forced }

// SetForced says what NextBoot records for Forced.
func (d *Dir) SetForced(forced bool) { d.forced = forced }
