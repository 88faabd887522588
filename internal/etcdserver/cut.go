package etcdserver

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const (
	// cutPageBytes is how much of a cut is read at a time, and read again if a replica moves meanwhile.
	cutPageBytes = 4 << 20
	cutRunBytes  = 16 << 20
	// cutRemoteReads is how many versions are asked of other nodes at once.
	cutRemoteReads = 32
)

// cut holds on to no view and no replica. Versions never change, so each page
// is read from the latest view, wherever its region is by then.
type cut struct {
	access  access
	scratch *scratchSpace
	// unchecked is the bytes that were written since the last look at the room that is left.
	unchecked int64
	contents  backup.Contents
}

func (c *cut) Contents() backup.Contents { return c.contents }

func (c *cut) Versions(ctx context.Context, visit func(*mvcc.KeyValue) error) error {
	write := func(kv *mvcc.KeyValue) error { return cmp.Or(visit(kv), c.wrote(kv)) }
	if c.contents.Compacted > mvcc.FirstRevision {
		if err := c.survivors(ctx, write); err != nil {
			return err
		}
	}
	return c.changes(ctx, write)
}

// wrote follows each version that goes into a scratch file.
func (c *cut) wrote(kv *mvcc.KeyValue) error {
	if c.unchecked += kv.Size(); c.unchecked < scratchStep {
		return nil
	}
	c.unchecked = 0
	return c.scratch.checkRoom(0)
}

// survivors visits the versions from before the compaction point that are still current there.
func (c *cut) survivors(ctx context.Context, visit func(*mvcc.KeyValue) error) (err error) {
	sorter, err := backup.NewSorter(&c.scratch.Scratch, cutRunBytes)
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
				if err := cmp.Or(sorter.Add(kv), c.wrote(&kv)); err != nil {
					return err
				}
			}
		}
		if more {
			rest = rest.After(page[len(page)-1].Key)
		}
	}
	return sorter.Drain(func(kv *mvcc.KeyValue) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return visit(kv)
	})
}

// changes visits the versions from the compaction point on, which the change index has in order.
func (c *cut) changes(ctx context.Context, visit func(*mvcc.KeyValue) error) error {
	for next := max(c.contents.Compacted, mvcc.FirstRevision+1); next <= c.contents.Revision; {
		events, through, err := mvcc.ListEvents(c.access.journal.View().Index, mvcc.Span{}, next, c.contents.Revision, admission.From(ctx))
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
	view := c.access.journal.View()
	local := c.access.regions.LocalReader(view.Ledger, view.Revision)
	var remote []*mvcc.KeyValue
	for size := int64(0); n < len(events) && size < cutPageBytes && len(remote) < cutRemoteReads; n++ {
		if err := mvcc.FillEvent(local, &events[n]); errors.Is(err, multiregion.ErrUnavailable) {
			remote = append(remote, &events[n])
		} else if err != nil {
			return 0, err
		}
		size += events[n].Size()
	}
	errs := make([]error, len(remote))
	var asking sync.WaitGroup
	for i, event := range remote {
		asking.Go(func() { errs[i] = mvcc.FillEvent(anywhere, event) })
	}
	asking.Wait()
	return n, errors.Join(errs...)
}

func (c *cut) read(ctx context.Context, read func(mvcc.Snapshot) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return c.access.readKeys(ctx, c.access.journal.View(), nil, read)
}
