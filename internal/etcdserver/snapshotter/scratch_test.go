package snapshotter

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
)

func TestASnapshotLeavesTheMarginFree(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Put("key", "value")
		r := newRig(t, m)
		r.room.Store(scratchMargin + m.Views.Latest().Size() - 1)
		_, err := r.contents(t.Context())
		expect.Error(t, err, ErrNoRoom)
		expect.Equal(t, "the error names the remedy", strings.Contains(err.Error(), "--snapshot-scratch-dir"), true)
		r.room.Add(1)
		_, err = r.contents(t.Context())
		expect.Error(t, err, nil)

		// Another disk needs no margin.
		r.config.Scratch.withStore, r.config.Scratch.withWAL = false, false
		r.room.Add(-scratchMargin)
		_, err = r.contents(t.Context())
		expect.Error(t, err, nil)
	})
}

func TestASnapshotGivesWayWhenTheDiskFills(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		r := newRig(t, m)
		fillDisk := func(ctx context.Context) error {
			defer r.room.Store(r.room.Swap(scratchMargin - 1))
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(2 * scratchTick):
				return nil
			}
		}
		buildNothing := func(context.Context, backup.Source, *backup.Scratch) error { return nil }
		expect.Error(t, r.save(t.Context(), func(ctx context.Context, _ backup.Source) error { return fillDisk(ctx) }), ErrNoRoom)
		expect.Error(t, r.Save(t.Context(), buildNothing, fillDisk), ErrNoRoom)
		expect.Error(t, r.save(t.Context(), func(context.Context, backup.Source) error { return syscall.ENOSPC }), ErrNoRoom)
	})
}

func TestOpenScratchFilesCountAsBorrowedFromTheDisksThatTheyShare(t *testing.T) {
	dir := t.TempDir()
	scratch, err := NewScratchSpace(dir, dir, dir, nil)
	expect.Error(t, err, nil)
	scratch.withWAL = false
	f, err := scratch.files.NewFile()
	expect.Error(t, err, nil)
	// The bytes are random, so that no file system can compress them.
	_, err = io.CopyN(f, rand.NewChaCha8([32]byte{}), 64<<10)
	expect.Error(t, errors.Join(err, f.Sync()), nil)
	if fromStore, fromWAL := scratch.Borrowed(); fromStore < 64<<10 || fromWAL != 0 {
		t.Errorf("borrowed %d bytes from the store's disk and %d from the WAL's", fromStore, fromWAL)
	}
	expect.Error(t, f.Close(), nil)
	fromStore, _ := scratch.Borrowed()
	expect.Equal(t, "borrowed once the file is closed", fromStore, 0)
}
