package nodedisk

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/etcdserver/space"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
)

// fakeDisk is an empty node with a fixed amount of room.
type fakeDisk struct {
	space.Node
	room int64
}

func (d fakeDisk) MeasureUsage(bool) (usage space.DiskUsage, err error) {
	usage.Room, usage.LogRoom, usage.Openable = d.room, d.room, d.room
	return usage, nil
}

func (fakeDisk) Report(multiregion.Disk)  {}
func (fakeDisk) ShrinkLog()               {}
func (fakeDisk) CheckpointJournal(func()) {}

// newManager returns a manager that does not run, so its Reclaim waits for as long as its context lasts.
func newManager(t *testing.T, room int64) *space.Manager {
	manager, err := space.NewManager(fakeDisk{room: room}, slog.New(slog.DiscardHandler))
	expect.Error(t, err, nil)
	return manager
}

func TestTheLimitIsTheQuotaOrWhatTheDiskHasRoomFor(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Put("key", "value")
		roomy, full := newManager(t, 1<<40), newManager(t, 0)
		limit := func(manager *space.Manager, quota int64) int64 {
			return NewMaintenance(t.Context(), Member{Path: m.Path}, manager, quota).Limit()
		}
		expect.Equal(t, "with a quota", limit(roomy, 100), 100)
		expect.Equal(t, "on a full disk", limit(full, 0), 8)
		if got := limit(roomy, -1); got < 1<<38 || got > 1<<39 {
			t.Errorf("with 1 TiB free: got %d, want a little under half of that", got)
		}
	})
}

func TestDefragmentEndsWithItsClientOrWithTheMember(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		// Without a leader it goes straight to the rewrite.
		m.Leadership.Set(0, requesttest.Term)
		stopping, stop := context.WithCancel(t.Context())
		maintenance := NewMaintenance(stopping, Member{Path: m.Path}, newManager(t, 1<<40), 0)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		expect.Error(t, maintenance.Defragment(ctx), context.DeadlineExceeded)
		time.AfterFunc(time.Second, stop)
		expect.Error(t, maintenance.Defragment(t.Context()), request.ErrStopped)
	})
}
