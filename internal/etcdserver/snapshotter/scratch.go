package snapshotter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

const (
	// scratchMargin is what a snapshot's files leave free on a disk that the member itself writes to.
	scratchMargin = engine.MinRoom
	// The margin is checked after each scratchStep bytes that a snapshot writes, and every scratchTick for what others write.
	scratchStep = 1 << 20
	scratchTick = 20 * time.Millisecond
)

// ErrNoRoom says that the disk cannot hold a snapshot's files.
var ErrNoRoom = errors.New("the snapshot does not fit")

// ScratchSpace is where a member builds snapshots. Their files count as free
// space, so that a snapshot never makes the member short. In return they are
// given up as soon as the member needs the room.
type ScratchSpace struct {
	files backup.Scratch
	// These say whether the folder is on one file system with the store, and with the WAL.
	withStore, withWAL bool
	room               func(dir string) (int64, error)
}

// NewScratchSpace creates folder if it is missing. room measures the free space of a folder's file system.
func NewScratchSpace(folder, storeDir, walDir string, room func(dir string) (int64, error)) (*ScratchSpace, error) {
	s := &ScratchSpace{files: backup.Scratch{Dir: folder}, room: room}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the folder for snapshots: %w; choose another --snapshot-scratch-dir", err)
	}
	var err error
	if s.withStore, err = onOneFileSystem(folder, storeDir); err == nil {
		s.withWAL, err = onOneFileSystem(folder, walDir)
	}
	return s, err
}

// Borrowed returns the bytes that snapshots' files take on the store's file system, and on the WAL's.
func (s *ScratchSpace) Borrowed() (fromStore, fromWAL int64) {
	allocated := s.files.Allocated()
	if s.withStore {
		fromStore = allocated
	}
	if s.withWAL {
		fromWAL = allocated
	}
	return fromStore, fromWAL
}

func onOneFileSystem(a, b string) (bool, error) {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	if err := cmp.Or(errA, errB); err != nil {
		return false, err
	}
	return first.Sys().(*syscall.Stat_t).Dev == second.Sys().(*syscall.Stat_t).Dev, nil
}

// checkRoom returns an error unless so many more bytes fit.
func (s *ScratchSpace) checkRoom(bytes int64) error {
	room, err := s.room(s.files.Dir)
	if s.withStore || s.withWAL {
		room -= scratchMargin
	}
	if err == nil && room < bytes {
		return ErrNoRoom
	}
	return err
}

// explain adds the remedy to an error that comes from a lack of room.
func (s *ScratchSpace) explain(err error) error {
	if errors.Is(err, ErrNoRoom) || errors.Is(err, syscall.ENOSPC) {
		return fmt.Errorf("%w in %q, where it takes up to twice dbSizeInUse; make room, name another folder with --snapshot-scratch-dir, or ask another member",
			ErrNoRoom, s.files.Dir)
	}
	return err
}

// guard ends a snapshot's context if the margin is used up. It returns once the context has ended.
func (s *ScratchSpace) guard(ctx context.Context, end context.CancelCauseFunc) {
	for ticks := time.Tick(scratchTick); ctx.Err() == nil; {
		select {
		case <-ticks:
			if err := s.checkRoom(0); err != nil {
				end(err)
			}
		case <-ctx.Done():
		}
	}
}
