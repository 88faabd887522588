package datadir

import (
	"os"
	"path/filepath"
	"testing"
)

func TestEmptyingAgainKeepsWhatWasKeptBefore(t *testing.T) {
	t.Chdir(t.TempDir())
	mustBoot(t, "data", "")
	d := open(t, "data")
	for _, name := range []string{"first", "second"} {
		plantFile(t, filepath.Join(d.Store(), name))
		must(t, d.Empty(sample, true))
	}
	for _, kept := range []string{"1/badger/first", "2/badger/second"} {
		_, err := os.Stat(filepath.Join(d.Damaged(), kept))
		must(t, err)
	}
	if files, err := os.ReadDir(d.Store()); err != nil || len(files) > 0 {
		t.Errorf("the store holds %v (%v)", files, err)
	}
	must(t, d.Close())
}
