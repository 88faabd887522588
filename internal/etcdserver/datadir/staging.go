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
	// unfinishedFile comes before all that a restore writes, and goes last.
	unfinishedFile = "restore-unfinished"
	// fixturesFolder is in the data directory, and holds generated certificates.
	fixturesFolder = "fixtures"
)

// Staging is a data directory that a restore is filling. Open refuses it until Commit.
type Staging struct {
	dir      *Dir
	walDir   string
	fromEtcd bool
	// made lists what was missing, innermost first.
	made []string
}

// Stage locks a directory that holds no node, or was left by an interrupted
// restore. With fromEtcd it holds etcd's files instead, which Commit sets aside.
// Commit or Abandon must follow.
func Stage(path, walDir string, fromEtcd bool) (*Staging, error) {
	s := &Staging{dir: newDir(path), walDir: walDir, fromEtcd: fromEtcd}
	for _, needed := range []string{s.dir.in(lockFile), s.dir.in(), path} {
		if !present(needed) {
			s.made = append(s.made, needed)
		}
	}
	// The first check keeps a refusal from writing anything. Only the second has all the locks.
	if err := inOrder(s.dir.lock.takeExisting, s.checkRoom, s.dir.lockForWriting, s.checkRoom, s.begin); err != nil {
		return nil, cmp.Or(err, s.dir.Close())
	}
	return s, nil
}

// CheckStage returns why Stage would refuse a restore's directory, and writes nothing.
func CheckStage(path, walDir string) error {
	return (&Staging{dir: newDir(path), walDir: walDir}).checkRoom()
}

func (s *Staging) checkRoom() error {
	if err := cmp.Or(s.checkHoldsOnly(s.dir.path, s.mayBeBesideMember), s.checkHoldsOnly(s.dir.in(), s.mayBeInMember)); err != nil {
		return err
	}
	for _, m := range s.moves() {
		if present(m.from) && present(m.to) && !present(s.dir.in(unfinishedFile)) {
			return fmt.Errorf("%q is left from an earlier import; move it away", filepath.Dir(m.to))
		}
	}
	// The first start claims the WAL directory. This only learns that it will be able to.
	probe := newDir(s.dir.path)
	return cmp.Or(probe.placeWAL(s.walDir, true), probe.Close())
}

// checkHoldsOnly also allows folders without files, which may be mounts.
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
	case present(s.dir.top(strings.TrimSuffix(name, linkedSuffix) + linkedSuffix)):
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
		return present(s.dir.in(unfinishedFile))
	case guardFile:
		return s.fromEtcd || !isDir(s.dir.in(guardFile))
	}
	return s.fromEtcd
}

func (s *Staging) begin() error {
	if err := ensureFile(s.dir.in(unfinishedFile), ""); err != nil {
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

func (s *Staging) finish() error { return remove(s.dir.in(unfinishedFile)) }

func (s *Staging) undo() error {
	staged := []string{s.dir.in(recordFile), s.dir.in(recordFile + draftSuffix)}
	if !isDir(s.dir.in(guardFile)) {
		staged = append(staged, s.dir.in(guardFile))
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
