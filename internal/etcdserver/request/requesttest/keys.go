package requesttest

import (
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func keysOf(l *ledger.Ledger) mvcc.Reader { return &mvcc.Overlay{Tail: l.Tail, Base: &mvcc.Fetched{}} }

// FailingReader is an mvcc.Reader whose every read fails with Err.
type FailingReader struct{ Err error }

// Get implements mvcc.Reader.
func (r FailingReader) Get([]byte, mvcc.Revision, mvcc.Detail) (mvcc.KeyValue, bool, error) {
	return mvcc.KeyValue{}, false, r.Err
}

// Scan implements mvcc.Reader.
func (r FailingReader) Scan(mvcc.Span, mvcc.Revision, mvcc.Detail, func(mvcc.KeyValue) bool) error {
	return r.Err
}

// Count implements mvcc.Reader.
func (r FailingReader) Count(mvcc.Span, mvcc.Revision) ([]mvcc.KeyCount, error) { return nil, r.Err }
