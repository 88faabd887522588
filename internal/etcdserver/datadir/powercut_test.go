package datadir

import (
	"math/rand/v2"
	"testing"
)

// Starts are killed at any call, and some are followed by a power cut.
// The two directories must always fit together, and keep a boot that was used.
func TestFailedStartsAndPowerCuts(t *testing.T) {
	t.Chdir(t.TempDir())
	disk := crashable(t)
	for seed := range uint64(30) {
		r := rand.New(rand.NewPCG(seed, 0))
		disk.reset()
		var used uint64
		for range 15 {
			killed := disk.run(r.IntN(30), func() error {
				_, err := boot("data", "wal", sample)
				return err
			})
			if !killed {
				used = lastBoot(t)
			}
			if r.IntN(2) == 0 {
				disk.cutPower(r)
			}
			if last := lastBoot(t); last < used {
				t.Fatalf("seed %d: boot %d was used, and the record has %d", seed, used, last)
			}
		}
	}
}

func lastBoot(t *testing.T) uint64 {
	d := open(t, "data")
	must(t, d.Close())
	if d.record == nil {
		return 0
	}
	return d.record.Boot
}
