package datadir

import (
	"cmp"
	"fmt"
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

// importEtcd does what a start does with etcd's files.
func importEtcd(t *testing.T, wal string) error {
	if err := stageEtcdFiles(t, wal); err != nil {
		return err
	}
	_, err := settle("data", wal)
	return err
}

func stageEtcdFiles(t *testing.T, wal string) error {
	found, err := FindEtcdFiles("data", wal)
	if found == nil {
		return err
	}
	if !present(found.Log) {
		t.Errorf("the log is not at %s", found.Log)
	}
	s, err := Stage("data", wal, true)
	if err != nil {
		return err
	}
	if holdsFiles(s.Store()) {
		t.Error("the last attempt's store is still there")
	}
	return cmp.Or(makeDir(s.Store()), ensureFile(filepath.Join(s.Store(), "table"), "imported"), s.Commit(sample), s.dir.Close())
}

func wantImported(t *testing.T, wal string) {
	t.Helper()
	d, err := settle("data", wal)
	must(t, err)
	wantText(t, filepath.Join(d.Store(), "table"), "imported")
	if found, err := FindEtcdFiles("data", wal); found != nil || err != nil || isDir("data/member/snap") || !present("data/member/etcd-original/member/snap/db") {
		t.Errorf("etcd's files are not aside: %v, %v", found, err)
	}
}

func TestAnImportSurvivesACrashAtEachStep(t *testing.T) {
	for _, c := range []struct{ wal, log, mount string }{
		{"", "data/member/wal", ""},
		{"", "data/member/wal", "data/member"},
		{"", "data/member/wal", "data/member/wal"},
		{"data/member/wal", "data/member/wal", ""},
		{"data/wal", "data/wal", ""},
		{"data", "data", ""},
		{"apart", "apart", "apart"},
		{"apart", "data/member/wal", ""},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Chdir(t.TempDir())
			log := filepath.Join(c.log, etcdFirstLog)
			for _, path := range []string{log, "data/member/snap/db", "data/fixtures/client/cert.pem"} {
				plantFile(t, path)
			}
			neverNew := func() {
				if d, err := Open("data"); err == nil {
					if must(t, d.Close()); d.record == nil {
						t.Error("the directory passes for a new one")
					}
				}
			}
			crashable(t, c.mount).crashAtEachCall(func() error { return importEtcd(t, c.wal) }, neverNew, func() {
				if wantImported(t, c.wal); present(log) {
					t.Error("etcd's log is not aside")
				}
			})
		})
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
		{[]string{"member/" + recordFile, "member/snap", "member/badger/table"}, false, "not empty"},
		{[]string{"member/wal/log"}, false, "not empty"},
		{[]string{"fixtures/client/cert.pem", "member/lost+found/x", "wal/lost+found/x"}, false, ""},
		{[]string{"badger/table", "badger.linked"}, false, ""},
		{[]string{"member/" + unfinishedFile, "member/etcd-original/member/snap/db"}, false, "not empty"},
		{[]string{unfinishedFile, "etcd-original/member/snap/db"}, false, "not empty"},
		{[]string{"member/snap/db", "badger/table"}, true, "not empty"},
		{[]string{"member/snap/db", "member/etcd-original/member/snap/db"}, true, "earlier import"},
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
