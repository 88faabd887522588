package engine

import (
	"errors"
	"fmt"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
)

var (
	// ErrDamaged is in every error that stored bytes caused, except ErrValueDamaged.
	ErrDamaged = errors.New("the stored data is damaged")
	// ErrValueDamaged is damage that is confined to one value, and can hide nothing else.
	ErrValueDamaged = valuefile.ErrBadValue
	// ErrDiscarded says that a version's value is gone, as Discard or Erase has allowed.
	ErrDiscarded = valuefile.ErrCollected
	// ErrNoRoom refuses a write that the disk could not take.
	ErrNoRoom = errors.New("the disk is full; free some space on it, or enlarge it")
	// ErrFailed is in every error once a file could not be written. What was flushed is intact.
	ErrFailed = errors.New("check the disk, its free space and the limits on open files and file size, then restart")
	// ErrClosed is what an engine answers once Close has begun.
	ErrClosed = errors.New("the storage engine is closed")
)

const (
	// maxEntryBytes is what gRPC can carry.
	maxEntryBytes = 2 << 30
	maxMetaBytes  = 255
)

// CheckEntries returns why a Write must be refused. Every Engine calls it before any entry takes effect.
func CheckEntries(entries []Entry) error {
	for i := range entries {
		switch e := &entries[i]; {
		case len(e.Key) == 0:
			return fmt.Errorf("writing to space %d: the key is empty", e.Space)
		case e.Version >= Latest:
			return fmt.Errorf("writing key %.64q: version %d is out of range", e.Key, e.Version)
		case len(e.Meta) > maxMetaBytes:
			return fmt.Errorf("writing key %.64q: it has over %d bytes of metadata", e.Key, maxMetaBytes)
		case int64(len(e.Key))+int64(len(e.Value)) > maxEntryBytes:
			return fmt.Errorf("writing key %.64q: the entry is over %d bytes", e.Key, int64(maxEntryBytes))
		}
	}
	return nil
}
