package etcdserver

import (
	"context"
	"time"
)

// AutoCompaction says how much history to keep. At most one field is set; with neither, all is kept.
type AutoCompaction struct {
	Period    time.Duration
	Revisions int64
}

// Space looks after a member's disk.
type Space struct{ access access }

// newSpace is called before the loop runs.
func newSpace(_ *process, a access, _ Config) *Space { return &Space{a} }

// guardStore is called for a store, before its loop runs.
func guardStore(*process, Config) {}

// Defragment hurries the freeing of compacted history, and waits for it.
func (s *Space) Defragment(context.Context) error { return nil }

// Limit is the logical size at which writes would be refused: the quota, or else what the disk has room for.
func (s *Space) Limit() int64 { return 0 }
