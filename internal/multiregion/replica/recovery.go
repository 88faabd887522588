package replica

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
)

// recoverStates returns the states of the replicas to run, and the tombstones.
// It drops the logs of removed replicas, which leaves each region one at most.
func recoverStates(store *mvcc.Store, h *host.Host) ([]*state, tombstones, error) {
	states, statesErr := loadStates(store)
	t, tombstonesErr := loadTombstones(store)
	if err := errors.Join(statesErr, tombstonesErr); err != nil {
		return nil, nil, err
	}
	states, err := removeReplaced(store, h.Logs(), states, t)
	if err != nil {
		return nil, nil, fmt.Errorf("removing replaced replicas from the store: %w", err)
	}
	for _, log := range h.Logs() {
		if log.Serial < t[multiregion.RegionID(log.Group)] {
			h.DropLog(log)
		}
	}
	return states, t, nil
}

func loadStates(store *mvcc.Store) (states []*state, err error) {
	records, err := store.Records(statePrefix)
	for _, record := range records {
		s, err := decodeState(record.Value)
		if err != nil {
			return nil, fmt.Errorf("reading a region's state from the store: %w", err)
		}
		states = append(states, s)
	}
	return states, err
}

// removeReplaced repeats the removals that a crash has lost, adds their
// tombstones to t, and returns the states that are left. A new replica's log can
// reach the disk sooner than the removal of the replica before it, and proves
// that all lower serials of its region are over on this node. The logs must be sorted.
func removeReplaced(store *mvcc.Store, logs []wal.LogID, states []*state, t tombstones) ([]*state, error) {
	var records []mvcc.Record
	newest := map[multiregion.RegionID]raftimpl.Serial{}
	for _, log := range slices.Backward(logs) {
		id := multiregion.RegionID(log.Group)
		newest[id] = max(newest[id], log.Serial)
		if log.Serial < newest[id] && t[id] < newest[id] {
			t[id] = newest[id]
			records = append(records, tombstoneRecord(id, newest[id]))
		}
	}
	states = slices.DeleteFunc(states, func(s *state) bool {
		replaced := s.serial < newest[s.ID]
		if replaced {
			t[s.ID] = newest[s.ID]
			records = append(records, removalRecords(s.ID, newest[s.ID])...)
		}
		return replaced
	})
	if len(records) == 0 {
		return states, nil
	}
	if _, err := store.SetRecords(records...); err != nil {
		return nil, err
	}
	return states, store.Flush()
}

// eraseOrphans erases, in each generation but keep, the gaps between the published subranges.
func eraseOrphans(data *local.Data, flushTracker *mvcc.FlushTracker, keep mvcc.Generation) error {
	used := map[mvcc.Generation][]mvcc.Span{keep: {{}}}
	for span, s := range data.Published().Within(mvcc.Span{}) {
		if s != nil {
			used[s.Generation] = append(used[s.Generation], span)
		}
	}
	generations, err := data.Store().Generations()
	for _, g := range generations {
		rest, more := mvcc.Span{}, true
		for _, span := range used[g] {
			if gap := (mvcc.Span{Start: rest.Start, End: span.Start}); len(gap.End) > 0 && !gap.Empty() {
				flushTracker.Erase(mvcc.StoredSpan{Span: gap, Generation: g}, false)
			}
			rest, more = rest.Beyond(span)
		}
		if more {
			flushTracker.Erase(mvcc.StoredSpan{Span: rest, Generation: g}, len(used[g]) == 0)
		}
	}
	return err
}
