package etcdserver

import (
	"context"
	"errors"
	"sync"

	"github.com/hmetcd/hmetcd/etcdserver/backup"
	"github.com/hmetcd/hmetcd/etcdserver/budget"
	"github.com/hmetcd/hmetcd/etcdserver/journal"
	"github.com/hmetcd/hmetcd/multiregion"
	"github.com/hmetcd/hmetcd/mvcc"
)

const (
	// cutPageBytes is how much of a cut is read at a time, and read again if a replica moves meanwhile.
	cutPageBytes = 4 << 20
	cutRunBytes  = 16 << 20
	// cutRemoteReads is how many versions are asked of other nodes at once.
	cutRemoteReads = 32
)

// errNoScratch spares the cluster the NOSPACE that a snapshot's files would raise.
var errNoScratch = errors.New("this member's disk has too little room for a snapshot, which takes up to twice dbSizeInUse; make room, or ask another member")

// Backups takes cuts of the cluster.
type Backups struct {
	access  access
	scratch string
	// spare is the bytes that files in scratch may still take.
	spare func() int64
	// turn admits one cut at a time, which bounds their memory.
	turn chan struct{}
}

func newBackups(a access, scratch string, s *Space) Backups {
	return Backups{a, scratch, s.spare, make(chan struct{}, 1)}
}

// Save gives use a cut of the latest view, which needs no quorum and lasts
// until use returns, and a directory for backup.TempFile.
func (b *Backups) Save(ctx context.Context, use func(cut backup.Cut, scratch string) error) error {
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// Being under way keeps the floor from being hurried past the view before the hold has arrived.
	defer b.access.underWay.begin().end()
	view := b.access.journal.View()
	if b.spare() < 2*view.Size() {
		return errNoScratch
	}
	defer b.access.holdFloor(max(view.Compacted-1, 0))()
	defer backup.CollectOften()()
	return use(&cut{b, contentsOf(view)}, b.scratch)
}

func contentsOf(v *journal.View) backup.Contents {
	c := backup.Contents{
		Revision: v.Revision, Compacted: v.Compacted, Applied: v.Applied, Members: v.Members, Alarms: v.Alarms, Auth: v.Auth.Tables(),
	}
	for l := range v.Leases.All() {
		c.Leases = append(c.Leases, backup.Lease{ID: l.ID, TTL: l.TTL})
	}
	return c
}

// cut holds on to no view and no replica. Versions never change, so each page
// is read from the latest view, wherever its region is by then.
type cut struct {
	backups  *Backups
	contents backup.Contents
}

func (c *cut) Contents() backup.Contents { return c.contents }

func (c *cut) Versions(ctx context.Context, visit func(*mvcc.KeyValue) error) error {
	if c.contents.Compacted > mvcc.FirstRevision {
		if err := c.survivors(ctx, visit); err != nil {
			return err
		}
	}
	return c.changes(ctx, visit)
}

// survivors visits the versions from before the compaction point that are still current there.
func (c *cut) survivors(ctx context.Context, visit func(*mvcc.KeyValue) error) (err error) {
	sorter, err := backup.NewSorter(c.backups.scratch, cutRunBytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sorter.Close()) }()
	at := c.contents.Compacted
	for rest, more := (mvcc.Span{}), true; more; {
		var page []mvcc.KeyValue
		err := c.read(ctx, func(s mvcc.Snapshot) error {
			var memory int64
			page, more = page[:0], false
			return s.Reader.Scan(rest, at, mvcc.WithValues, func(kv mvcc.KeyValue) bool {
				page, memory = append(page, kv), memory+(&mvcc.Write{KeyValue: kv}).Memory()
				more = memory >= cutPageBytes
				return !more
			})
		})
		if err != nil {
			return err
		}
		for _, kv := range page {
			if kv.Modified < at {
				if err := sorter.Add(kv); err != nil {
					return err
				}
			}
		}
		if more {
			rest = rest.After(page[len(page)-1].Key)
		}
	}
	return sorter.Drain(func(kv *mvcc.KeyValue) error {
		if err := c.mayGoOn(ctx); err != nil {
			return err
		}
		return visit(kv)
	})
}

// changes visits the versions from the compaction point on, which the change index has in order.
func (c *cut) changes(ctx context.Context, visit func(*mvcc.KeyValue) error) error {
	for next := max(c.contents.Compacted, mvcc.FirstRevision+1); next <= c.contents.Revision; {
		events, through, err := indexedEvents(budget.From(ctx), c.backups.access.journal.View().Index, mvcc.Span{}, next, c.contents.Revision)
		if errors.Is(err, mvcc.ErrCompacted) || (err == nil && through < next) {
			err = errors.New("this member fell behind the cluster while it took the snapshot; try again")
		}
		if err != nil {
			return err
		}
		for len(events) > 0 {
			var n int
			if err := c.read(ctx, func(s mvcc.Snapshot) (err error) { n, err = c.fill(s.Reader, events); return err }); err != nil {
				return err
			}
			for i := range events[:n] {
				if err := visit(&events[i]); err != nil {
					return err
				}
			}
			clear(events[:n])
			events = events[n:]
		}
		next = through + 1
	}
	return nil
}

// fill gives the first n events their versions.
func (c *cut) fill(anywhere mvcc.Reader, events []mvcc.KeyValue) (n int, err error) {
	view := c.backups.access.journal.View()
	local := c.backups.access.regions.LocalReader(view.Ledger, view.Revision)
	var remote []*mvcc.KeyValue
	for size := int64(0); n < len(events) && size < cutPageBytes && len(remote) < cutRemoteReads; n++ {
		if err := fillEvent(local, &events[n]); errors.Is(err, multiregion.ErrUnavailable) {
			remote = append(remote, &events[n])
		} else if err != nil {
			return 0, err
		}
		size += events[n].Size()
	}
	errs := make([]error, len(remote))
	var asking sync.WaitGroup
	for i, event := range remote {
		asking.Go(func() { errs[i] = fillEvent(anywhere, event) })
	}
	asking.Wait()
	return n, errors.Join(errs...)
}

func (c *cut) read(ctx context.Context, read func(mvcc.Snapshot) error) error {
	if err := c.mayGoOn(ctx); err != nil {
		return err
	}
	return c.backups.access.readKeys(ctx, c.backups.access.journal.View(), nil, read)
}

// mayGoOn looks at the disk again, since very small keys take more than was reckoned.
func (c *cut) mayGoOn(ctx context.Context) error {
	if c.backups.spare() == 0 {
		return errNoScratch
	}
	return ctx.Err()
}
