package multiregion

import "github.com/hmetcd/hmetcd/internal/mvcc"

// maxListedGarbage keeps a piece's list to 16 KiB.
const maxListedGarbage = 1024

// garbageList remembers what a piece's latest writes have replaced, so that a
// compaction among them need not measure the piece again. The zero value lists nothing.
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

// note takes all the piece's writes in (after, through]. Too many make the list start again beyond them.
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

// compact returns the usage after a compaction. That is known only if all the garbage that stays is listed.
// It must follow a note.
func (l *garbageList) compact(before mvcc.Usage, at mvcc.Revision) (after mvcc.Usage, known bool) {
	after = mvcc.Usage{Bytes: before.Bytes - before.Dead, Keys: before.Keys}
	var kept []garbage
	unlisted := before.Dead
	for _, g := range l.items {
		if unlisted -= g.bytes; g.at > at {
			kept = append(kept, g)
			after.Add(mvcc.Usage{Bytes: g.bytes, Dead: g.bytes, Garbage: g.at})
		}
	}
	l.items = kept
	return after, unlisted == 0 || at+1 >= l.from
}
