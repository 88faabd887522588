package mvcc

// slab hands out small pieces of larger allocations, for a scan that would otherwise spend much of
// its time allocating. A piece keeps its whole allocation in memory, so those grow only as far as
// the pieces so far have been used, and stay small. The zero value is ready for use.
type slab[T any] struct {
	free []T
	next int
}

// take returns n zero elements. An allocation has at most limit of them, unless n is more.
func (s *slab[T]) take(n, limit int) []T {
	if len(s.free) < n {
		s.free = make([]T, max(n, s.next))
		s.next = min(2*len(s.free), limit)
	}
	piece := s.free[:n:n]
	s.free = s.free[n:]
	return piece
}
