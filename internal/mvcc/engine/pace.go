package engine

import (
	"time"

	"github.com/dgraph-io/badger/v4"
)

// While level 0 is full, writes go at 4 MB/s.
const (
	paceTick     = 10 * time.Millisecond
	bytesPerTick = 40_000
)

// pace delays a request of so many bytes. Once level 0 is full, Badger takes
// what its memtables can hold and then nothing, until the deeper levels have made
// room. In a large store that takes seconds, so the memtables are made to last.
func pace(bytes int, full func() bool) {
	for ; bytes >= bytesPerTick && full(); bytes -= bytesPerTick {
		time.Sleep(paceTick)
	}
}

func levelZeroIsFull(db *badger.DB) bool {
	return db.Levels()[0].NumTables >= db.Opts().NumLevelZeroTablesStall
}
