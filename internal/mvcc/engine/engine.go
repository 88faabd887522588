// Package engine is an ordered store of versioned keys: Badger in production,
// and a version in memory that can crash. It hides Badger's limits and hazards
// and knows nothing of etcd's data model.
package engine

import "math"

// Space is a key space of its own within an engine.
type Space uint64

// Version orders the values of a key. Real versions lie in [1, Latest).
type Version uint64

const (
	// Unversioned writes a value that simply replaces the one before. A key
	// is always written with versions, or always without.
	Unversioned Version = 0
	// Latest reads a key's newest value. It is the only way to read an unversioned key.
	Latest Version = math.MaxInt64 >> 1
)

// Entry is one version of a key. Keys, which are not empty, and values may have any length.
type Entry struct {
	Space   Space
	Key     []byte
	Version Version
	Value   []byte
	Deleted bool
}

// Range is the keys [Start, End) of a space. An empty End means no upper bound.
type Range struct {
	Space      Space
	Start, End []byte
}

// Ticket numbers writes in the order they took effect. It rises across
// restarts for the writes that survived.
type Ticket uint64

// Part names a few megabytes of what an engine has stored.
type Part uint64

// Engine is safe for any goroutine. Every method but Discard may block.
//
// A crash keeps a prefix of all entries ever written, in the order written,
// that includes every flushed write. It can end in the middle of a Write, and
// a reader can see half of one, so state that describes data is written last.
type Engine interface {
	// Write stores the entries, and does not keep their bytes. Writing a
	// version again is allowed only with the same value.
	Write(entries []Entry) (Ticket, error)
	// Flushed is the last write that would survive a power cut, with all before it.
	Flushed() (Ticket, error)
	// Flush returns once all writes so far would survive a power cut.
	Flush() error

	// Get returns the key's newest version at or below at, unless that is a
	// deletion. The caller owns the value.
	Get(space Space, key []byte, at Version) (Entry, bool, error)
	// Scan visits what Get would return for each key of r in ascending order,
	// until visit returns false. An entry's bytes are valid during its visit only.
	Scan(r Range, at Version, visit func(Entry) bool) error
	// History is like Scan, but visits every version at or below at, deletions
	// too, each key's newest first. Versions that Discard gave up may or may not appear.
	History(r Range, at Version, visit func(Entry) bool) error

	// Discard gives up what only a read below v could see. It starts at zero
	// after each open, and may be lowered, which brings nothing back.
	Discard(v Version)
	// Erase frees up to limit versions of r, which is never read or written
	// again, and returns the key to go on from, or nil when r is done.
	Erase(r Range, limit int) (resume []byte, err error)

	// Damage is what the open found wrong with stored bytes that it could do without.
	Damage() error
	// Verify checks every byte of the part that follows another, whether or not
	// any read would still see it. Zero comes before the first and after the last.
	Verify(after Part) (checked Part, bytes int64, err error)

	// Close flushes and releases the engine.
	Close() error
}
