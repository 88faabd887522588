package wal

import (
	"fmt"
	"maps"
	"slices"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	// Upper bounds on what a log and an entry take besides their data, even in
	// a frame of their own. Copying must never produce more than was counted.
	logOverhead   = 2 * disk.SectorBytes
	entryOverhead = 32

	// copyBytes bounds one list of stragglers.
	copyBytes = 4 << 20
)

// withMarks adds to n bytes of records their share of the sectors' marks.
func withMarks(n int64) int64 { return (n*disk.SectorBytes + payloadBytes - 1) / payloadBytes }

// accounts knows which segments each log still needs, and what copying it costs.
type accounts struct {
	logs      map[LogID]*account
	pins      map[uint64]map[LogID]*account // by account.pin; no set is empty
	liveBytes int64                         // the sum of account.bytes
}

type account struct {
	cut     raftimpl.Position
	entries []placement
	bytes   int64
	// pin is the oldest segment needed: the first entry's, or else the last record's.
	pin uint64
}

type placement struct {
	index   raftimpl.Index
	segment uint64
	bytes   int64
}

func newAccounts() accounts {
	return accounts{logs: map[LogID]*account{}, pins: map[uint64]map[LogID]*account{}}
}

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
	l.logs[id], l.pins[pin][id] = a, a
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

// stragglers picks among the logs that pin the oldest segment, once the old
// segments hold twice what is live. Copying everything would then free more
// than it writes, so copying ends, and costs no more than the writes that
// caused it. A large log stalls the writer while it is copied, and is likely
// to be trimmed soon anyway, so it gets twice as long.
func (l *accounts) stragglers(oldest uint64, oldBytes int64) []LogID {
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
		if total += bytes; total > copyBytes && len(ids) > 0 {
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
