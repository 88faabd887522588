package snapshotter

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const (
	// pageBytes is how much is read at a time, and read again if a replica moves meanwhile.
	pageBytes = 4 << 20
	// sortRunBytes is how much is sorted in memory before it goes to a scratch file.
	sortRunBytes = 16 << 20
	// maxRemoteReads is how many versions are asked of other nodes at once.
	maxRemoteReads = 32
)

// source is a backup.Source of the running cluster. It holds on to no view and no
// replica. Versions never change, so it reads each page from the latest view,
// wherever the page's region is by then.
type source struct {
	views       *request.Views
	reader      *request.Reader
	localKeysOf func(*journal.View) mvcc.Reader
	scratch     *ScratchSpace
	contents    backup.Contents
	// unchecked is the bytes that were written since the last look at the room that is left.
	unchecked int64
}

func (s *source) Contents() backup.Contents { return s.contents }

func (s *source) Versions(ctx context.Context, visit func(*mvcc.KeyValue) error) error {
	write := func(kv *mvcc.KeyValue) error { return cmp.Or(visit(kv), s.wrote(kv)) }
	if s.contents.Compacted > mvcc.FirstRevision {
		if err := s.survivors(ctx, write); err != nil {
			return err
		}
	}
	return s.changes(ctx, write)
}

// wrote is told of each version that goes into a scratch file, and checks now and then that the disk has room.
func (s *source) wrote(kv *mvcc.KeyValue) error {
	s.unchecked += kv.Size()
	if s.unchecked < scratchStep {
		return nil
	}
	s.unchecked = 0
	return s.scratch.checkRoom(0)
}

// survivors visits the versions from before the compaction point that are still current
// there. The regions have them in key order, so they are sorted by revision on disk.
func (s *source) survivors(ctx context.Context, visit func(*mvcc.KeyValue) error) (err error) {
	sorter, err := backup.NewSorter(&s.scratch.files, sortRunBytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sorter.Close()) }()
	at := s.contents.Compacted
	for rest, more := (mvcc.Span{}), true; more; {
		var page []mvcc.KeyValue
		err := s.read(ctx, func(keys mvcc.Snapshot) error {
			var memory int64
			page, more = page[:0], false
			return keys.Reader.Scan(rest, at, mvcc.WithValues, func(kv mvcc.KeyValue) bool {
				page, memory = append(page, kv), memory+(&mvcc.Write{KeyValue: kv}).Memory()
				more = memory >= pageBytes
				return !more
			})
		})
		if err != nil {
			return err
		}
		for _, kv := range page {
			if kv.Modified < at {
				if err := cmp.Or(sorter.Add(kv), s.wrote(&kv)); err != nil {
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
func (s *source) changes(ctx context.Context, visit func(*mvcc.KeyValue) error) error {
	for next := max(s.contents.Compacted, mvcc.FirstRevision+1); next <= s.contents.Revision; {
		events, through, err := mvcc.ListEvents(s.views.Latest().Index, mvcc.Span{}, next, s.contents.Revision, admission.From(ctx))
		if errors.Is(err, mvcc.ErrCompacted) || (err == nil && through < next) {
			err = errors.New("this member fell behind the cluster while it took the snapshot; try again")
		}
		if err != nil {
			return err
		}
		for len(events) > 0 {
			var n int
			if err := s.read(ctx, func(keys mvcc.Snapshot) (err error) { n, err = s.fill(keys.Reader, events); return err }); err != nil {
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

// fill reads the values of the first n events: from local replicas where it can, and from other nodes for the rest.
func (s *source) fill(anywhere mvcc.Reader, events []mvcc.KeyValue) (n int, err error) {
	local := s.localKeysOf(s.views.Latest())
	var remote []*mvcc.KeyValue
	for size := int64(0); n < len(events) && size < pageBytes && len(remote) < maxRemoteReads; n++ {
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

func (s *source) read(ctx context.Context, read func(mvcc.Snapshot) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.reader.Read(ctx, s.views.Latest(), nil, read)
}
