package replica

import (
	"fmt"
	"math"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// tombstones has, for each region that had a replica removed from this node, the
// lowest serial that a replica of it may still have here. Without a tombstone, a
// stale message would revive a replica that has forgotten its vote and its log.
type tombstones map[multiregion.RegionID]raftimpl.Serial

const (
	// tombstonePrefix starts the names of the store's records that hold a tombstone.
	tombstonePrefix = "t"
	// mergedTombstone is the tombstone of a region that was merged away, and so never comes back.
	mergedTombstone raftimpl.Serial = math.MaxUint64
)

// removalRecords returns the records that delete a replica's state and leave a tombstone.
func removalRecords(id multiregion.RegionID, tombstone raftimpl.Serial) []mvcc.Record {
	return []mvcc.Record{{Name: stateRecordName(id)}, tombstoneRecord(id, tombstone)}
}

func tombstoneRecord(id multiregion.RegionID, tombstone raftimpl.Serial) mvcc.Record {
	var w wire.Writer
	w.Uint(uint64(id))
	w.Uint(uint64(tombstone))
	return mvcc.Record{Name: mvcc.NumberedName(tombstonePrefix, uint64(id)), Value: w}
}

func loadTombstones(store *mvcc.Store) (tombstones, error) {
	all := tombstones{}
	records, err := store.Records(tombstonePrefix)
	for _, record := range records {
		r := wire.NewReader(record.Value)
		id, tombstone := multiregion.RegionID(r.Uint()), raftimpl.Serial(r.Uint())
		if err := r.Finish(); err != nil {
			return nil, fmt.Errorf("reading a region's tombstone from the store: %w", err)
		}
		all[id] = tombstone
	}
	return all, err
}
