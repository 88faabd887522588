package etcdserver

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
)

// Backups takes cuts of the cluster.
type Backups struct {
	access  access
	scratch *scratchSpace
	// turn admits one cut at a time, which bounds their memory.
	turn chan struct{}
}

func newBackups(a access, scratch *scratchSpace) Backups {
	return Backups{a, scratch, make(chan struct{}, 1)}
}

// Save gives build a cut of the latest view, which needs no quorum and lasts
// until build returns. If that succeeds it calls send. Both must give up their
// scratch files once their context ends, as it does if the disk gets too full.
func (b *Backups) Save(ctx context.Context, build func(context.Context, backup.Source, *backup.Scratch) error, send func(context.Context) error) error {
	var guarding sync.WaitGroup
	defer guarding.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	guarding.Go(func() { b.scratch.guard(ctx, end) })

	err := b.withCut(ctx, func(c *cut) error { return build(ctx, c, &b.scratch.Scratch) })
	if err == nil {
		err = send(ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return b.scratch.explain(err)
}

func (b *Backups) withCut(ctx context.Context, use func(*cut) error) error {
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := b.catchUp(ctx); err != nil {
		return err
	}
	// Being under way keeps the safe point from being hurried past the view before the hold has arrived.
	defer b.access.underWay.begin().end()
	view := b.access.journal.View()
	// The file has every key and value, and more.
	if err := b.scratch.checkRoom(view.Size()); err != nil {
		return err
	}
	defer b.access.holdSafePoint(max(view.Compacted-1, 0))()
	return use(&cut{access: b.access, scratch: b.scratch, contents: contentsOf(view)})
}

// catchUp has the cut include every write that was acknowledged before it was asked
// for. Without a quorum what this member has must do, since it may be all that is left.
func (b *Backups) catchUp(ctx context.Context) error {
	a, shortage := b.access, b.access.regions.Shortage()
	if shortage.Serving().Err() != nil {
		if err := b.scratch.checkRoom(shortage.Outlook().Bytes); err != nil {
			return err
		}
		// Only the journal has to catch up. The keys that this member lacks are read from other nodes.
		var release func()
		a.env.Loop.Post(func() { release = shortage.CatchUp() })
		defer a.env.Loop.Post(func() { release() })
		// The caller was let in by the users and roles of the moment of the pause.
		if _, err := a.viewFor(ctx, auth.Rights.Root); err != nil {
			return fmt.Errorf("bringing this paused member up to date for a snapshot: %w", err)
		}
		return nil
	}
	err := ErrTimeout
	if a.leadership.Load().Leader != 0 {
		_, err = a.view(ctx, false)
	}
	if errors.Is(err, ErrTimeout) {
		a.env.Logger.Warn("this member is out of touch with a quorum, so its snapshot may lack the latest writes", "revision", a.journal.View().Revision)
		return nil
	}
	return err
}

func contentsOf(v *journal.View) backup.Contents {
	c := backup.Contents{Revision: v.Revision, Compacted: v.Compacted, Applied: v.Applied, Members: v.Members, Auth: v.Auth.Tables()}
	for _, a := range v.Alarms {
		// A restored cluster has other disks, and nothing there would clear the alarm.
		if !v.IsShortage(a) {
			c.Alarms = append(c.Alarms, a)
		}
	}
	for l := range v.Leases.All() {
		c.Leases = append(c.Leases, backup.Lease{ID: l.ID, TTL: l.TTL})
	}
	return c
}
