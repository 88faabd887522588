package datadir

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"
)

func TestARebuildIsAllOrNothingWhereverItIsCutOff(t *testing.T) {
	for _, wal := range []string{"", "apart"} {
		for _, decided := range []bool{false, true} {
			for steps, more := 0, true; more; steps++ {
				t.Chdir(t.TempDir())
				mustBoot(t, "data", wal)
				d := open(t, "data")
				must(t, d.PlaceWAL(wal))
				r, err := d.Rebuild()
				must(t, err)
				folders := []string{d.WAL(), d.Journal(), d.Store()}
				for i, rebuilt := range []string{r.WAL(), r.Journal(), r.Store()} {
					plantFile(t, filepath.Join(folders[i], "old"))
					plantFile(t, filepath.Join(rebuilt, "new"))
				}
				want, id := "old", sample
				if decided {
					want, id.Lineage = "new", 7
					must(t, r.decide(id))
				}
				all := d.settlement()
				for _, step := range all[:steps] {
					must(t, step())
				}
				more = steps < len(all)
				must(t, d.Close())

				d = open(t, "data")
				must(t, cmp.Or(d.PlaceWAL(wal), d.Settle()))
				for _, folder := range folders {
					if files, err := os.ReadDir(folder); len(files) != 1 || files[0].Name() != want {
						t.Fatalf("decided %t, after %d steps: %s holds %v (%v)", decided, steps, folder, files, err)
					}
				}
				if got, _ := d.Identity(); got.Lineage != id.Lineage || len(d.settlement()) > 0 {
					t.Fatalf("decided %t, after %d steps: lineage %d, with %d steps left", decided, steps, got.Lineage, len(d.settlement()))
				}
				must(t, d.Close())
			}
		}
	}
}
