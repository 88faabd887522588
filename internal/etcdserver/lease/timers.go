package lease

import (
	"cmp"
	"math"
	"sync"
	"time"

	"github.com/tidwall/btree"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// grace covers the time between this member's applying a renewal and the
// client's hearing of it from another.
const grace = 100 * time.Millisecond

// Timers tracks the leases' deadlines on a clock that runs only while the
// cluster is known to have a leader, since without one nobody can renew. Every
// member keeps its own, so a new leader restarts no lease. Whatever a member
// has missed makes its deadlines late, never early. Any goroutine may use it.
type Timers struct {
	mu         sync.Mutex
	byLease    map[mvcc.LeaseID]timer
	byDeadline *btree.BTreeG[timer]

	// The clock read elapsed at contact, when term last had a leader for sure.
	elapsed time.Duration
	contact time.Time
	term    raftimpl.Term
	running bool // false until the term has a leader
}

type timer struct {
	deadline time.Duration
	Expiry
}

// Expiry says that a lease ran out, unless its stamp has changed since.
type Expiry struct {
	ID      mvcc.LeaseID
	Renewal RenewalID
}

// NewTimers returns timers for no lease.
func NewTimers() *Timers {
	less := func(a, b timer) bool { return cmp.Or(cmp.Compare(a.deadline, b.deadline), cmp.Compare(a.ID, b.ID)) < 0 }
	return &Timers{byLease: map[mvcc.LeaseID]timer{}, byDeadline: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})}
}

// Observe advances the clock to contact, the last time that the term's leader
// was known to have a quorum. The time between two terms is left out.
func (t *Timers) Observe(now time.Time, term raftimpl.Term, hasLeader bool, contact time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if term != t.term {
		t.term, t.running = term, false
	}
	switch {
	case !t.running && hasLeader:
		t.running, t.contact = true, now
	case t.running && contact.After(t.contact):
		t.elapsed += contact.Sub(t.contact)
		t.contact = contact
	}
}

// reading is the most that the clock can turn out to have read at now.
func (t *Timers) reading(now time.Time) time.Duration {
	if !t.running {
		return t.elapsed
	}
	return t.elapsed + now.Sub(t.contact)
}

// Sync makes a lease's timer agree with the table, starting it anew if the
// lease was granted or renewed.
func (t *Timers) Sync(now time.Time, table *Table, id mvcc.LeaseID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old, found := t.byLease[id]; found {
		t.byDeadline.Delete(old)
		delete(t.byLease, id)
	}
	if l, found := table.Get(id); found {
		t.start(now, l)
	}
}

// Reset gives every lease its whole TTL, for a member that missed renewals.
func (t *Timers) Reset(now time.Time, table *Table) {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.byLease)
	t.byDeadline.Clear()
	for l := range table.All() {
		t.start(now, l)
	}
}

func (t *Timers) start(now time.Time, l Lease) {
	// MaxTTL is within a few years of the longest Duration.
	from := t.reading(now)
	started := timer{from + min(time.Duration(l.TTL)*time.Second, math.MaxInt64-from), Expiry{l.ID, l.Renewal}}
	t.byLease[l.ID] = started
	t.byDeadline.Set(started)
}

// Remaining returns what is left of a lease's TTL, if it has a timer.
func (t *Timers) Remaining(now time.Time, id mvcc.LeaseID) (time.Duration, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l, found := t.byLease[id]
	return max(0, l.deadline-t.reading(now)), found
}

// Due returns up to limit leases that have run out, longest ago first.
func (t *Timers) Due(limit int) (due []Expiry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byDeadline.Scan(func(l timer) bool {
		if len(due) >= limit || l.deadline > t.elapsed-grace {
			return false
		}
		due = append(due, l.Expiry)
		return true
	})
	return due
}
