package datadir

import (
	"cmp"
	"path/filepath"
	"testing"
)

func TestADiscardedDirectoryIsNewWhereverThatIsCutOff(t *testing.T) {
	for name, wal := range map[string]string{"plain": "", "--wal-dir": "apart"} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			folders := []string{mustBoot(t, "data", wal), "data/member/journal", "data/member/badger"}
			for _, folder := range folders {
				plantFile(t, filepath.Join(folder, "old"))
			}
			// Each process must be able to start, whatever the one before left.
			discard := func() (err error) {
				d := open(t, "data")
				defer func() { err = cmp.Or(err, d.Close()) }()
				must(t, d.PlaceWAL(wal))
				if _, found := d.Identity(); !found {
					return nil
				}
				return inOrder(func() error { return d.Settle(quiet) }, d.Discard)
			}
			crashable(t).crashAtEachCall(discard, func() {}, func() {
				for _, folder := range folders {
					wantOnly(t, folder)
				}
			})

			other := sample
			other.Cluster++
			_, err := boot("data", wal, other)
			must(t, err)
			d := open(t, "data")
			if id, _ := d.Identity(); id.Cluster != other.Cluster {
				t.Errorf("the directory is still of cluster %x", id.Cluster)
			}
			must(t, d.Close())
		})
	}
}
