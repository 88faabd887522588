package etcdserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

const (
	// scratchMargin is what a snapshot's files leave free on a disk that the member itself writes to.
	scratchMargin = engine.MinRoom
	// That is checked after every scratchStep that is written, and every scratchTick for what others write.
	scratchStep = 1 << 20
	scratchTick = 20 * time.Millisecond
)

var errNoScratch = errors.New("the snapshot does not fit")

// scratchSpace is where a member builds snapshots. Their files count as free
// space, so that a backup never makes the member short. In return they go as
// soon as the member needs the room.
type scratchSpace struct {
	backup.Scratch
	withStore, withWAL bool // on one file system
	room               func(dir string) (int64, error)
}

func newScratchSpace(c Config, dir *datadir.Dir) (*scratchSpace, error) {
	s := &scratchSpace{Scratch: backup.Scratch{Dir: cmp.Or(c.SnapshotScratchDir, c.DataDir)}, room: engine.Room}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the folder for snapshots: %w; choose another --snapshot-scratch-dir", err)
	}
	var err error
	if s.withStore, err = onOneFileSystem(s.Dir, dir.Store()); err == nil {
		s.withWAL, err = onOneFileSystem(s.Dir, dir.WAL())
	}
	return s, err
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
func (s *scratchSpace) checkRoom(bytes int64) error {
	room, err := s.room(s.Dir)
	if s.withStore || s.withWAL {
		room -= scratchMargin
	}
	if err == nil && room < bytes {
		return errNoScratch
	}
	return err
}

// explain adds the remedy to an error that comes from a lack of room.
func (s *scratchSpace) explain(err error) error {
	if errors.Is(err, errNoScratch) || errors.Is(err, syscall.ENOSPC) {
		return fmt.Errorf("%w in %q, where it takes up to twice dbSizeInUse; make room, name another folder with --snapshot-scratch-dir, or ask another member",
			errNoScratch, s.Dir)
	}
	return err
}

// guard ends a snapshot's context if the margin is used up, and returns once it has ended.
func (s *scratchSpace) guard(ctx context.Context, end context.CancelCauseFunc) {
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
