// Package engine is an ordered store of versioned keys. Engine is the contract, and
// Badger implements it, hiding that library's limits and hazards. Package simengine
// has a second implementation, for tests. Neither knows anything of etcd's data model.
package engine

import (
	"math"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
)

// Space names one of an engine's key spaces. The same key in two spaces is two unrelated keys.
type Space uint64

// Version orders the values of a key. Real versions lie in [1, Latest).
type Version uint64

const (
	// Unversioned writes a value that simply replaces the one before. Each key must be written
	// either always with versions or always without.
	Unversioned Version = 0
	// Latest reads a key's newest value. It is the only way to read an unversioned key.
	Latest Version = math.MaxInt64 >> 1
)

// Entry is one version of a key, which is a value or a deletion. The key must not be empty.
// Key and value may have any length up to 2 GiB together.
type Entry struct {
	Space   Space
	Key     []byte
	Version Version
	// Meta is up to 255 bytes about the value, which every read returns.
	Meta []byte
	// A read returns either Value or, for a large versioned value, a Ref to give to Load. Write ignores Ref.
	Value   []byte
	Ref     Ref
	Deleted bool
}

// Ref says where an engine keeps a value. It is zero for a value that comes with its entry.
type Ref = valuefile.Ref

// NeedsLoad reports whether a read has left the entry's value out.
func (e *Entry) NeedsLoad() bool { return e.Ref != Ref{} }

// Range is the keys [Start, End) of a space. An empty End means no upper bound.
type Range struct {
	Space      Space
	Start, End []byte
}

// Ticket numbers the writes in the order they took effect. After a restart, new tickets are
// higher than those of all writes that survived. A write that changes nothing may repeat the last ticket.
type Ticket uint64

// Part names a few megabytes of what an engine has stored, which Verify checks in one call.
type Part uint64

// Engine stores versioned keys. Any goroutine may use it, and every method but Discard and Damage may block.
//
// A write is visible when Write returns, but is durable only once it is flushed. A crash keeps
// a prefix of all entries in the order they were written, and that prefix includes every
// flushed write. A Write is not atomic: the prefix can end in the middle of one, and a reader
// can see half of one. So a caller writes its data first, and the state that describes the
// data last.
type Engine interface {
	// Write stores the entries, and does not keep their bytes. A version that exists may be
	// written again only with the same value, and stays given up if Discard has given it up.
	// A version may go beneath a deletion only if that is above the discard point, and was
	// written since the open or will be written again, as in a replay.
	Write(entries []Entry) (Ticket, error)
	// Flushed returns the ticket up to which all writes would survive a power cut.
	Flushed() (Ticket, error)
	// Flush returns once all writes so far would survive a power cut.
	Flush() error

	// Get returns the key's newest version at or below at. It finds nothing if that version is
	// a deletion. The caller owns the value.
	Get(space Space, key []byte, at Version) (Entry, bool, error)
	// Scan visits what Get would return for each key of r in ascending order,
	// until visit returns false. An entry's bytes are valid during its visit only.
	Scan(r Range, at Version, visit func(Entry) bool) error
	// History is like Scan, but visits every version at or below at, deletions included, and
	// each key's from the newest. Versions that Discard gave up may or may not appear.
	History(r Range, at Version, visit func(Entry) bool) error
	// Load returns the value of an entry that NeedsLoad, and the caller owns it. The error is
	// ErrDiscarded if Discard or Erase has given the version up, and its value is gone.
	Load(e Entry) ([]byte, error)
	// Mend stores e.Value in place of a value for which Load has returned ErrValueDamaged.
	// It returns that error too if the new value is not as long as the old one was.
	Mend(e Entry) error

	// Discard lets the engine drop, at any later time, the versions that only a read below v
	// could see. That point is zero after each open. It may be lowered, which brings no
	// version back.
	Discard(v Version)
	// Erase frees up to limit versions of r, and returns the key to go on from, or nil when r
	// is done. The caller must never read or write r again.
	Erase(r Range, limit int) (resume []byte, err error)

	// Damage returns the first damage that the engine has found by itself, as when it was
	// opened, or nil. It never blocks.
	Damage() error
	// Verify checks every byte of the part that follows after, even bytes that no read would
	// see. It returns that part and its size. Zero asks for the first part, and is returned
	// once there are no more. The values that need a Load are in no part.
	Verify(after Part) (checked Part, bytes int64, err error)

	// Close flushes all writes and releases the engine.
	Close() error
}
