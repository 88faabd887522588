package datadir

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"
)

// settle is a start that goes no further than Settle.
func settle(data, wal string) (d *Dir, err error) {
	if d, err = Open(data); err != nil {
		return nil, err
	}
	err = inOrder(func() error { return d.PlaceWAL(wal) }, func() error { return d.Settle(quiet) })
	return d, cmp.Or(err, d.Close())
}

// wantOnly requires a folder to hold just these names.
func wantOnly(t *testing.T, folder string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(folder)
	same := err == nil && len(entries) == len(want)
	for _, name := range want {
		same = same && present(filepath.Join(folder, name))
	}
	if !same {
		t.Errorf("%s holds %v (%v), want %q", folder, entries, err, want)
	}
}

func TestARebuildIsAllOrNothingWhereverItIsCutOff(t *testing.T) {
	for name, c := range map[string]struct {
		wal    string
		mounts []string
	}{
		"plain":     {},
		"--wal-dir": {wal: "apart"},
		"mounts":    {mounts: []string{"data/member/wal", "data/member/journal", "data/member/badger"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			folders := []string{mustBoot(t, "data", c.wal), "data/member/journal", "data/member/badger"}
			for _, folder := range folders {
				must(t, os.RemoveAll(folder))
				plantFile(t, filepath.Join(folder, "old"))
				plantFile(t, filepath.Join(folder, "same"))
			}
			rebuilt := sample
			rebuilt.Lineage = 7
			rebuild := func() (err error) {
				d := open(t, "data")
				defer func() { err = cmp.Or(err, d.Close()) }()
				must(t, d.PlaceWAL(c.wal))
				if err := d.Settle(quiet); err != nil {
					return err
				}
				if id, _ := d.Identity(); id.Lineage == rebuilt.Lineage {
					return nil
				}
				for _, folder := range folders {
					wantOnly(t, folder, "old", "same")
				}
				r, err := d.Rebuild()
				for _, folder := range []string{r.WAL(), r.Journal(), r.Store()} {
					err = cmp.Or(err, makeDir(folder), ensureFile(filepath.Join(folder, "new"), ""), ensureFile(filepath.Join(folder, "same"), "new"))
				}
				return cmp.Or(err, r.Commit(rebuilt))
			}
			crashable(t, c.mounts...).crashAtEachCall(rebuild, func() {}, func() {
				for _, folder := range folders {
					wantOnly(t, folder, "new", "same")
					wantText(t, filepath.Join(folder, "same"), "new")
				}
			})
		})
	}
}

func wantText(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}
