package journal

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

func TestAPowerCutLeavesTheOldCheckpointOrTheNew(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	// Each version's position is used as its generation. Zero stands for no checkpoint.
	versions := []contents{{}}
	for range 6 {
		versions = append(versions, applyAll(foundedContents(), randomRecords(r, 5+r.IntN(30), 100)))
	}
	for range 100 {
		dir, durable := simdisk.New(), mvcc.Generation(0)
		for next := mvcc.Generation(1); int(next) < len(versions); next++ {
			dir.FailAfter(r.IntN(7))
			if writeCheckpoint(dir, next, versions[next].encode()) == nil {
				durable = next
			}
			dir.Crash(r)
			content, found, err := readCheckpoint(dir)
			check(t, err)
			if found != durable && found != next {
				t.Fatalf("found checkpoint %d, want %d or %d", found, durable, next)
			}
			durable = found
			if found != 0 {
				sameContents(t, content, versions[found])
			}
		}
	}
}

// unsyncedDir ends a write as a killed process would, between its rename and the sync.
type unsyncedDir struct{ disk.Dir }

func (unsyncedDir) Sync() error { return nil }

func TestACheckpointThatWasReadSurvivesAPowerCut(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 20 {
		dir := simdisk.New()
		check(t, writeCheckpoint(unsyncedDir{dir}, 2, foundedContents().encode()))
		for range 2 {
			if _, found, err := readCheckpoint(dir); err != nil || found != 2 {
				t.Fatalf("found checkpoint %d, %v", found, err)
			}
			dir.Crash(r)
		}
	}
}

func TestADamagedCheckpointIsRefusedByName(t *testing.T) {
	dir := simdisk.New()
	content := applyAll(foundedContents(), randomRecords(rand.New(rand.NewPCG(1, 0)), 10, 3))
	check(t, writeCheckpoint(dir, 2, content.encode()))
	whole, err := disk.ReadFile(dir, checkpointName)
	check(t, err)
	for i := range whole {
		flipped := slices.Clone(whole)
		flipped[i] ^= 1 << (i % 8)
		for name, data := range map[string][]byte{"flipped": flipped, "cut": whole[:i], "zeroed": make([]byte, i)} {
			file, err := dir.Create(checkpointName)
			check(t, err)
			_, err = file.WriteAt(data, 0)
			check(t, err)
			check(t, file.Close())
			if _, _, err := readCheckpoint(dir); err == nil || !strings.Contains(err.Error(), dir.Path(checkpointName)) {
				t.Fatalf("%s at byte %d: got %v", name, i, err)
			}
		}
	}
}
