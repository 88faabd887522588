package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hmetcd/hmetcd/raftimpl/disk"
	"github.com/hmetcd/hmetcd/raftimpl/disk/disktest"
)

// show puts a file where Open reads it.
func show(t *testing.T, from disk.Dir, dir, name string) {
	data, err := disk.ReadFile(from, name)
	if errors.Is(err, fs.ErrNotExist) {
		must(t, os.RemoveAll(filepath.Join(dir, name)))
		return
	}
	must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, name), data, 0o600)))
}

// Starts end at a failed write or sync, and some are followed by a power cut.
// The two directories must always fit together, and keep a boot that was used.
func TestFailedStartsAndPowerCuts(t *testing.T) {
	t.Cleanup(func() { openFolder = disk.OpenDir })
	data, wal := t.TempDir(), t.TempDir()
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		disks, stepsLeft := map[string]*disk.Memory{data: disk.NewMemory(), wal: disk.NewMemory()}, 0
		openFolder = func(path string) (disk.Dir, error) {
			return disktest.Faulty{Dir: disks[path], Fails: func(disktest.Op) bool {
				stepsLeft--
				return stepsLeft == -1
			}}, nil
		}
		must(t, os.RemoveAll(filepath.Join(wal, walFolder)))
		var used uint64
		for range 30 {
			show(t, disks[data], data, recordFile)
			show(t, disks[wal], wal, ownerFile)
			d, err := Open(data)
			must(t, err)
			if used > 0 && (d.record == nil || d.record.Boot < used) {
				t.Fatalf("seed %d: boot %d was used, and the record is %+v", seed, used, d.record)
			}
			must(t, d.Close())

			stepsLeft = r.IntN(20)
			_, err = boot(data, wal, sample)
			if failed := stepsLeft < 0; failed != errors.Is(err, syscall.EIO) || (err != nil) != strings.Contains(fmt.Sprint(err), "cannot write to the") {
				t.Fatalf("seed %d: got %v, and a step failed: %v", seed, err, failed)
			}
			if err == nil {
				show(t, disks[data], data, recordFile)
				saved, err := readEnvelope[record](dataRole, data, recordFile)
				must(t, err)
				used = saved.Boot
			}
			if r.IntN(2) == 0 {
				disks[data].Crash(r)
				disks[wal].Crash(r)
			}
		}
	}
}
