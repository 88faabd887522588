package engine

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"path/filepath"
	"slices"

	"github.com/dgraph-io/badger/v4/table"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine/badgerhook"
)

// prepareDirectory leaves only what can be trusted after a power cut. The
// value log holds nothing of ours, and a torn one would stop Badger from opening.
func prepareDirectory(dir disk.Dir, check *tableCheck) (tableList, error) {
	tables, err := loadTableList(dir)
	if err != nil {
		return nil, err
	}
	if err := check.run(dir.Path(""), tables); err != nil {
		return nil, err
	}
	names, err := dir.List()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if name == damageNoteName {
			check.compacted = fmt.Errorf("a compaction in an earlier run found that %w", ErrDamaged)
		}
		id, isTable := table.ParseFileID(name)
		_, listed := tables[id]
		if extension := filepath.Ext(name); extension == badgerhook.MemtableExtension || extension == ".vlog" || isTable && !listed {
			if err := dir.Remove(name); err != nil {
				return nil, err
			}
		}
	}
	if err := cmp.Or(checkRoom(dir.Path("")), checkFileSizeLimit()); err != nil {
		return nil, err
	}
	return tables, tables.save(dir)
}

// tableCheck finds the damage that Badger would not report: over a bad footer
// it panics on a goroutine of its own.
type tableCheck struct {
	// budget is how many more bytes of blocks are to be checked too, the newest first.
	budget int64
	// badBlock is damage with which Badger can still open. compacted is damage that is no longer in any block.
	badBlock, compacted error
}

// quickCheckBytes take well under a second.
const quickCheckBytes = 256 << 20

func (c *tableCheck) run(dir string, tables tableList) error {
	for _, id := range slices.Backward(slices.Sorted(maps.Keys(tables))) {
		if _, err := readTable(dir, id, c.table); err != nil {
			return err
		}
	}
	return nil
}

// table takes a sector that cannot be read for damage with which Badger must
// not open, since its signal would end the process at any read, and at each start.
func (c *tableCheck) table(t *table.Table) error {
	if c.budget <= 0 {
		return nil
	}
	c.budget -= t.Size()
	_ = crc32.Checksum(t.Data, castagnoli) // only to read each sector
	if c.badBlock == nil {
		if err := verifyBlocks(t); err != nil {
			c.badBlock = fmt.Errorf("table %s: %w", t.Filename(), err)
		}
	}
	return nil
}
