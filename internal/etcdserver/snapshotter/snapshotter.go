// Package snapshotter gives Maintenance.Snapshot the contents of the running
// cluster at one revision, and room on disk to build the file in. It knows nothing
// of the file's format.
package snapshotter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/retention"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Pause is this member's pause for lack of space.
type Pause interface {
	// Serving returns a context that has ended if the member is paused.
	Serving() context.Context
	// Outlook is what the placement driver last told the member of the cluster.
	Outlook() multiregion.Outlook
	// CatchUp runs on the loop. It has a paused member take the journal again until release is called.
	CatchUp() (release func())
}

// Config is what a Snapshotter needs besides the path of requests.
type Config struct {
	Scratch *ScratchSpace
	Holds   *retention.Holds
	Pause   Pause
	// LocalKeysOf opens a view's keys on this node's own replicas.
	LocalKeysOf func(*journal.View) mvcc.Reader
	Logger      *slog.Logger
}

// Snapshotter takes snapshots of the cluster.
type Snapshotter struct {
	config Config
	path   request.Path
	// turn admits one snapshot at a time, which bounds their memory.
	turn chan struct{}
}

// New returns a Snapshotter that any goroutine may use.
func New(p request.Path, c Config) *Snapshotter {
	return &Snapshotter{config: c, path: p, turn: make(chan struct{}, 1)}
}

// Save calls build with the cluster's contents as of the latest view, which stay
// readable until build returns, and then calls send. It needs no quorum. Both
// functions must give up their scratch files once their context ends, as it does
// if the disk gets too full.
func (s *Snapshotter) Save(ctx context.Context, build func(context.Context, backup.Source, *backup.Scratch) error, send func(context.Context) error) error {
	scratch := s.config.Scratch
	var guarding sync.WaitGroup
	defer guarding.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	guarding.Go(func() { scratch.guard(ctx, end) })

	err := s.withSource(ctx, func(from *source) error { return build(ctx, from, &scratch.files) })
	if err == nil {
		err = send(ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return scratch.explain(err)
}

func (s *Snapshotter) withSource(ctx context.Context, use func(*source) error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := s.catchUp(ctx); err != nil {
		return err
	}
	// The hold takes a moment to reach the leader. Counting as a request keeps
	// the safe point from being moved early, past the view, before it arrives.
	defer s.path.InFlight.Begin().End()
	view := s.path.Views.Latest()
	// The file is at least as large as the keys and values in it.
	if err := s.config.Scratch.checkRoom(view.Size()); err != nil {
		return err
	}
	// The compaction point is the oldest revision that the snapshot reads. The hold is one
	// below it, which is as far as that compaction normally lets the safe point go.
	release := s.config.Holds.Hold(max(view.Compacted-1, 0))
	defer release()
	return use(&source{views: s.path.Views, reader: s.path.Reader, localKeysOf: s.config.LocalKeysOf, scratch: s.config.Scratch, contents: contentsOf(view)})
}

// catchUp has the snapshot include every write that was acknowledged before it was
// asked for. Without a quorum, what this member has must do, since it may be all that is left.
func (s *Snapshotter) catchUp(ctx context.Context) error {
	if s.config.Pause.Serving().Err() != nil {
		return s.catchUpWhilePaused(ctx)
	}
	err := request.ErrTimeout
	if s.path.Leadership.Leader() != 0 {
		_, err = s.path.Views.Linearizable(ctx)
	}
	if errors.Is(err, request.ErrTimeout) {
		s.config.Logger.Warn("this member is out of touch with a quorum, so its snapshot may lack the latest writes", "revision", s.path.Views.Latest().Revision)
		return nil
	}
	return err
}

// catchUpWhilePaused has only the journal catch up. The keys that this member lacks are read from other nodes.
func (s *Snapshotter) catchUpWhilePaused(ctx context.Context) error {
	pause, waiter := s.config.Pause, s.path.Waiter
	if err := s.config.Scratch.checkRoom(pause.Outlook().Bytes); err != nil {
		return err
	}
	var release func()
	waiter.Post(func() { release = pause.CatchUp() })
	defer waiter.Post(func() { release() })
	// The caller was checked against the users and roles of the moment of the pause, so it is checked again.
	if _, err := s.path.Authorizer.AuthorizedView(ctx, auth.Rights.Root); err != nil {
		return fmt.Errorf("bringing this paused member up to date for a snapshot: %w", err)
	}
	return nil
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
