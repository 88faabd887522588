package multiregion

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// restore returns the states of the replicas to run, and leaves each region one log at most.
func (n *Node) restore() ([]*state, error) {
	states, err := n.loadStates()
	if err = errors.Join(err, n.loadTombstones()); err != nil {
		return nil, err
	}
	if states, err = n.buryReplaced(states); err != nil {
		return nil, fmt.Errorf("removing replaced replicas from the store: %w", err)
	}
	for _, log := range n.env.Host.Logs() {
		if log.Serial < n.tombstones[RegionID(log.Group)] {
			n.env.Host.DropLog(log)
		}
	}
	return states, nil
}

func (n *Node) loadStates() (states []*state, err error) {
	records, err := n.env.Store.Records(replicaPrefix)
	for _, record := range records {
		s, err := decodeState(record.Value)
		if err != nil {
			return nil, fmt.Errorf("reading a region's state from the store: %w", err)
		}
		states = append(states, s)
	}
	return states, err
}

func (n *Node) loadTombstones() error {
	records, err := n.env.Store.Records(tombstonePrefix)
	for _, record := range records {
		r := wire.NewReader(record.Value)
		id, tombstone := RegionID(r.Uint()), raftimpl.Serial(r.Uint())
		if err := r.Finish(); err != nil {
			return fmt.Errorf("reading a region's tombstone from the store: %w", err)
		}
		n.tombstones[id] = tombstone
	}
	return err
}

// buryReplaced repeats the removals that a crash lost. A log is on disk sooner
// than an obituary, and proves that its region's lower serials here are over.
func (n *Node) buryReplaced(states []*state) ([]*state, error) {
	var records []mvcc.Record
	newest := map[RegionID]raftimpl.Serial{}
	for _, log := range slices.Backward(n.env.Host.Logs()) {
		id := RegionID(log.Group)
		if newest[id] = max(newest[id], log.Serial); log.Serial < newest[id] && n.tombstones[id] < newest[id] {
			n.tombstones[id], records = newest[id], append(records, tombstoneRecord(id, newest[id]))
		}
	}
	states = slices.DeleteFunc(states, func(s *state) bool {
		if s.serial < newest[s.ID] {
			n.tombstones[s.ID], records = newest[s.ID], append(records, obituary(s.ID, newest[s.ID])...)
		}
		return s.serial < newest[s.ID]
	})
	if len(records) == 0 {
		return states, nil
	}
	if _, err := n.env.Store.SetRecords(records...); err != nil {
		return nil, err
	}
	return states, n.env.Store.Flush()
}

// EraseOrphans frees what a crash left in the store that no replica uses,
// except in the generation keep. It is called once, before the loop runs.
func (n *Node) EraseOrphans(keep mvcc.Generation) error {
	used := map[mvcc.Generation][]mvcc.Span{keep: {{}}}
	for span, p := range n.local.Load().Within(mvcc.Span{}) {
		if p != nil {
			used[p.Generation] = append(used[p.Generation], span)
		}
	}
	generations, err := n.env.Store.Generations()
	for _, g := range generations {
		rest, more := mvcc.Span{}, true
		for _, span := range used[g] {
			if gap := (mvcc.Span{Start: rest.Start, End: span.Start}); len(gap.End) > 0 && !gap.Empty() {
				n.env.FlushTracker.Erase(mvcc.StoredSpan{Span: gap, Generation: g}, false)
			}
			rest, more = rest.Beyond(span)
		}
		if more {
			n.env.FlushTracker.Erase(mvcc.StoredSpan{Span: rest, Generation: g}, len(used[g]) == 0)
		}
	}
	return err
}
