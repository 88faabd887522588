package local

import "github.com/hmetcd/hmetcd/internal/mvcc"

// maxListedGarbage keeps a subrange's list to 16 KiB.
const maxListedGarbage = 1024

// garbageList remembers the sizes of the versions that a subrange's latest
// writes have replaced. With it, a compaction at one of those writes can work out
// the subrange's new size without a scan. The zero value lists nothing.
type garbageList struct {
	// from is the first revision whose writes are all listed, or zero.
	from  mvcc.Revision
	items []garbage
}

// garbage is a number of bytes that a compaction at a revision, or a later one, frees.
type garbage struct {
	at    mvcc.Revision
	bytes int64
}

// note must be given all the subrange's writes in (after, through]. If they
// overflow the list, it is emptied and starts again after them.
func (l *garbageList) note(writes []mvcc.Write, after, through mvcc.Revision) {
	if l.from == 0 {
		l.from = after + 1
	}
	for i := range writes {
		if bytes := writes[i].Garbage(); bytes > 0 {
			l.items = append(l.items, garbage{writes[i].Modified, bytes})
		}
		if len(l.items) > maxListedGarbage {
			*l = garbageList{from: through + 1}
			return
		}
	}
}

// compact returns the usage after a compaction. That is known only if all the
// garbage that the compaction keeps is listed. A call of note must come first.
func (l *garbageList) compact(before mvcc.Usage, at mvcc.Revision) (after mvcc.Usage, known bool) {
	after = mvcc.Usage{Bytes: before.Bytes - before.Dead, Keys: before.Keys}
	var kept []garbage
	unlisted := before.Dead
	for _, g := range l.items {
		unlisted -= g.bytes
		if g.at > at {
			kept = append(kept, g)
			after.Add(mvcc.Usage{Bytes: g.bytes, Dead: g.bytes, Garbage: g.at})
		}
	}
	l.items = kept
	return after, unlisted == 0 || at+1 >= l.from
}
