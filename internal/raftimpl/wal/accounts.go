package wal

import (
	"fmt"
	"maps"
	"slices"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	// These are upper bounds on what a log and an entry take besides their data, even in a frame of
	// their own. A rewritten log must never take more than was counted for it, or rewriting might
	// never end.
	logOverhead   = 2 * disk.SectorBytes
	entryOverhead = 32

	// copyBytes bounds the logs in one result of LogsToRewrite.
	copyBytes = 4 << 20
)

// withMarks returns the bytes that n bytes of records take on disk, with their share of the sectors' marks.
func withMarks(n int64) int64 { return (n*disk.SectorBytes + payloadBytes - 1) / payloadBytes }

// accounts tracks which segments each log still needs, and how many bytes it would take to write that log again.
type accounts struct {
	logs map[LogID]*account
	// pins groups the logs by the oldest segment that they need. No group is empty.
	pins      map[uint64]map[LogID]*account
	liveBytes int64 // the sum of account.bytes
}

// account is what accounts knows of one log. It holds no data of the entries.
type account struct {
	cut     raftimpl.Position
	entries []placement
	bytes   int64
	// pin is the oldest segment that the log needs. That is the one with its first entry or, if it
	// has no entries, the one with its last record.
	pin uint64
}

// placement says which segment holds an entry, and how much the entry takes.
type placement struct {
	index   raftimpl.Index
	segment uint64
	bytes   int64
}

func newAccounts() accounts {
	return accounts{logs: map[LogID]*account{}, pins: map[uint64]map[LogID]*account{}}
}

// needs reports whether a segment is the oldest that some log needs.
func (l *accounts) needs(segment uint64) bool { return l.pins[segment] != nil }

// check panics on an update that would make the WAL unreadable.
func (l *accounts) check(u Update) {
	if u.Op > Drop {
		panic(fmt.Sprintf("wal: unknown operation %d", u.Op))
	}
	if u.Op == Drop || len(u.Entries) == 0 {
		return
	}
	last := u.Cut.Index
	if a := l.logs[u.ID]; a != nil && u.Op == Append {
		last = max(last, a.cut.Index+raftimpl.Index(len(a.entries)))
	}
	if u.Entries[0].Index > last+1 || !consecutive(u.Entries) {
		panic(fmt.Sprintf("wal: entries from %d leave a gap in the log of group %d, which ends at %d",
			u.Entries[0].Index, u.ID.Group, last))
	}
}

// record accounts for an update that is in segment, and returns the log's cut.
func (l *accounts) record(u Update, segment uint64) raftimpl.Position {
	if u.Op != Append {
		l.forget(u.ID)
	}
	if u.Op == Drop {
		return raftimpl.Position{}
	}
	a := l.logs[u.ID]
	if a == nil {
		a = &account{cut: u.Cut, bytes: logOverhead}
		l.add(u.ID, a, segment)
	}
	before := a.bytes
	a.append(u.Log, segment)
	l.liveBytes += a.bytes - before
	if pin := a.oldest(segment); pin != a.pin {
		l.forget(u.ID)
		l.add(u.ID, a, pin)
	}
	return a.cut
}

func (l *accounts) add(id LogID, a *account, pin uint64) {
	if l.pins[pin] == nil {
		l.pins[pin] = map[LogID]*account{}
	}
	a.pin = pin
	l.logs[id] = a
	l.pins[pin][id] = a
	l.liveBytes += a.bytes
}

func (l *accounts) forget(id LogID) {
	a := l.logs[id]
	if a == nil {
		return
	}
	l.liveBytes -= a.bytes
	delete(l.logs, id)
	delete(l.pins[a.pin], id)
	if len(l.pins[a.pin]) == 0 {
		delete(l.pins, a.pin)
	}
}

// logsToRewrite picks among the logs that need the oldest segment. It picks none until oldBytes, the
// size of the old segments, is more than twice what all logs need. Rewriting every log would then
// free more than it writes. So the rewriting comes to an end, and costs no more than the writes that
// caused it.
//
// A large log stalls the writer while it is rewritten, and is likely to be cut soon anyway. So it is
// picked only once the old segments are twice as large again.
func (l *accounts) logsToRewrite(oldest uint64, oldBytes int64) []LogID {
	if oldBytes <= 2*l.liveBytes {
		return nil
	}
	var ids []LogID
	var total int64
	pins := l.pins[oldest]
	for _, id := range slices.SortedFunc(maps.Keys(pins), LogID.Compare) {
		bytes := pins[id].bytes
		if bytes > copyBytes && oldBytes <= 4*l.liveBytes {
			continue
		}
		total += bytes
		if total > copyBytes && len(ids) > 0 {
			break
		}
		ids = append(ids, id)
	}
	return ids
}

func (a *account) oldest(lastRecord uint64) uint64 {
	if len(a.entries) == 0 {
		return lastRecord
	}
	return a.entries[0].segment
}

func (a *account) append(l Log, segment uint64) {
	for n := len(a.entries); len(l.Entries) > 0 && n > 0 && a.entries[n-1].index >= l.Entries[0].Index; n-- {
		a.bytes -= a.entries[n-1].bytes
		a.entries = a.entries[:n-1]
	}
	for _, e := range l.Entries {
		p := placement{index: e.Index, segment: segment, bytes: withMarks(entryOverhead + int64(len(e.Data)))}
		a.bytes += p.bytes
		a.entries = append(a.entries, p)
	}
	if l.Cut.Index > a.cut.Index {
		a.cut = l.Cut
	}
	for len(a.entries) > 0 && a.entries[0].index <= a.cut.Index {
		a.bytes -= a.entries[0].bytes
		a.entries = a.entries[1:]
	}
}
