package multiregion

import "github.com/hmetcd/hmetcd/mvcc"

// maxListedGarbage keeps a piece's list to 16 KiB.
const maxListedGarbage = 1024

// garbageList remembers what a piece's latest writes have replaced, so that a
// small compaction need not measure the piece again. The zero value lists nothing.
type garbageList struct {
	// from is the first revision whose writes are all listed, or zero.
	from  mvcc.Revision
	items []garbage
}

// garbage is bytes that a compaction at a revision frees.
type garbage struct {
	at    mvcc.Revision
	bytes int64
}

// note takes all the piece's writes after through. Too many make the list start again.
func (l *garbageList) note(writes []mvcc.Write, through mvcc.Revision) {
	if l.from == 0 {
		l.from = through + 1
	}
	for i := range writes {
		if bytes := writes[i].Garbage(); bytes > 0 {
			l.items = append(l.items, garbage{writes[i].Modified, bytes})
		}
		if len(l.items) > maxListedGarbage {
			*l = garbageList{}
			return
		}
	}
}

// compact returns the usage after a compaction. That is known only if all of its garbage is listed.
func (l *garbageList) compact(before mvcc.Usage, at mvcc.Revision) (after mvcc.Usage, known bool) {
	after = mvcc.Usage{Bytes: before.Bytes, Keys: before.Keys}
	var kept []garbage
	for _, g := range l.items {
		if g.at <= at {
			after.Bytes -= g.bytes
		} else {
			kept = append(kept, g)
			after.Add(mvcc.Usage{Garbage: g.at})
		}
	}
	l.items = kept
	return after, l.from != 0 && before.Garbage >= l.from
}
