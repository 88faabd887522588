package engine

import (
	"encoding/binary"
	"fmt"

	"github.com/dgraph-io/badger/v4"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine/badgerhook"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
)

// Badger silently splits a batch at 15% of a memtable or about 26,000 entries.
// These bounds stay under both.
const (
	maxRequestBytes   = memtableBytes / 8
	maxRequestRecords = 20_000
	// recordOverhead covers our header and what Badger adds when it sizes an entry.
	recordOverhead = 32
)

func markerKey(t Ticket) []byte { return binary.BigEndian.AppendUint64([]byte{tagMarker}, uint64(t)) }

// request gathers records that Badger will put in one memtable, so that they
// survive a crash together or not at all. Each carries a marker named by its
// ticket, and deletes the one before.
type request struct {
	db        *badger.DB
	values    *valuefile.Set
	health    *health
	committed Ticket
	// err is final: a write after a lost one would leave a hole in the prefix.
	err error

	records []pendingRecord
	bytes   int
	buffer  []byte
}

type pendingRecord struct {
	entry badger.Entry
	stamp stamp
}

// ticket is the stamp of the request being gathered.
func (r *request) ticket() stamp { return stamp(r.committed + 1) }

// reserve makes sure that the next records fit in one request.
func (r *request) reserve(records, bytes int) {
	if len(r.records)+records > maxRequestRecords || r.bytes+bytes+records*recordOverhead > maxRequestBytes {
		r.commit()
	}
}

// add copies a record into space that was reserved.
func (r *request) add(key []byte, rec record) {
	start := len(r.buffer)
	r.buffer = appendRecord(append(r.buffer, key...), key, rec)
	entry := badger.Entry{Key: r.buffer[start:][:len(key)], Value: r.buffer[start+len(key):]}
	if rec.isTombstone() {
		// Badger treats what has expired as it does a tombstone, which could
		// hold neither a checksum nor the suffix of a long key.
		entry.ExpiresAt = 1
	}
	r.records = append(r.records, pendingRecord{entry, rec.stamp})
	r.bytes += len(key) + len(rec.body) + recordOverhead
}

func (r *request) commit() {
	if len(r.records) == 0 {
		return
	}
	if r.err == nil {
		// A write can be long, and the disk can fill meanwhile.
		r.err = r.health.awaitRoom()
	}
	if r.err == nil {
		r.add(markerKey(r.committed), record{stamp: r.ticket(), flags: flagDeleted})
		r.add(markerKey(r.committed+1), record{stamp: r.ticket()})
		if r.err = r.send(); r.err == nil {
			r.committed++
		} else {
			// Badger may still be reading them.
			r.records, r.buffer = nil, nil
		}
	}
	clear(r.records)
	r.records, r.buffer, r.bytes = r.records[:0], r.buffer[:0], 0
}

func (r *request) send() (err error) {
	// The values can be read before any record refers to them.
	if err := r.values.Commit(); err != nil {
		r.fail(err)
		return r.err
	}
	batch := r.db.NewManagedWriteBatch()
	for i := 0; i < len(r.records) && err == nil; i++ {
		err = batch.SetEntryAt(&r.records[i].entry, uint64(r.records[i].stamp))
	}
	if err != nil {
		batch.Cancel()
	} else if err = r.health.await(batch.Flush); err == nil {
		return nil
	}
	r.fail(badgerhook.RootCause(err))
	return r.err
}

func (r *request) fail(cause error) {
	r.health.fail(fmt.Errorf("writing: %w", cause))
	r.err = r.health.failure()
}
