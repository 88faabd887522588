package wal

import "fmt"

// minShrinkBytes of unneeded records are worth the copying of those that are needed.
const minShrinkBytes = 1 << 20

// Shrink gives up the room that is kept for busy times. It deletes the spares
// and, if most of the segments' bytes are unneeded, ends the last one and makes
// stragglers of all logs. No spare is kept until a segment has filled again.
// live is the bytes of the entries that the logs still have: a cut is written late.
// They are copied only if they fit in room.
func (w *WAL) Shrink(live, room int64) error {
	if w.failure == nil {
		if err := w.shrink(live, room); err != nil {
			w.failure = fmt.Errorf("shrinking the WAL: %w", err)
		}
	}
	return w.failure
}

func (w *WAL) shrink(live, room int64) error {
	s := w.segments
	for s.frugal = true; len(s.spares) > 0; s.spares = s.spares[1:] {
		if err := s.dir.Remove(s.spares[0]); err != nil {
			return err
		}
	}
	if live > room || s.endedBytes+s.fileBytes < 2*(live+logOverhead*int64(len(w.accounts.logs)))+min(minShrinkBytes, s.segmentBytes) {
		return nil
	}
	w.unwanted = s.last().number
	return s.turn(true, w.accounts.needs)
}
