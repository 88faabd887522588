package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	// unfinishedFile comes before all that a restore writes, and goes last.
	unfinishedFile = "restore-unfinished"
	// OriginalFolder keeps etcd's files after an import.
	OriginalFolder = "etcd-original"
	// etcdFirstLog is the only file in a WAL that etcdutl has made.
	etcdFirstLog = "0000000000000000-0000000000000000.wal"
)

// staged is all that a restore writes.
var staged = []string{recordFile, recordFile + ".tmp", journalFolder, storeFolder}

// Staging is a data directory that a restore is filling. Open refuses it until Commit.
type Staging struct {
	dir      Dir
	walDir   string
	fromEtcd bool
	made     bool // the directory was missing
}

// Stage locks a directory that is missing, empty, or left by an interrupted
// restore. With fromEtcd it holds etcd's files instead, which Commit sets aside.
// Commit or Abandon must follow.
func Stage(path, walDir string, fromEtcd bool) (_ *Staging, err error) {
	s := &Staging{dir: Dir{path: path}, walDir: walDir, fromEtcd: fromEtcd, made: !present(path)}
	if err := makeDir(filepath.Clean(path)); err != nil {
		return nil, fmt.Errorf("cannot create the data directory: %w; fix its parent's permissions or choose another --data-dir", err)
	}
	if s.dir.locked, err = lock(path); err != nil {
		return nil, err
	}
	if err = s.checkRoom(); err == nil {
		err = s.begin()
	}
	if err != nil {
		return nil, cmp.Or(err, s.dir.Close())
	}
	return s, nil
}

// CheckStage returns why Stage would refuse a restore's directory, and writes nothing.
func CheckStage(path, walDir string) error {
	return (&Staging{dir: Dir{path: path}, walDir: walDir}).checkRoom()
}

func (s *Staging) checkRoom() error {
	files, err := os.ReadDir(s.dir.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot read the data directory: %w; choose another --data-dir", err)
	}
	unfinished := present(s.in(unfinishedFile))
	for _, f := range files {
		name := f.Name()
		if name == "lost+found" || unfinished && (name == unfinishedFile || slices.Contains(staged, name)) {
			continue
		}
		if !s.fromEtcd || slices.Contains(staged, name) {
			return fmt.Errorf("data directory %q is not empty (it holds %q); move it away or choose another --data-dir", s.dir.path, name)
		}
	}
	for _, m := range s.moves() {
		if present(m.from) && present(m.to) {
			return fmt.Errorf("%q is left from an earlier import; move it away", filepath.Dir(m.to))
		}
	}
	// The first start claims the WAL directory. This only learns that it will be able to.
	probe := Dir{path: s.dir.path}
	return cmp.Or(probe.PlaceWAL(s.walDir), probe.Close())
}

func (s *Staging) begin() error {
	err := os.WriteFile(s.in(unfinishedFile), nil, 0o600)
	if err = cmp.Or(err, s.dir.locked.Sync()); err != nil {
		return writeFailure(err)
	}
	return s.undo()
}

func (s *Staging) in(name string) string { return filepath.Join(s.dir.path, name) }

// Journal is Dir.Journal.
func (s *Staging) Journal() string { return s.dir.Journal() }

// Store is Dir.Store.
func (s *Staging) Store() string { return s.dir.Store() }

// Commit gives the directory to a node. The journal and the store must be durable.
func (s *Staging) Commit(id Identity) error {
	for _, m := range s.moves() {
		if err := rename(m.from, m.to); err != nil {
			return fmt.Errorf("setting etcd's files aside: %w", err)
		}
	}
	if err := s.dir.Create(id); err != nil {
		return err
	}
	return s.finish()
}

// Abandon leaves the directory as it was before the restore.
func (s *Staging) Abandon() error {
	if err := s.undo(); err != nil {
		return cmp.Or(err, s.dir.Close())
	}
	if err := s.finish(); err != nil || !s.made {
		return cmp.Or(err, s.dir.Close())
	}
	return os.Remove(s.dir.path)
}

func (s *Staging) finish() error {
	if err := os.RemoveAll(s.in(unfinishedFile)); err != nil {
		return err
	}
	if err := s.dir.locked.Sync(); err != nil {
		return err
	}
	return s.dir.Close()
}

func (s *Staging) undo() error {
	for _, name := range staged {
		if err := os.RemoveAll(s.in(name)); err != nil {
			return err
		}
	}
	for _, m := range s.moves() {
		if present(m.to) {
			if err := rename(m.to, m.from); err != nil {
				return fmt.Errorf("putting etcd's files back: %w", err)
			}
		}
	}
	return s.dir.locked.Sync()
}

func (s *Staging) moves() []move {
	if !s.fromEtcd {
		return nil
	}
	return etcdMoves(s.dir.path, s.walDir)
}

// move sets a file or folder of etcd's aside.
type move struct{ from, to string }

// etcdMoves returns that of the member folder, after that of a WAL that lies outside it.
func etcdMoves(path, walDir string) []move {
	member := move{filepath.Join(path, etcdFolder), filepath.Join(path, OriginalFolder, etcdFolder)}
	// Abs fails only without a working directory, where a relative path finds nothing anyway.
	data, _ := filepath.Abs(path)
	wal, _ := filepath.Abs(walDir)
	within, _ := filepath.Rel(data, wal)
	if walDir == "" || within == filepath.Join(etcdFolder, walFolder) {
		return []move{member}
	}
	aside := filepath.Join(walDir, OriginalFolder)
	if filepath.IsLocal(within) {
		aside = filepath.Join(path, OriginalFolder, within)
	}
	return []move{{filepath.Join(walDir, etcdFirstLog), filepath.Join(aside, etcdFirstLog)}, member}
}

// EtcdFiles finds etcd's database and the first file of its WAL, in a directory
// that is no node's yet. An interrupted import may have set them aside already.
func EtcdFiles(path, walDir string) (database, log string, found bool) {
	unfinished := present(filepath.Join(path, unfinishedFile))
	if !unfinished && present(filepath.Join(path, recordFile)) {
		return "", "", false
	}
	var places []string
	for _, m := range etcdMoves(path, walDir) {
		if unfinished && !present(m.from) {
			m.from = m.to
		}
		places = append(places, m.from)
	}
	member, log := places[len(places)-1], places[0]
	if len(places) == 1 {
		log = filepath.Join(member, "wal", etcdFirstLog)
	}
	return filepath.Join(member, "snap", "db"), log, present(member)
}

// checkFinished refuses a directory that a restore has begun and not committed.
func checkFinished(path string) error {
	if present(filepath.Join(path, unfinishedFile)) {
		return fmt.Errorf("data directory %q was left by an interrupted restore; run hmetcd snapshot restore again", path)
	}
	return nil
}

// rename makes the new name's folder if need be, and survives a power cut.
func rename(from, to string) error {
	if err := makeDir(filepath.Dir(to)); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return cmp.Or(syncDir(filepath.Dir(to)), syncDir(filepath.Dir(from)))
}
