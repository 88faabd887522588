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

// grace delays each expiry. A client counts its TTL from when it hears of a renewal,
// which can be later than when this member applied it.
const grace = 100 * time.Millisecond

// minLongSilence keeps a very short election timeout from making ordinary gaps between
// calls of Observe count as long silences.
const minLongSilence = time.Second

// Timers tracks the leases' deadlines on a lease clock, which runs only while the
// cluster is known to have a leader, because without one nobody can renew. Every member
// keeps its own Timers, so a new leader need not restart any TTL. Whatever a member has
// missed makes its deadlines late, never early.
//
// Any goroutine may use it.
type Timers struct {
	mu         sync.Mutex
	byLease    map[mvcc.LeaseID]timer
	byDeadline *btree.BTreeG[timer]

	// elapsed is what the lease clock read at the time contact, which is the last time that
	// term is known to have had a leader. Leases expire by elapsed alone.
	elapsed time.Duration
	contact time.Time
	term    raftimpl.Term
	// running is false until term has a leader.
	running bool

	// heard is the latest contact that was observed. It is ahead of contact until doubtUntil.
	heard, doubtUntil time.Time
	// longSilence is the gap between two contacts beyond which the later one is doubted.
	longSilence time.Duration
}

type timer struct {
	// deadline is a reading of the lease clock.
	deadline time.Duration
	Expiry
}

// Expiry says that a lease has run out, unless it has had a later renewal than this one.
type Expiry struct {
	ID      mvcc.LeaseID
	Renewal RenewalID
}

// NewTimers returns Timers that track no lease yet.
func NewTimers(electionTimeout time.Duration) *Timers {
	less := func(a, b timer) bool { return cmp.Or(cmp.Compare(a.deadline, b.deadline), cmp.Compare(a.ID, b.ID)) < 0 }
	return &Timers{
		byLease: map[mvcc.LeaseID]timer{}, byDeadline: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true}),
		longSilence: max(electionTimeout, minLongSilence),
	}
}

// Observe advances the lease clock to contact, the last time that the term's leader was
// known to have a quorum. The time from the last contact of one term until the next
// leader is known does not count.
//
// A contact is dated by its arrival. One that ends a long silence may be a message that
// waited in a socket while this member was frozen, from a leader that has died since. So
// such a silence counts only once the leader has been heard for a while after it.
func (t *Timers) Observe(now time.Time, term raftimpl.Term, hasLeader bool, contact time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if term != t.term {
		t.term = term
		t.running = false
	}
	switch {
	case !t.running && hasLeader:
		t.running = true
		t.contact, t.heard, t.doubtUntil = now, now, now
	case t.running && contact.After(t.heard):
		if contact.Sub(t.heard) > t.longSilence {
			t.doubtUntil = contact.Add(t.longSilence)
		}
		t.heard = contact
		if !contact.Before(t.doubtUntil) {
			t.elapsed += contact.Sub(t.contact)
			t.contact = contact
		}
	}
}

// reading returns the most that the lease clock can turn out to have read at now. It
// assumes that the leader has lasted since the last contact, so a TTL that starts from
// it cannot end early.
func (t *Timers) reading(now time.Time) time.Duration {
	if !t.running {
		return t.elapsed
	}
	return t.elapsed + now.Sub(t.contact)
}

// Sync must follow each grant, renewal or revocation of a lease. It restarts the lease's
// timer if the table has the lease, and otherwise removes the timer.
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

// Reset gives every lease in the table its whole TTL. It is for a member that may have
// missed renewals, because it has restarted or installed a snapshot.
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
	from := t.reading(now)
	// MaxTTL is within a few years of the longest Duration, so the sum could overflow.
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

// Due returns up to limit leases that have run out, earliest deadline first. A lease
// stays due until Sync or Reset changes its timer.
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
