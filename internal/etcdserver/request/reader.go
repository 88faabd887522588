package request

import (
	"cmp"
	"context"
	"errors"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Reader reads the keys of a view, from the regions and the tail.
type Reader struct {
	waiter     *Waiter
	views      *Views
	authorizer *Authorizer
	keysOf     func(context.Context, *journal.View) mvcc.Reader
}

// NewReader is given the function that opens the keys of a view. Its readers fail
// with multiregion.ErrUnavailable while no replica can serve them.
func NewReader(w *Waiter, v *Views, a *Authorizer, keysOf func(context.Context, *journal.View) mvcc.Reader) *Reader {
	return &Reader{waiter: w, views: v, authorizer: a, keysOf: keysOf}
}

// Read runs read on the keys of a view, and charges what it reads to ctx's reservation of memory.
//
// It runs read again in two cases: while no replica can serve it, as when they are
// all catching up, and after it has had to wait for memory. Each later attempt uses
// the latest view, because holding the old one would keep its tail in memory.
//
// A later view may have keys that were written after the caller lost its permission,
// so need is checked in each view. need is nil for a read at a fixed revision that
// has been allowed already.
func (r *Reader) Read(ctx context.Context, view *journal.View, need Need, read func(mvcc.Snapshot) error) error {
	reservation := admission.From(ctx)
	return r.waiter.Retry(ctx, func() (bool, error) {
		err := reservation.Run(ctx, func() error {
			v := cmp.Or(view, r.views.Latest())
			view = nil
			if need != nil {
				if _, err := r.authorizer.check(ctx, v, need); err != nil {
					return err
				}
			}
			return read(mvcc.Snapshot{Reader: r.keysOf(ctx, v), Revision: v.Revision, Compacted: v.Compacted, Meter: reservation})
		})
		return !errors.Is(err, multiregion.ErrUnavailable), err
	})
}
