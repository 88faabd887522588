package main

import (
	"os"
	"path/filepath"
	"testing"
)

// TestEveryBugFitsTheSource notices a stale bug without the builds that planting it takes.
func TestEveryBugFitsTheSource(t *testing.T) {
	const root = "../.."
	for _, b := range bugs {
		if _, err := b.apply(root); err != nil {
			t.Errorf("%s: %v", b.name, err)
		}
		if (b.pkg == "") == (b.robustnessCheck == "") {
			t.Errorf("%s: want either a package or a robustness check to catch it", b.name)
		}
		if _, err := os.Stat(filepath.Join(root, b.pkg)); err != nil {
			t.Errorf("%s: finding the package of its tests: %v", b.name, err)
		}
	}
}

func TestAnEditMustFitExactlyOnce(t *testing.T) {
	root := t.TempDir()
	if err := os.WriteFile(filepath.Join(root, "file.go"), []byte("once twice twice"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := (bug{file: "file.go", old: "once", new: "planted"}).apply(root); got != "planted twice twice" || err != nil {
		t.Errorf("the edit gave %q, %v", got, err)
	}
	for _, stale := range []bug{{file: "file.go", old: "never"}, {file: "file.go", old: "twice"}, {file: "moved.go", old: "once"}} {
		if _, err := stale.apply(root); err == nil {
			t.Errorf("%q in %s was accepted", stale.old, stale.file)
		}
	}
}
