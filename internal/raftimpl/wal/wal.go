// Package wal keeps the logs of all of a node's Raft groups in one checksummed,
// segmented file sequence, so that one sync serves them all. It is read only at
// start. It knows nothing of what entries mean, and has no clock or goroutine.
// docs/formats.md describes the files.
package wal

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const defaultSegmentBytes = 32 << 20

var errClosed = errors.New("the WAL is closed")

// LogID names the log of one replica.
type LogID struct {
	Group  raftimpl.GroupID
	Serial raftimpl.Serial
}

// Compare orders logs by group, then by serial.
func (id LogID) Compare(other LogID) int {
	return cmp.Or(cmp.Compare(id.Group, other.Group), cmp.Compare(id.Serial, other.Serial))
}

// Log is what a replica keeps on disk.
type Log = raftimpl.Stored

// Op says how an Update changes its log. The values are stored.
type Op byte

const (
	// Append sets State, drops the entries up to Cut, and puts Entries in place
	// of everything from the first one's index. A Cut that is not beyond the
	// log's own changes nothing. An unknown log starts out empty.
	Append Op = iota
	// Replace makes the log exactly the update's.
	Replace
	// Drop forgets the log.
	Drop
)

// Update is a change of one log. One that would leave a gap is a panic.
type Update struct {
	ID LogID
	Op Op
	Log
}

// Options tunes a WAL. It may differ from one Open to the next.
type Options struct {
	// SegmentBytes is the size at which a segment is ended. Zero means 32 MiB.
	SegmentBytes int64
	// Logger is told what Open cuts off. Nil means nobody.
	Logger *slog.Logger
}

// WAL is an open write-ahead log. Calls of its methods must not overlap.
type WAL struct {
	segments *segments
	accounts accounts
	frame    frameWriter
	failure  error
	// unwanted is the last segment that Shrink has asked to be rid of.
	unwanted   uint64
	lastShrink lastShrink
}

// Open returns the logs in dir, all of them durable, or starts a WAL if there
// is none. It leaves alone files that are not a WAL's, and changes nothing in
// a WAL that it finds damaged or of a newer format. One of format 1 becomes one
// of format 2.
func Open(dir disk.Dir, options Options) (*WAL, map[LogID]Log, error) {
	w := &WAL{
		segments: &segments{dir: dir, segmentBytes: cmp.Or(options.SegmentBytes, defaultSegmentBytes)},
		accounts: newAccounts(),
	}
	logs, err := w.recover(cmp.Or(options.Logger, slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, nil, fmt.Errorf("opening the WAL: %w", err)
	}
	return w, logs, nil
}

// Write makes the updates durable, in order and all or none, and keeps no
// reference to them. After an error they may or may not be on disk, and every
// later call fails: a disk that failed a sync may have dropped anything since
// the one before.
func (w *WAL) Write(updates []Update) error {
	if w.failure == nil && len(updates) > 0 {
		w.failure = w.write(updates)
	}
	return w.failure
}

func (w *WAL) write(updates []Update) error {
	s := w.segments
	w.frame.begin(s.file, s.nextFrame(), s.run)
	for _, u := range updates {
		w.accounts.check(u)
		// Each record holds the cut in force, so that none needs an earlier one.
		u.Cut = w.accounts.record(u, s.last().number)
		encodeUpdate(&w.frame, u)
	}
	end, err := w.frame.finish(s.zerosAfter)
	if err != nil {
		return err
	}
	if err := s.file.Sync(); err != nil {
		return err
	}
	w.noteFrame(updates, end-s.last().length)
	s.last().length = end
	return s.tidy(w.accounts.needs)
}

// Stragglers lists, in order, logs that keep old segments from being deleted
// and that the caller should write again with Replace. It lists a few MiB of
// logs at a time, or one larger log.
func (w *WAL) Stragglers() []LogID {
	s := w.segments
	if w.failure != nil || len(s.list) == 1 {
		return nil
	}
	if s.list[0].number <= w.unwanted {
		return w.accounts.stragglers(s.list[0].number, math.MaxInt64)
	}
	// The newest segments are left to the logs' own trimming.
	return w.accounts.stragglers(s.list[0].number, s.endedBytes-2*s.segmentBytes)
}

// Close records where the WAL ends, so that Open takes no damage for a torn
// write. After a failure it only releases the file, and returns that failure.
func (w *WAL) Close() error {
	if errors.Is(w.failure, errClosed) {
		return nil
	}
	err := w.failure
	if err == nil {
		err = w.segments.save(w.segments.dir)
	}
	w.failure = errClosed
	if err := errors.Join(err, w.segments.file.Close()); err != nil {
		return fmt.Errorf("closing the WAL: %w", err)
	}
	return nil
}
