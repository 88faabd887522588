package nodedisk

import (
	"context"
	"errors"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/space"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

// Maintenance is what clients and metrics can ask of a member's disk.
type Maintenance struct {
	member  Member
	manager *space.Manager
	quota   int64
	// stopping ends when the member stops.
	stopping context.Context
}

// NewMaintenance is given the member's quota, which counts if it is positive.
func NewMaintenance(stopping context.Context, m Member, manager *space.Manager, quota int64) *Maintenance {
	return &Maintenance{member: m, manager: manager, quota: quota, stopping: stopping}
}

// Defragment has compacted history freed now, and waits for that.
func (m *Maintenance) Defragment(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.stopping, cancel)()
	err := m.member.Hurry(ctx)
	if err == nil {
		err = m.manager.Reclaim(ctx)
	}
	switch {
	case m.stopping.Err() != nil:
		return request.ErrStopped
	case errors.Is(err, engine.ErrNoRoom):
		return journal.ErrNoSpace
	}
	return err
}

// Limit is the logical size at which writes would be refused: the quota, or else what the disk has room for.
func (m *Maintenance) Limit() int64 {
	if m.quota > 0 {
		return m.quota
	}
	// At worst, each byte needs room for the copy that Badger makes of it too.
	return m.member.Path.Views.Latest().Size() + max(m.manager.Headroom(), 0)/2
}
