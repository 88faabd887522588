package datadir

import (
	"cmp"
	"fmt"
	"path/filepath"
)

const (
	// originalFolder keeps etcd's files after an import, in the form of a data directory.
	originalFolder = "etcd-original"
	// etcdFirstLog is the only file in a WAL that etcdutl has made.
	etcdFirstLog = "0000000000000000-0000000000000000.wal"
	// etcdDatabase is the name of etcd's database file. It lies in the folder that has the name guardFile.
	etcdDatabase = "db"
)

// etcdFile is a file or folder of etcd's, and where an import sets it aside.
type etcdFile struct{ from, to string }

// etcdFiles returns the first file of etcd's WAL, and the folder of its database. It looks for the
// WAL in the member folder before walDir, since a member folder that was restored elsewhere and
// moved here holds its own.
func (d *Dir) etcdFiles(walDir string) (log, database etcdFile) {
	database = etcdFile{d.inMember(guardFile), d.inMember(originalFolder, memberFolder, guardFile)}
	log = etcdFile{d.inMember(walFolder, etcdFirstLog), d.inMember(originalFolder, memberFolder, walFolder, etcdFirstLog)}
	if walDir != "" && !present(log.from) && !present(log.to) {
		log = etcdFile{filepath.Join(walDir, etcdFirstLog), filepath.Join(walDir, originalFolder, etcdFirstLog)}
	}
	return log, database
}

// EtcdFiles are the paths of what etcd or etcdutl left in a data directory.
type EtcdFiles struct {
	// Log is the first file of the WAL. It may be missing.
	Log      string
	Database string
	// Original is the folder to which an import moves them.
	Original string
}

// FindEtcdFiles returns etcd's files in a data directory that belongs to no node yet, or nil if
// there are none. It also finds files that an interrupted import has already set aside.
func FindEtcdFiles(path, walDir string) (*EtcdFiles, error) {
	d := newDir(path)
	if d.holdsFormat1Import() {
		err := inOrder(d.lock.takeExisting, func() error { return d.undoFormat1Restore(walDir) })
		if err = cmp.Or(err, d.Close()); err != nil {
			return nil, fmt.Errorf("undoing an interrupted import: %w", err)
		}
	}
	unfinished := present(d.inMember(unfinishedFile))
	if present(d.inTop(recordFile)) || present(d.inMember(recordFile)) && !unfinished {
		return nil, nil
	}
	locate := func(f etcdFile, name string) string {
		if from := filepath.Join(f.from, name); present(from) || !unfinished {
			return from
		}
		return filepath.Join(f.to, name)
	}
	log, database := d.etcdFiles(walDir)
	found := &EtcdFiles{Log: locate(log, ""), Database: locate(database, etcdDatabase), Original: d.inMember(originalFolder)}
	if !present(found.Database) {
		return nil, nil
	}
	return found, nil
}
