package engine

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// MinRoom is the free space below which nothing is written. Badger's files
	// are sparse and mapped, so it would meet a full disk as a SIGBUS.
	MinRoom  = 3 * memtableBytes
	roomPoll = 100 * time.Millisecond
	// spareFiles is left for all that is not a table.
	spareFiles = 128
)

// Room is the bytes that can still be written under dir, in files of a table's size.
func Room(dir string) (int64, error) {
	var s unix.Statfs_t
	if err := unix.Statfs(dir, &s); err != nil {
		return 0, fmt.Errorf("asking for the free space in %s: %w", dir, err)
	}
	room := float64(s.Bavail) * float64(s.Bsize)
	// A file system that has no limit on files reports none.
	if s.Files > 0 {
		room = min(room, max(float64(s.Ffree)-spareFiles, 0)*tableBytes)
	}
	return int64(min(room, math.MaxInt64/4)), nil
}

// Footprint describes the engine's files.
type Footprint struct {
	// Tables is the bytes of the tables in use.
	Tables int64
	// Openable is the bytes of the further tables that the limit on open files allows.
	Openable int64
	// Reclaimable changes whenever Reclaim may have more to free.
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
	f.Openable = (int64(min(limit.Cur, math.MaxInt32)) - spareFiles) * tableBytes
	for _, level := range b.db.Levels() {
		f.Tables += level.Size
		f.Openable -= int64(level.NumTables) * tableBytes
	}
	f.Reclaimable = Reclaimable{Version(b.discard.Load()), b.erasures.Load()}
	return f, nil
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

// WaitForRoom has writes and flushes wait while the disk has less than MinRoom,
// until ctx ends. Otherwise they fail with ErrNoRoom.
func (b *Badger) WaitForRoom(ctx context.Context) { b.patience.Store(&ctx) }

func (b *Badger) awaitRoom() error {
	for {
		err := checkRoom(b.dir)
		patience := b.patience.Load()
		if err == nil || patience == nil {
			return err
		}
		select {
		case <-(*patience).Done():
			return err
		case <-b.closing.Done():
			return ErrClosed
		case <-time.After(roomPoll):
		}
	}
}

func checkRoom(dir string) error {
	room, err := Room(dir)
	if err == nil && room < MinRoom {
		err = fmt.Errorf("there is room for %d MiB, and at least %d MiB must be free: %w", room>>20, MinRoom>>20, ErrNoRoom)
	}
	return err
}
