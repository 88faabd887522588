package datadir

import (
	"bytes"
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// plantText makes a file that holds its own name, so that a test can tell it wherever it goes.
func plantText(t *testing.T, paths ...string) {
	t.Helper()
	for _, path := range paths {
		plantFile(t, path)
		must(t, os.WriteFile(path, []byte(filepath.Base(path)), 0o600))
	}
}

func writeFormat1[N any](t *testing.T, path string, node N) {
	t.Helper()
	must(t, cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), writeEnvelope(path, node)))
	text, err := os.ReadFile(path)
	must(t, cmp.Or(err, os.WriteFile(path, bytes.Replace(text, []byte(`"format": 2`), []byte(`"format": 1`), 1), 0o600)))
}

// plantFormat1 makes "data" the directory of a node that has run, and returns the folder of its log.
func plantFormat1(t *testing.T, walDir string, rebuilt bool) (log string) {
	t.Helper()
	r := newRecord(sample)
	r.Boot, r.Rebuilt, log = 5, rebuilt, "data/wal"
	if walDir == "apart" {
		r.WALDir, log = resolve(walDir), "apart/wal"
		writeFormat1(t, "apart/"+ownerFile, walOwner{Cluster: r.Cluster, ID: r.ID, Name: r.Name, Boots: []uint64{r.Boot}})
	}
	writeFormat1(t, "data/"+recordFile, r)
	for _, folder := range []string{log, "data/journal", "data/badger"} {
		plantText(t, folder+"/one", folder+"/two")
	}
	plantText(t, "data/fixtures/cert.pem")
	return log
}

// opensAsFormat1 reports whether a build of format 1 would start in "data", with whatever it finds.
func opensAsFormat1() bool { return !present("data/member") }

func TestMigrationLosesNothingWhereverItIsCutOff(t *testing.T) {
	folders := []string{"data/wal", "data/journal", "data/badger"}
	inMember := []string{"data/member/wal", "data/member/journal", "data/member/badger"}
	// A rebuild replaces the files "one" and "two" by "one" and "three".
	midRebuild := func(t *testing.T, log string) {
		plantText(t, "data/rebuild-scratch/x")
		for _, folder := range []string{log, "data/journal", "data/badger"} {
			plantText(t, folder+".rebuilt/one", folder+".rebuilt/three")
		}
	}
	midSettlement := func(t *testing.T, log string) {
		midRebuild(t, log)
		must(t, cmp.Or(os.RemoveAll("data/badger"), os.RemoveAll("data/journal"), os.Rename("data/journal.rebuilt", "data/journal")))
	}
	for name, c := range map[string]struct {
		wal            string
		mounts, linked []string
		rebuilt        bool
		prepare        func(t *testing.T, log string)
	}{
		"plain":                       {},
		"--wal-dir apart":             {wal: "apart", mounts: []string{"apart", "data"}},
		"--wal-dir at the old place":  {wal: "data/wal"},
		"the folders are mounts":      {wal: "data/wal", mounts: folders, linked: folders},
		"member is a mount":           {mounts: []string{"data/member"}},
		"mounts are ready in member":  {mounts: inMember},
		"a rebuild was not committed": {prepare: midRebuild},
		"a rebuild was committed":     {wal: "apart", rebuilt: true, prepare: midRebuild},
		"a rebuild was half in place": {rebuilt: true, prepare: midSettlement},
		"a rebuild stuck at a mount":  {rebuilt: true, prepare: midRebuild, mounts: folders[:1], linked: folders[:1]},
		"the store is a link": {linked: folders[2:], prepare: func(t *testing.T, _ string) {
			must(t, cmp.Or(os.Rename("data/badger", "elsewhere"), os.Symlink("../elsewhere", "data/badger")))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			if log := plantFormat1(t, c.wal, c.rebuilt); c.prepare != nil {
				c.prepare(t, log)
			}
			plantText(t, "data/damaged/1/table")
			for _, mount := range c.mounts {
				must(t, os.MkdirAll(mount, 0o700))
			}
			migrate := func() error {
				_, err := settle("data", c.wal)
				return err
			}
			guarded := func() {
				_, written, _ := readEnvelope[record](dataRole, "data", recordFile)
				if untouched := written == 1; !untouched && (opensAsFormat1() || !present("data/member/snap")) {
					t.Error("the migration has begun, and another program would start in the directory")
				}
			}
			crashable(t, c.mounts...).crashAtEachCall(migrate, guarded, func() {
				d := open(t, "data")
				must(t, cmp.Or(d.PlaceWAL(c.wal), d.Close()))
				_, written, err := readEnvelope[record](dataRole, "data/member", recordFile)
				if id, _ := d.Identity(); err != nil || written != format || !reflect.DeepEqual(id, sample) || d.record.Boot != 5 || d.record.Rebuilt {
					t.Errorf("the record is %+v, of format %d (%v)", d.record, written, err)
				}
				want := map[bool][]string{false: {"one", "two"}, true: {"one", "three"}}[c.rebuilt]
				for _, folder := range []string{d.WAL(), d.Journal(), d.Store()} {
					wantOnly(t, folder, want...)
					for _, name := range want {
						wantText(t, filepath.Join(folder, name), name)
					}
				}
				wantText(t, "data/member/damaged/1/table", "table")
				beside := []string{"member", "fixtures"}
				for _, folder := range c.linked {
					beside = append(beside, filepath.Base(folder), filepath.Base(folder)+linkedSuffix)
				}
				wantOnly(t, "data", beside...)
			})
		})
	}
}

func TestAnInterruptedImportOfFormat1IsMadeAgain(t *testing.T) {
	for name, c := range map[string]struct {
		wal   string
		files []string
	}{
		"filling":           {"", []string{"data/member/snap/db", "data/member/wal/" + etcdFirstLog}},
		"set aside":         {"", []string{"data/etcd-original/member/snap/db", "data/etcd-original/member/wal/" + etcdFirstLog, "data/" + recordFile}},
		"log set aside":     {"apart", []string{"data/member/snap/db", "apart/etcd-original/" + etcdFirstLog}},
		"log within, aside": {"data/wal", []string{"data/etcd-original/member/snap/db", "data/etcd-original/wal/" + etcdFirstLog}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			plantText(t, append(c.files, "data/"+unfinishedFile, "data/badger/table", "data/journal/checkpoint")...)
			crashable(t).crashAtEachCall(func() error { return importEtcd(t, c.wal) }, func() {}, func() {
				if wantImported(t, c.wal); present("data/badger") || present("data/etcd-original/member") {
					t.Error("the first import's files are still there")
				}
			})
		})
	}
}

func TestAnInterruptedRestoreOfFormat1CanOnlyBeMadeAgain(t *testing.T) {
	t.Chdir(t.TempDir())
	plantText(t, "data/"+unfinishedFile, "data/badger/table")
	writeFormat1(t, "data/"+recordFile, newRecord(sample))
	restored := func() bool {
		d, err := Open("data")
		if err != nil && !strings.Contains(err.Error(), "interrupted restore") {
			t.Error(err)
		}
		if err == nil {
			must(t, d.Close())
			wantText(t, "data/member/badger/table", "restored")
		}
		return err == nil
	}
	restore := func() error {
		if restored() {
			return files.SyncDir("data/member")
		}
		s, err := Stage("data", "", false)
		if err != nil {
			return err
		}
		return cmp.Or(makeDir(s.Store()), ensureFile(filepath.Join(s.Store(), "table"), "restored"), s.Commit(sample), s.dir.Close())
	}
	crashable(t).crashAtEachCall(restore, func() { restored() }, func() {
		if wantOnly(t, "data", "member"); !restored() {
			t.Error("the restore is unfinished")
		}
	})
}

func TestFormat1DirectoriesThatAreRefusedStayAsTheyWere(t *testing.T) {
	for _, c := range []struct {
		want, wal string
		prepare   func(*testing.T)
	}{
		{"which is intact", "", func(t *testing.T) { plantText(t, "data/member/snap/db") }},
		{"which etcd empties", "apart", func(t *testing.T) {
			must(t, os.RemoveAll("apart"))
			plantText(t, "data/member/snap/db", "apart/"+etcdFirstLog)
		}},
		{"data twice", "", func(t *testing.T) { plantText(t, "data/member/badger/other") }},
		{"data twice", "", func(t *testing.T) {
			mustBoot(t, "other", "")
			must(t, os.Rename("other/member", "data/member"))
		}},
		{"removed or replaced", "", func(t *testing.T) {
			r, _, err := readEnvelope[record](dataRole, "data", recordFile)
			must(t, cmp.Or(err, writeEnvelope("data/"+recordFile, r)))
		}},
		{"data/wal is missing or empty", "", func(t *testing.T) { must(t, os.RemoveAll("data/wal")) }},
		{"apart/wal is missing or empty", "apart", func(t *testing.T) { must(t, os.RemoveAll("apart/wal")) }},
		{"owner is unknown", "", func(t *testing.T) { must(t, os.Remove("data/"+recordFile)) }},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Chdir(t.TempDir())
			plantFormat1(t, c.wal, false)
			c.prepare(t)
			before := contents(t, ".")
			if _, err := settle("data", c.wal); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Fatalf("got %v", err)
			}
			if after := contents(t, "."); !maps.Equal(before, after) {
				t.Fatalf("changed from %v to %v", before, after)
			}
		})
	}
}

// What is left outside the member folder is neither served nor lost, so the old folder can be put back.
func TestAMemberFolderCanBeSetAsideAndPutBack(t *testing.T) {
	t.Run("with a link", func(t *testing.T) {
		t.Chdir(t.TempDir())
		plantFormat1(t, "", false)
		must(t, cmp.Or(os.Rename("data/badger", "elsewhere"), os.Symlink("../elsewhere", "data/badger")))
		mustBoot(t, "data", "")
		must(t, os.Rename("data/member", "old"))
		if mustBoot(t, "data", ""); present("data/member/badger") {
			t.Error("the new node has the old one's store")
		}
		must(t, cmp.Or(os.RemoveAll("data/member"), os.Rename("old", "data/member")))
		mustBoot(t, "data", "")
		wantOnly(t, "data/member/badger", "one", "two")
	})
	t.Run("with a --wal-dir", func(t *testing.T) {
		t.Chdir(t.TempDir())
		plantText(t, filepath.Join(mustBoot(t, "data", "data/wal"), "old"))
		must(t, os.Mkdir("old", 0o700))
		must(t, os.Rename("data/member", "old/member"))
		start := func() error {
			_, err := boot("data", "data/wal", sample)
			return err
		}
		crashable(t).crashAtEachCall(start, func() {}, func() {
			wantOnly(t, "data/wal/wal", "log")
			aside, _ := filepath.Glob("data/wal/replaced-*")
			if len(aside) != 1 {
				t.Fatalf("the old log is in %q", aside)
			}
			wantOnly(t, mustBoot(t, "old", aside[0]), "log", "old")
		})
	})
}
