package local

import (
	"sync"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Health says how far a subrange can be trusted. The values are part of the peer protocol.
type Health byte

const (
	// Healthy is a subrange in a store where no damage has been found.
	Healthy Health = iota
	// Suspect is a subrange in a store that has damage elsewhere. A bad block can hide its neighbours' records.
	Suspect
	// Corrupt is a subrange in which damage has been found.
	Corrupt
)

// corruptRanges are the stored spans in which damage has been found. They are kept by
// key and generation, so they follow the data through splits and merges, and do
// not apply to a snapshot that replaces it. They are not stored: after a restart
// the scrubber finds them again. Any goroutine may use them.
type corruptRanges struct {
	// mu is held while generations is replaced. Readers do not take it.
	mu sync.Mutex
	// generations maps a key to the generation in which it is corrupt, or to zero.
	generations atomic.Pointer[mvcc.SpanMap[mvcc.Generation]]
}

func (c *corruptRanges) overlaps(x mvcc.StoredSpan) bool {
	if generations := c.generations.Load(); generations != nil {
		for _, g := range generations.Within(x.Span) {
			if g == x.Generation {
				return true
			}
		}
	}
	return false
}

// add records a stored span and returns true, unless it overlaps one that is recorded already.
func (c *corruptRanges) add(x mvcc.StoredSpan) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.overlaps(x) {
		return false
	}
	generations := mvcc.NewSpanMap(mvcc.Generation(0))
	if old := c.generations.Load(); old != nil {
		generations = old.Clone()
	}
	generations.Set(x.Span.Clone(), x.Generation)
	c.generations.Store(&generations)
	return true
}
