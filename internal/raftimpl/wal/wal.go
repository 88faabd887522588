// Package wal keeps the logs of all of a node's Raft groups in one write-ahead log, so that one sync
// serves them all. It is read only at a start. It knows nothing of what entries mean, and has no
// clock or goroutine.
//
// The WAL is a sequence of segment files, which a manifest lists. Each Write appends one checksummed
// frame to the last segment, and a frame holds one record for each Update. Segments are deleted from
// the front, once no log needs them. docs/internals/formats.md describes the bytes.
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
	// Append sets the log's State, drops its entries up to Cut, and puts Entries in place of
	// everything from the first one's index on. A Cut that is not beyond the log's own is ignored. A
	// log that the WAL does not know starts out empty.
	Append Op = iota
	// Replace makes the log exactly what the update holds.
	Replace
	// Drop forgets the log.
	Drop
)

// Update is a change to one log. Write panics on one that would leave a gap in the log.
type Update struct {
	ID LogID
	Op Op
	Log
}

// Options tunes a WAL. It may differ from one Open to the next.
type Options struct {
	// SegmentBytes is the size at which a segment is ended. Zero means 32 MiB.
	SegmentBytes int64
	// Logger is told what Open truncates from the end of the WAL. It may be nil.
	Logger *slog.Logger
}

// WAL is an open write-ahead log. Calls of its methods must not overlap.
type WAL struct {
	segments *segments
	accounts accounts
	frame    frameWriter
	// failure is the first error of a write. Once it is set, every call returns it.
	failure error
	// rewriteThrough is the last segment that Shrink wants to be rid of. LogsToRewrite lists every
	// log that still needs it, or an earlier one.
	rewriteThrough uint64
	lastShrink     lastShrink
}

// Open reads the WAL in dir, or starts one if there is none. The logs that it returns are durable.
// It ignores files that are not a WAL's, and changes nothing in a WAL that is damaged or of a newer
// format. It upgrades a WAL of format 1 to format 2.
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

// Write makes the updates durable, in order and atomically, and keeps no reference to them. After an
// error they may or may not be on disk, and every later call fails, because a disk that has failed a
// sync may have dropped anything since the sync before.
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
		// Each record states the log's present cut, so that it can be replayed after the earlier records are gone.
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
	return s.rotateIfFull(w.accounts.needs)
}

// LogsToRewrite lists, in order, logs that keep the oldest segment from being deleted. The caller
// should write them again with Replace. It lists a few MiB of logs at a time, or one larger log.
func (w *WAL) LogsToRewrite() []LogID {
	s := w.segments
	if w.failure != nil || len(s.list) == 1 {
		return nil
	}
	if s.list[0].number <= w.rewriteThrough {
		return w.accounts.logsToRewrite(s.list[0].number, math.MaxInt64)
	}
	// Two segments' worth is not counted, since the logs will probably be cut past those soon anyway.
	return w.accounts.logsToRewrite(s.list[0].number, s.endedBytes-2*s.segmentBytes)
}

// Close records in the manifest where the WAL ends, so that the next Open cannot mistake damage to
// the last frame for a torn write. After a failure it only closes the file, and returns that
// failure.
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
