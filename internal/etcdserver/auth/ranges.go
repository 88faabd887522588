package auth

import (
	"bytes"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const (
	read  = authpb.Permission_READ
	write = authpb.Permission_WRITE
)

// ranges is a set of keys, as spans in order that neither overlap nor touch.
type ranges []mvcc.Span

// merge returns the keys for which permissions allow one kind of access, which is read or write.
func merge(permissions []*authpb.Permission, access authpb.Permission_Type) (merged ranges) {
	for _, p := range slices.SortedFunc(slices.Values(permissions), byKey) {
		span := mvcc.SpanOf(p.Key, p.RangeEnd)
		// Older versions of etcd stored permissions with no key or an empty range, which allow nothing.
		if p.PermType != access && p.PermType != authpb.Permission_READWRITE || len(p.Key) == 0 || span.Empty() {
			continue
		}
		if last := len(merged) - 1; last < 0 || !reaches(merged[last].End, span.Start) {
			merged = append(merged, span)
		} else if !reaches(merged[last].End, span.End) {
			merged[last].End = span.End
		}
	}
	return merged
}

// reaches reports whether one bound is at or beyond another. An empty one is beyond every key.
func reaches(bound, other []byte) bool {
	return len(bound) == 0 || len(other) > 0 && bytes.Compare(bound, other) >= 0
}

// containing returns the span that holds key, if there is one.
func (r ranges) containing(key []byte) (mvcc.Span, bool) {
	i, found := slices.BinarySearchFunc(r, key, func(s mvcc.Span, key []byte) int { return bytes.Compare(s.Start, key) })
	if !found {
		i--
	}
	if i < 0 || !r[i].Contains(key) {
		return mvcc.Span{}, false
	}
	return r[i], true
}
