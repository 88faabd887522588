package journal

import (
	"errors"
	"fmt"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// HasState implements multiregion.JournalCopy.
func (j *Journal) HasState() bool { return len(j.View().Members) > 0 }

// VerifyIndex implements multiregion.JournalCopy.
func (j *Journal) VerifyIndex() error {
	before := j.View()
	err := before.Index.Read(before.Compacted, func(c mvcc.IndexedChange) bool { return c.Revision < before.Revision })
	if after := j.View(); after.Index != before.Index || after.SafePoint > max(before.Compacted, 0) {
		return j.VerifyIndex()
	}
	switch {
	case !errors.Is(err, mvcc.ErrCompacted):
		return err
	case before.Applied.Index < j.loggedAtOpen:
		// The last run may have trimmed it for a compaction that is still to be replayed.
		return nil
	default:
		return fmt.Errorf("the change index lacks a page: %w", mvcc.ErrDamaged)
	}
}
