package datadir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func plantFile(t *testing.T, path string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, nil, 0o600))
}

// Each round dies one step later than the last, and the next must take up from there.
func TestAnImportSurvivesACrashAtEachStep(t *testing.T) {
	for _, wal := range []string{"", "data/member/wal", "data/wal", "data", "apart"} {
		root := t.TempDir()
		path, walDir, log := filepath.Join(root, "data"), "", filepath.Join(root, "data/member/wal", etcdFirstLog)
		if wal != "" {
			walDir, log = filepath.Join(root, wal), filepath.Join(root, wal, etcdFirstLog)
		}
		plantFile(t, log)
		plantFile(t, filepath.Join(path, "member/snap/db"))
		plantFile(t, filepath.Join(path, "fixtures/client/cert.pem"))

		for steps := 0; ; steps++ {
			if database, log, found := EtcdFiles(path, walDir); !found || !present(database) || !present(log) {
				t.Fatalf("WAL in %q, after %d steps: got %q, %q, %v", wal, steps, database, log, found)
			}
			s, err := Stage(path, walDir, true)
			must(t, err)
			if present(s.Store()) {
				t.Fatalf("WAL in %q, after %d steps: the last attempt's store is still there", wal, steps)
			}
			plantFile(t, filepath.Join(s.Store(), "table"))
			if steps > len(s.moves())+1 {
				must(t, s.Commit(sample))
				break
			}
			for _, m := range s.moves()[:min(steps, len(s.moves()))] {
				must(t, rename(m.from, m.to))
			}
			if steps > len(s.moves()) {
				must(t, s.dir.Create(sample))
			}
			must(t, s.dir.Close())
			if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "interrupted restore") {
				t.Fatalf("WAL in %q, after %d steps: Open returned %v", wal, steps, err)
			}
		}

		d := open(t, path)
		must(t, d.PlaceWAL(walDir))
		_, owned := d.Identity()
		_, _, again := EtcdFiles(path, walDir)
		if !owned || again || present(log) || !present(filepath.Join(path, OriginalFolder, "member/snap/db")) {
			t.Errorf("WAL in %q: owned %v, imported again %v, or etcd's files are not aside", wal, owned, again)
		}
	}
}

func TestStageRemovesNothingButARestoresOwn(t *testing.T) {
	for _, c := range []struct {
		files    []string
		fromEtcd bool
		refusal  string
	}{
		{[]string{"lost+found/x"}, false, ""},
		{[]string{"notes"}, false, "not empty"},
		{[]string{"member/snap/db"}, false, "not empty"},
		{[]string{recordFile, "badger/table"}, false, "not empty"},
		{[]string{unfinishedFile, "etcd-original/member/snap/db"}, false, "not empty"},
		{[]string{"member/snap/db", "badger/table"}, true, "not empty"},
		{[]string{"member/snap/db", "etcd-original/member/snap/db"}, true, "earlier import"},
		{[]string{"member/snap/db", "notes"}, true, ""},
	} {
		path := t.TempDir()
		for _, name := range c.files {
			plantFile(t, filepath.Join(path, name))
		}
		s, err := Stage(path, "", c.fromEtcd)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Fatalf("with %q: got error %v, want %q", c.files, err, c.refusal)
		}
		if err == nil {
			must(t, s.Abandon())
		}
		for _, name := range c.files {
			if !present(filepath.Join(path, name)) {
				t.Errorf("with %q: %s is gone", c.files, name)
			}
		}
	}
}
