package datadir

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

var sample = Identity{
	Cluster: 0xcdf818194e3a8c32,
	Node:    0x8e9e05c52164694d,
	Name:    "a <b> é",
	Store:   true,
	Peers: []Peer{
		{ID: 0x8e9e05c52164694d, Name: "a <b> é", URLs: []string{"http://a:2380", "http://a:7001"}},
		{ID: 2, Name: "b", URLs: []string{"http://b:2380"}},
	},
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *Dir {
	t.Helper()
	d, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

func create(t *testing.T, path string) {
	t.Helper()
	d := open(t, path)
	must(t, d.Create(sample))
	must(t, d.Close())
}

// contents describes everything under root, down to when it last changed.
func contents(t *testing.T, root string) map[string]string {
	t.Helper()
	found := map[string]string{}
	must(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		must(t, err)
		found[path] = info.ModTime().String() + fs.FormatFileInfo(info)
		return nil
	}))
	return found
}

func TestIdentitySurvivesReopening(t *testing.T) {
	path := filepath.Join(t.TempDir(), "deep", "er", "default.etcd") + "/"
	d := open(t, path)
	if _, ok := d.Identity(); ok {
		t.Fatal("a missing directory has an identity")
	}
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("Open made the directory: %v", err)
	}
	must(t, d.Create(sample))
	if _, err := Open(path); err == nil {
		t.Fatal("Create took no lock")
	}
	must(t, d.Close())

	info, err := os.Stat(path)
	must(t, err)
	if info.Mode().Perm() != 0o700 {
		t.Errorf("mode %v", info.Mode())
	}
	if got, ok := open(t, path).Identity(); !ok || !reflect.DeepEqual(got, sample) {
		t.Fatalf("got %+v, %v", got, ok)
	}
}

func TestLeftoversDoNotStopACreate(t *testing.T) {
	path := t.TempDir()
	must(t, os.Mkdir(filepath.Join(path, "lost+found"), 0o700))
	for _, folder := range []string{"wal", "member/snap", "member/wal/lost+found", "member/badger"} {
		must(t, os.MkdirAll(filepath.Join(path, folder), 0o700))
	}
	must(t, os.WriteFile(filepath.Join(path, memberFolder, recordFile+".tmp"), []byte(strings.Repeat("torn", 1000)), 0o600))
	create(t, path)
	if _, ok := open(t, path).Identity(); !ok {
		t.Fatal("no identity")
	}
}

func TestRefusalsSayWhyAndTouchNothing(t *testing.T) {
	file := func(name, text string) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			must(t, os.MkdirAll(filepath.Dir(filepath.Join(path, name)), 0o700))
			must(t, os.WriteFile(filepath.Join(path, name), []byte(text), 0o600))
		}
	}
	for _, c := range []struct {
		want    string
		prepare func(*testing.T, string)
	}{
		{"in use", func(t *testing.T, path string) { must(t, open(t, path).Create(sample)) }},
		{"newer", file("member/"+recordFile, `{"format": 3, "checksum": "of another kind"}`)},
		{"written by etcd", file("member/snap/db", "")},
		{"not a directory", file("", "text")},
		{"cannot read", file(recordFile+"/inside", "")},
		{"damaged", file(recordFile, "")},
		{"damaged", file("member/"+recordFile, "")},
		{"not a directory", file("member", "text")},
		{"holds wal/ but no", file("member/wal/1", "")},
		{"holds journal/ but no", file("member/journal/1", "")},
		{"holds badger/ but no", file("member/badger/1", "")},
		{"copied over those of hmetcd", func(t *testing.T, path string) {
			create(t, path)
			must(t, os.Remove(filepath.Join(path, "member/snap")))
			file("member/snap/db", "")(t, path)
		}},
		{"damaged", file(recordFile, "{}")},
		{"damaged", file(recordFile, `{"format": 1}`)},
		{"holds wal/ but no", file("wal/1", "")},
		{"holds journal/ but no", file("journal/1", "")},
		{"holds badger/ but no", file("badger/1", "")},
	} {
		t.Run(c.want, func(t *testing.T) {
			root := t.TempDir()
			path := filepath.Join(root, "data")
			c.prepare(t, path)
			before := contents(t, root)
			// The second attempt would find a lock that the first had left behind.
			for range 2 {
				_, err := Open(path)
				if err == nil {
					t.Fatal("opened")
				}
				text := strings.ReplaceAll(err.Error(), root, "")
				if !strings.Contains(text, c.want) || !strings.Contains(text, "--data-dir") || strings.Contains(text, "\n") {
					t.Fatalf("got %q", text)
				}
			}
			if after := contents(t, root); !maps.Equal(before, after) {
				t.Fatalf("changed from %v to %v", before, after)
			}
		})
	}
}

func TestOnlyOneOfTwoRacersCreates(t *testing.T) {
	path := filepath.Join(t.TempDir(), "data")
	first, second, third := open(t, path), open(t, path), open(t, path)
	must(t, first.Create(sample))
	if err := second.Create(Identity{Node: 9}); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Fatalf("while the first runs: %v", err)
	}
	must(t, first.Close())
	if err := third.Create(Identity{Node: 9}); err == nil || !strings.Contains(err.Error(), "already belongs") {
		t.Fatalf("after the first stopped: %v", err)
	}
}

func TestNoFlippedBitChangesTheIdentity(t *testing.T) {
	path := t.TempDir()
	create(t, path)
	data, err := os.ReadFile(filepath.Join(path, memberFolder, recordFile))
	must(t, err)
	for bit := range 8 * len(data) {
		data[bit/8] ^= 1 << (bit % 8)
		if r, err := decodeEnvelope[record](data); err == nil && !reflect.DeepEqual(r.identity(), sample) {
			t.Fatalf("bit %d gives %+v", bit, r.identity())
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
}

func TestBootsRiseWhateverTheClockDoes(t *testing.T) {
	path := t.TempDir()
	create(t, path)
	for _, c := range []struct{ now, want int64 }{{-5, 1}, {1000, 1000}, {1000, 1001}, {3, 1002}, {1 << 62, 1 << 62}, {0, 1<<62 + 1}} {
		d := open(t, path)
		got, err := d.NextBoot(time.Unix(0, c.now))
		must(t, err)
		if got != uint64(c.want) {
			t.Fatalf("at %d: got %d, want %d", c.now, got, c.want)
		}
		must(t, d.Close())
	}
}
