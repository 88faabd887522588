package datadir

import (
	"cmp"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

var quiet = slog.New(slog.DiscardHandler)

// boot uses the directories as a node's start does, and returns where the log is.
func boot(data, wal string, id Identity) (log string, err error) {
	d, err := Open(data)
	if err != nil {
		return "", err
	}
	defer func() { err = cmp.Or(err, d.Close()) }()
	if err := d.PlaceWAL(wal); err != nil {
		return "", err
	}
	if _, found := d.Identity(); !found {
		if err := d.Create(id); err != nil {
			return "", err
		}
	}
	if err := d.Settle(quiet); err != nil {
		return "", err
	}
	if err := cmp.Or(makeDir(d.WAL()), ensureFile(filepath.Join(d.WAL(), "log"), "")); err != nil {
		return "", err
	}
	_, err = d.NextBoot(time.Now())
	return d.WAL(), err
}

func mustBoot(t *testing.T, data, wal string) string {
	t.Helper()
	log, err := boot(data, wal, sample)
	must(t, err)
	return log
}

func TestWhereTheLogGoes(t *testing.T) {
	for wal, want := range map[string]string{
		"":                "data/member/wal",
		"data":            "data/member/wal",
		"./data/wal/":     "data/wal/wal",
		"data/member/wal": "data/member/wal",
		"data/logs":       "data/logs/wal",
		"deep/er/":        "deep/er/wal",
	} {
		t.Chdir(t.TempDir())
		want, err := filepath.Abs(want)
		must(t, err)
		for range 2 {
			got, err := filepath.Abs(mustBoot(t, "data", wal))
			if must(t, err); got != want {
				t.Errorf("with --wal-dir %q the log is in %s, want %s", wal, got, want)
			}
		}
	}
}

func TestPairsThatBelongTogether(t *testing.T) {
	for name, prepare := range map[string]func(*testing.T){
		"both moved": func(t *testing.T) {
			mustBoot(t, "old-data", "old-wal")
			must(t, cmp.Or(os.Rename("old-data", "data"), os.Rename("old-wal", "wal")))
		},
		"restored and never run": func(t *testing.T) { create(t, "data") },
		"a new file system":      func(t *testing.T) { must(t, os.MkdirAll("wal/lost+found", 0o700)) },
		"cut off before the boot was recorded": func(t *testing.T) {
			mustBoot(t, "data", "wal")
			d := open(t, "data")
			must(t, cmp.Or(d.PlaceWAL("wal"), d.assignWAL(d.record.Boot, d.record.Boot+1), d.Close()))
		},
		"cut off after the boot was recorded": func(t *testing.T) {
			mustBoot(t, "data", "wal")
			d := open(t, "data")
			must(t, cmp.Or(d.PlaceWAL("wal"), d.assignWAL(d.record.Boot-1, d.record.Boot), d.Close()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			prepare(t)
			mustBoot(t, "data", "wal")
			mustBoot(t, "data", "wal")
		})
	}
}

func TestPairsThatDoNot(t *testing.T) {
	stale := func(which string) func(*testing.T) {
		return func(t *testing.T) {
			must(t, os.CopyFS("copy", os.DirFS(which)))
			mustBoot(t, "data", "wal")
		}
	}
	for _, c := range []struct {
		data, wal, want string
		prepare         func(*testing.T)
	}{
		{"data", "", "keeps its WAL elsewhere", nil},
		{"data", "missing", "does not hold the WAL", nil},
		{"missing", "wal", "has never run", nil},
		{"missing", "missing/badger/x", "has another use", nil},
		{"missing", "data/member/hmetcd.json", "not a directory", nil},
		{"plain", "missing", "within itself", func(t *testing.T) { mustBoot(t, "plain", "") }},
		{"missing", "plain/member", "owner is unknown", func(t *testing.T) { mustBoot(t, "plain", "") }},
		{"data", "twin-wal", "different runs", func(t *testing.T) { mustBoot(t, "twin", "twin-wal") }},
		{"data", "copy", "different runs", stale("wal")},
		{"copy", "wal", "different runs", stale("data")},
		{"data", "other-wal", `holds the WAL of "other"`, func(t *testing.T) {
			_, err := boot("other", "other-wal", Identity{Cluster: sample.Cluster, Node: 2, Name: "other"})
			must(t, err)
		}},
		{"data", "wal", "damaged", func(t *testing.T) { must(t, os.WriteFile("wal/"+ownerFile, []byte("{}"), 0o600)) }},
		{"missing", "wal", "in use", func(t *testing.T) { must(t, open(t, "data").PlaceWAL("wal")) }},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Chdir(t.TempDir())
			if mustBoot(t, "data", "wal"); c.prepare != nil {
				c.prepare(t)
			}
			before := contents(t, ".")
			if _, err := boot(c.data, c.wal, sample); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "--wal-dir") {
				t.Fatalf("got %v", err)
			}
			if after := contents(t, "."); !maps.Equal(before, after) {
				t.Fatalf("changed from %v to %v", before, after)
			}
		})
	}
}
