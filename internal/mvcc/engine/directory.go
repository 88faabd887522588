package engine

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"

	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/ristretto/v2/z"

	"github.com/hmetcd/hmetcd/internal/disk"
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
		id, isTable := table.ParseFileID(name)
		_, listed := tables[id]
		if extension := filepath.Ext(name); extension == memtableExtension || extension == ".vlog" || isTable && !listed {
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
	// badBlock is damage with which Badger can still open.
	badBlock error
}

// quickCheckBytes take well under a second.
const quickCheckBytes = 256 << 20

func (c *tableCheck) run(dir string, tables tableList) error {
	for _, id := range slices.Backward(slices.Sorted(maps.Keys(tables))) {
		if err := c.table(dir, id); err != nil {
			return fmt.Errorf("table %s: %w", table.IDToFilename(id), err)
		}
	}
	return nil
}

func (c *tableCheck) table(dir string, id uint64) (err error) {
	path := table.NewFilename(id, dir)
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return fmt.Errorf("it is missing or empty: %w", ErrDamaged)
	}
	mapped, err := z.OpenMmapFile(path, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, mapped.Close(-1)) }()
	return c.mapping(id, mapped.Data)
}

// mapping takes a sector that cannot be read for damage with which Badger must
// not open, since its signal would end the process at any read, and at each start.
func (c *tableCheck) mapping(id uint64, data []byte) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer catchDamage(&err)
	t, err := openTable(id, data)
	if err != nil || c.budget <= 0 {
		return err
	}
	c.budget -= t.Size()
	_ = crc32.Checksum(data, castagnoli) // only to read each sector
	if c.badBlock != nil {
		return nil
	}
	if err := verifyBlocks(t); err != nil {
		c.badBlock = fmt.Errorf("table %s: %w", table.IDToFilename(id), err)
	}
	return nil
}
