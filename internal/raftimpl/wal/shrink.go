package wal

import (
	"fmt"
	"slices"
)

// minShrinkBytes is how many bytes of unneeded records it takes before Shrink
// copies the needed ones to be rid of them.
const minShrinkBytes = 1 << 20

// lastShrink is what the WAL remembers of the latest call of Shrink. It matters
// only while segments.keepNoSpares is set, which is until the WAL is busy again.
type lastShrink struct {
	// liveBytes is what the logs needed at that time.
	liveBytes int64
	// keptBytes is how much of the segments that call left in place.
	keptBytes int64
	// appendedBytes counts the frames written since, apart from copies of whole logs.
	appendedBytes int64
}

// Shrink gives up the disk space that the WAL keeps for busy times. It deletes
// the spare segments, and keeps none until a segment's worth of new records has
// been appended. If most of the segments' bytes are unneeded, it also ends the
// last segment, so that LogsToRewrite lists every log and all the old segments can
// go. It does that only if a copy of the logs fits in room bytes.
func (w *WAL) Shrink(room int64) error {
	if w.failure == nil {
		if err := w.shrink(room); err != nil {
			w.failure = fmt.Errorf("shrinking the WAL: %w", err)
		}
	}
	return w.failure
}

func (w *WAL) shrink(room int64) error {
	s := w.segments
	s.keepNoSpares = true
	for len(s.spares) > 0 {
		if err := s.dir.Remove(s.spares[0]); err != nil {
			return err
		}
		s.spares = s.spares[1:]
	}
	live := w.accounts.liveBytes
	w.lastShrink = lastShrink{liveBytes: live, keptBytes: s.size()}
	if live > room || !w.isMostlyUnneeded(s.size()) {
		return nil
	}
	w.lastShrink.keptBytes = live
	w.rewriteThrough = s.last().number
	return s.rotate(true, w.accounts.needs)
}

// CanShrinkFurther reports whether logs have been cut or dropped since the last
// Shrink, so far that most of what it had to keep is now unneeded. The caller
// should then call Shrink again.
//
// Records that were appended after that Shrink never make this true. So each
// further copy is at most half as large as the one before, and the cuts of a WAL
// that is simply in use cause none.
func (w *WAL) CanShrinkFurther() bool {
	return w.segments.keepNoSpares &&
		w.accounts.liveBytes < w.lastShrink.liveBytes &&
		w.isMostlyUnneeded(min(w.lastShrink.keptBytes, w.segments.size()))
}

// isMostlyUnneeded reports whether freeing that many bytes of segments is worth a copy of all the logs.
func (w *WAL) isMostlyUnneeded(bytes int64) bool {
	return bytes >= 2*w.accounts.liveBytes+min(minShrinkBytes, w.segments.segmentBytes)
}

// noteFrame ends the effect of a Shrink once the WAL has proved to be busy. A
// frame that copies a log does not count, since Shrink itself causes those.
func (w *WAL) noteFrame(updates []Update, frameBytes int64) {
	s := w.segments
	if !s.keepNoSpares || slices.ContainsFunc(updates, func(u Update) bool { return u.Op == Replace }) {
		return
	}
	w.lastShrink.appendedBytes += frameBytes
	s.keepNoSpares = w.lastShrink.appendedBytes < s.segmentBytes
}
