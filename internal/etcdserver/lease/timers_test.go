package lease

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	tick            = 50 * time.Millisecond
	electionTimeout = time.Second
)

// member drives Timers as a member of a cluster whose leader comes and goes.
type member struct {
	*Timers
	table        *Table
	now, contact time.Time
	term         raftimpl.Term
	// led is the time for which the cluster has really had a leader.
	led time.Duration
}

func newMember() *member {
	m := &member{Timers: NewTimers(electionTimeout), table: NewTable(), now: time.Unix(1e9, 0)}
	m.elect()
	return m
}

func (m *member) elect() {
	m.term, m.contact = m.term+1, m.now
	m.Observe(m.now, m.term, true, m.contact)
}

// lead lets time pass under a leader, of which the member may hear nothing.
func (m *member) lead(d time.Duration, heard bool) {
	if d > electionTimeout {
		// A leader that is heard at the end of a long time has been heard before that too.
		m.pass(d-electionTimeout, heard)
		d = electionTimeout
	}
	m.pass(d, heard)
}

func (m *member) pass(d time.Duration, heard bool) {
	m.now = m.now.Add(d)
	m.led += d
	if heard {
		m.contact = m.now
	}
	m.Observe(m.now, m.term, true, m.contact)
}

// outage loses the leader, which goes unnoticed at first, and fails one election.
func (m *member) outage(d time.Duration) {
	for i := range 3 {
		m.now = m.now.Add(d / 3)
		if i == 2 {
			m.term++
		}
		m.Observe(m.now, m.term, i == 0, m.contact)
	}
}

func (m *member) renew(id mvcc.LeaseID, ttl int64) {
	m.table.Renew(id, ttl)
	m.Sync(m.now, m.table, id)
}

func (m *member) expectDue(t *testing.T, limit int, want ...mvcc.LeaseID) {
	t.Helper()
	var got []mvcc.LeaseID
	for _, e := range m.Due(limit) {
		got = append(got, e.ID)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("after %v with a leader, %v are due, want %v", m.led, got, want)
	}
}

func TestAnElectionNeitherRestartsATTLNorCountsAgainstIt(t *testing.T) {
	m := newMember()
	m.renew(1, 10)
	m.lead(6*time.Second, true)
	m.outage(time.Hour)
	m.expectDue(t, 9)
	m.elect()
	if left, found := m.Remaining(m.now, 1); !found || left != 4*time.Second {
		t.Fatalf("%v is left, want 4s", left)
	}
	m.lead(4*time.Second, true)
	m.expectDue(t, 9)
	m.lead(grace, true)
	m.expectDue(t, 9, 1)
}

func TestDueIsOldestFirstAndLimited(t *testing.T) {
	m := newMember()
	for id, ttl := range []int64{3, 1, 2, 1, 9} {
		m.renew(mvcc.LeaseID(id), ttl)
	}
	m.lead(5*time.Second, true)
	m.expectDue(t, 9, 1, 3, 2, 0)
	m.expectDue(t, 2, 1, 3)
	m.expectDue(t, 0)
}

// thaw ends a freeze of the member, which then finds a message of the leader in its socket.
func (m *member) thaw(after time.Duration) {
	m.now = m.now.Add(after)
	m.contact = m.now
	m.Observe(m.now, m.term, true, m.contact)
}

func TestAMessageThatWaitedOutAFreezeSpendsNoTTL(t *testing.T) {
	for freezes := 1; freezes <= 3; freezes++ {
		m := newMember()
		m.renew(1, 10)
		m.lead(4*time.Second, true)
		for range freezes {
			m.thaw(time.Minute)
			m.thaw(tick)
			m.expectDue(t, 9)
		}
		m.elect()
		if left, _ := m.Remaining(m.now, 1); left != 6*time.Second {
			t.Errorf("after %d freezes without a leader, %v are left, want 6s", freezes, left)
		}
	}
}

func TestAFreezeCountsOnceTheLeaderIsSeenToHaveOutlivedIt(t *testing.T) {
	m := newMember()
	m.renew(1, 10)
	m.thaw(time.Minute)
	m.lead(electionTimeout-tick, true)
	m.expectDue(t, 9)
	m.lead(tick, true)
	m.expectDue(t, 9, 1)
}

func TestTheLongestTTLDoesNotWrapOnAnOldMember(t *testing.T) {
	m := newMember()
	m.lead(10*365*24*time.Hour, true)
	m.renew(1, MaxTTL)
	m.expectDue(t, 9)
}

func TestLeasesEndNeitherEarlyNorMuchLate(t *testing.T) {
	for seed := range uint64(30) {
		r, m := rand.New(rand.NewPCG(seed, 0)), newMember()
		// Each lease must end between these two amounts of time with a leader.
		earliest, latest := map[mvcc.LeaseID]time.Duration{}, map[mvcc.LeaseID]time.Duration{}
		ended := 0
		for range 2000 {
			id, unheard := mvcc.LeaseID(1+r.IntN(5)), m.now.Sub(m.contact)
			switch action := r.IntN(200); {
			case action < 12:
				ttl := 1 + r.Int64N(3)
				m.renew(id, ttl)
				earliest[id] = m.led + time.Duration(ttl)*time.Second
				latest[id] = earliest[id] + grace
			case action < 14:
				m.table.Revoke(id)
				m.Sync(m.now, m.table, id)
			case action < 18:
				m.outage(time.Duration(r.Int64N(int64(time.Minute))))
				m.elect()
				for id := range latest {
					latest[id] += unheard
				}
			case action == 18:
				// A snapshot brings a renewal that the member did not see.
				m.table.Renew(id, 2)
				m.Reset(m.now, m.table)
				for l := range m.table.All() {
					earliest[l.ID] = m.led + time.Duration(l.TTL)*time.Second
					latest[l.ID] = earliest[l.ID] + grace
				}
			default:
				m.lead(tick, r.IntN(3) > 0)
			}

			due := m.Due(9)
			for l := range m.table.All() {
				i := slices.Index(due, Expiry{l.ID, l.Renewal})
				if i >= 0 && m.led < earliest[l.ID] || i < 0 && m.led-m.now.Sub(m.contact) >= latest[l.ID] {
					t.Fatalf("seed %d: at %v, due is %v for a lease that ends in [%v, %v]", seed, m.led, i >= 0, earliest[l.ID], latest[l.ID])
				}
				if i >= 0 {
					due, ended = slices.Delete(due, i, i+1), ended+1
				}
			}
			if len(due) > 0 {
				t.Fatalf("seed %d: %v were renewed or revoked, but are due", seed, due)
			}
		}
		if ended == 0 {
			t.Fatalf("seed %d: no lease ran out", seed)
		}
	}
}
