package engine

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"syscall"

	"github.com/dgraph-io/badger/v4"
	"golang.org/x/sys/unix"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
)

const (
	// MinRoom is the free space below which nothing is written. Badger's files
	// are sparse and mapped, so it would meet a full disk as a SIGBUS.
	MinRoom = 3 * memtableBytes
	// minFileSizeLimit is twice a memtable's file, and so leaves room for a segment of the WAL.
	minFileSizeLimit = 4 * memtableBytes
	// spareFiles is left for all that is neither a table nor a full value file.
	spareFiles = 128
	// The upper levels have about fewTables. Whatever the limit on open files, manyTables are a fair share of the mappings that Linux allows.
	fewTables  = 64
	manyTables = 4096
)

// Room is the bytes that can still be written under dir, in files of a table's size.
func Room(dir string) (int64, error) {
	var s unix.Statfs_t
	if err := unix.Statfs(dir, &s); err != nil {
		return 0, fmt.Errorf("asking for the free space in %s: %w", dir, err)
	}
	room := freeBytes(&s)
	// A file system that has no limit on files reports none.
	if s.Files > 0 {
		room = min(room, max(float64(s.Ffree)-spareFiles, 0)*tableBytes)
	}
	return int64(min(room, math.MaxInt64/4)), nil
}

// Footprint describes the engine's files.
type Footprint struct {
	// Tables is the bytes of the tables in use, and Values those of the value files.
	Tables, Values int64
	// Openable is the bytes of the further tables that half the limit on open files allows. The rest is for connections.
	Openable int64
	// Fragmented says that the tables take many descriptors, and that Reclaim would leave under half as many. Keys
	// that are written in order cause that: their tables move down the levels without being merged, and so stay small.
	Fragmented bool
	// Reclaimable changes whenever Collect and Reclaim may have more to free.
	Reclaimable Reclaimable
}

// Reclaimable is how far the freeing of data has been allowed.
type Reclaimable struct {
	Discard Version
	// Erasures counts the calls of Erase that found something.
	Erasures uint64
}

// Footprint is cheap.
func (b *Badger) Footprint() (f Footprint, err error) {
	if !b.inUse.TryRLock() {
		return f, ErrClosed
	}
	defer b.inUse.RUnlock()
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return f, fmt.Errorf("asking for the limit on open files: %w", err)
	}
	f = footprintOf(b.db.Levels(), b.values.Size(), int64(min(limit.Cur, math.MaxInt32)))
	f.Reclaimable = Reclaimable{Version(b.discard.Load()), b.erasures.Load()}
	return f, nil
}

func footprintOf(levels []badger.LevelInfo, valueBytes, maxOpenFiles int64) Footprint {
	f := Footprint{Values: valueBytes}
	var tables int64
	for _, level := range levels {
		f.Tables += level.Size
		tables += int64(level.NumTables)
	}
	descriptors := maxOpenFiles/2 - spareFiles - min(valueBytes/valueFileBytes, valuefile.MaxOpenFiles)
	fullTable := levels[len(levels)-1].TargetFileSize
	f.Openable = (descriptors - tables) * fullTable
	f.Fragmented = tables > min(descriptors/4, manyTables) && tables > 2*(f.Tables/fullTable+fewTables)
	return f
}

// Allocated is the disk that all tables take, the output of unfinished
// compactions included. It visits each file.
func (b *Badger) Allocated() (total int64, err error) {
	files, err := os.ReadDir(b.dir)
	for _, file := range files {
		if filepath.Ext(file.Name()) != tableExtension {
			continue
		}
		// Compactions delete files meanwhile.
		if info, err := os.Stat(filepath.Join(b.dir, file.Name())); err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
	}
	return total, err
}

func checkFileSizeLimit() error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_FSIZE, &limit); err != nil {
		return fmt.Errorf("asking for the limit on file size: %w", err)
	}
	if limit.Cur < minFileSizeLimit {
		return fmt.Errorf("the limit on file size is %d bytes, and must be at least %d MiB; lift it (ulimit -f)", limit.Cur, minFileSizeLimit>>20)
	}
	return nil
}

func checkRoom(dir string) error {
	room, err := Room(dir)
	if err == nil && room < MinRoom {
		err = fmt.Errorf("there is room for %d MiB, and at least %d MiB must be free: %w", room>>20, MinRoom>>20, ErrNoRoom)
	}
	return err
}
