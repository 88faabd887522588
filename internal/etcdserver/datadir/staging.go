package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// unfinishedFile marks a directory that a restore is filling. It is written before anything
	// else, and removed last.
	unfinishedFile = "restore-unfinished"
	// fixturesFolder is in the data directory, and holds generated certificates.
	fixturesFolder = "fixtures"
)

// Staging is a data directory that a restore is filling. Open refuses it until Commit.
type Staging struct {
	dir      *Dir
	walDir   string
	fromEtcd bool
	// made lists the paths that Stage had to create, innermost first. Abandon removes them.
	made []string
}

// Stage begins a restore. It locks a directory that holds no node, or that an interrupted restore
// has left. With fromEtcd, the directory holds etcd's files instead, which Commit sets aside. Commit
// or Abandon must follow.
func Stage(path, walDir string, fromEtcd bool) (*Staging, error) {
	s := &Staging{dir: newDir(path), walDir: walDir, fromEtcd: fromEtcd}
	for _, needed := range []string{s.dir.inMember(lockFile), s.dir.inMember(), path} {
		if !present(needed) {
			s.made = append(s.made, needed)
		}
	}
	// The directory is checked twice. The first check comes before any write, so that a refused
	// directory stays as it was. The second is made with all the locks held.
	if err := inOrder(s.dir.lock.takeExisting, s.checkVacant, s.dir.lockForWriting, s.checkVacant, s.begin); err != nil {
		return nil, cmp.Or(err, s.dir.Close())
	}
	return s, nil
}

// CheckStage returns the error with which Stage would refuse a directory, if any. It writes nothing.
func CheckStage(path, walDir string) error {
	return (&Staging{dir: newDir(path), walDir: walDir}).checkVacant()
}

func (s *Staging) checkVacant() error {
	if err := cmp.Or(s.checkHoldsOnly(s.dir.path, s.mayBeBesideMember), s.checkHoldsOnly(s.dir.inMember(), s.mayBeInMember)); err != nil {
		return err
	}
	for _, m := range s.moves() {
		if present(m.from) && present(m.to) && !present(s.dir.inMember(unfinishedFile)) {
			return fmt.Errorf("%q is left from an earlier import; move it away", filepath.Dir(m.to))
		}
	}
	// Only the first start takes the WAL directory for this node. This checks that it will be able to.
	probe := newDir(s.dir.path)
	return cmp.Or(probe.placeWAL(s.walDir, true), probe.Close())
}

// checkHoldsOnly fails if folder holds anything that is not allowed. Empty folders are always
// allowed, since they may be mounts.
func (s *Staging) checkHoldsOnly(folder string, allowed func(name string) bool) error {
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot read the data directory: %w; choose another --data-dir", err)
	}
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if entry.Name() != lostAndFound && !allowed(entry.Name()) && !isUnusedFolder(path) {
			name, _ := s.dir.within(path)
			return fmt.Errorf("data directory %q is not empty (it holds %q); move it away or choose another --data-dir", s.dir.path, name)
		}
	}
	return nil
}

func isUnusedFolder(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != lostAndFound })
}

// mayBeBesideMember allows what is left of a node whose member folder was removed.
func (s *Staging) mayBeBesideMember(name string) bool {
	wal, _ := s.dir.within(s.walDir)
	wal, _, _ = strings.Cut(wal, string(filepath.Separator))
	switch {
	case name == memberFolder || name == fixturesFolder || s.walDir != "" && name == wal:
		return true
	case present(s.dir.inTop(strings.TrimSuffix(name, linkedSuffix) + linkedSuffix)):
		return true
	case slices.Contains(format1Staged, name) || name == unfinishedFile:
		return s.dir.holdsFormat1Restore()
	}
	return s.fromEtcd
}

func (s *Staging) mayBeInMember(name string) bool {
	switch name {
	case lockFile, unfinishedFile:
		return true
	case recordFile, recordFile + draftSuffix, journalFolder, storeFolder:
		return present(s.dir.inMember(unfinishedFile))
	case guardFile:
		return s.fromEtcd || !isDir(s.dir.inMember(guardFile))
	}
	return s.fromEtcd
}

func (s *Staging) begin() error {
	if err := ensureFile(s.dir.inMember(unfinishedFile), ""); err != nil {
		return writeFailure(err)
	}
	if err := s.undo(); err != nil || s.fromEtcd {
		return err
	}
	return inOrder(func() error { return s.dir.undoFormat1Restore("") }, s.dir.guard)
}

// Journal is Dir.Journal.
func (s *Staging) Journal() string { return s.dir.Journal() }

// Store is Dir.Store.
func (s *Staging) Store() string { return s.dir.Store() }

// Commit gives the directory to a node. The journal and the store must be durable.
func (s *Staging) Commit(id Identity) error {
	for _, m := range s.moves() {
		if err := move(m.from, m.to); err != nil {
			return fmt.Errorf("setting etcd's files aside: %w", err)
		}
	}
	return inOrder(s.dir.guard, func() error { return s.dir.save(newRecord(id)) }, s.finish, s.dir.Close)
}

// Abandon leaves the directory as it was before the restore.
func (s *Staging) Abandon() error {
	err := inOrder(s.undo, s.finish)
	for _, path := range s.made {
		if err == nil && isDir(path) {
			err = removeIfEmpty(path)
		} else if err == nil {
			err = remove(path)
		}
	}
	return cmp.Or(err, s.dir.Close())
}

func (s *Staging) finish() error { return remove(s.dir.inMember(unfinishedFile)) }

// undo removes all that a restore may have written, and puts etcd's files back.
func (s *Staging) undo() error {
	staged := []string{s.dir.inMember(recordFile), s.dir.inMember(recordFile + draftSuffix)}
	if !isDir(s.dir.inMember(guardFile)) {
		staged = append(staged, s.dir.inMember(guardFile))
	}
	for _, path := range staged {
		if err := remove(path); err != nil {
			return err
		}
	}
	for _, folder := range []string{s.Journal(), s.Store()} {
		if err := cmp.Or(removeFiles(folder), removeIfEmpty(folder)); err != nil {
			return err
		}
	}
	for _, m := range slices.Backward(s.moves()) {
		if err := move(m.to, m.from); err != nil {
			return fmt.Errorf("putting etcd's files back: %w", err)
		}
	}
	return nil
}

func (s *Staging) moves() []etcdFile {
	if !s.fromEtcd {
		return nil
	}
	log, database := s.dir.etcdFiles(s.walDir)
	return []etcdFile{log, database}
}
