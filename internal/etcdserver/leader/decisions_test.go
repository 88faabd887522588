package leader

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/etcdserver/sequencer"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/trace"
	"github.com/hmetcd/hmetcd/internal/wire"
)

var (
	quiet = slog.New(slog.DiscardHandler)
	start = time.Unix(1e9, 0)
)

// fakeJournal stands for the sequencer and the journal. Submitted decisions wait until decide.
type fakeJournal struct {
	*journal.State
	submitted []sequencer.Decision
}

func newFakeJournal(members ...journal.Member) *fakeJournal {
	j := &fakeJournal{State: journal.NewState()}
	j.Members = members
	return j
}

func (j *fakeJournal) view() *journal.View         { return &journal.View{Summary: j.Summary} }
func (j *fakeJournal) submit(d sequencer.Decision) { j.submitted = append(j.submitted, d) }
func (j *fakeJournal) apply(e journal.Effect)      { j.Apply(&journal.Record{Effect: e}) }

// decide applies the submitted decisions and then some more, and returns how many made a record.
func (j *fakeJournal) decide(more ...sequencer.Decision) (records int) {
	for _, d := range append(j.submitted, more...) {
		if rec, needed := d.Decide(j.State); needed {
			j.Apply(&rec)
			records++
		}
	}
	j.submitted = nil
	return records
}

// fakeCluster stands for the Raft host and the journal's group.
type fakeCluster struct {
	dead, short []raftimpl.NodeID
	match       map[raftimpl.NodeID]raftimpl.Index
	transferTo  raftimpl.NodeID
}

func (c *fakeCluster) Alive(id raftimpl.NodeID) bool              { return !slices.Contains(c.dead, id) }
func (c *fakeCluster) Status() host.Status                        { return host.Status{Transferring: c.transferTo != 0} }
func (c *fakeCluster) Match(id raftimpl.ReplicaID) raftimpl.Index { return c.match[id.Node] }
func (c *fakeCluster) TransferLeadership(to raftimpl.NodeID)      { c.transferTo = to }

func (c *fakeCluster) Space(id raftimpl.NodeID) raftimpl.Space {
	if slices.Contains(c.short, id) {
		return raftimpl.SpaceShort
	}
	return raftimpl.SpaceAmple
}

func TestAnExpiryYieldsToARenewalThatCameFirst(t *testing.T) {
	j := newFakeJournal()
	renew := func() (expiry sequencer.Decision) {
		j.apply(journal.Renew{Lease: 1, TTL: 5})
		l, _ := j.Leases.Get(1)
		return expireLease(lease.Expiry{ID: 1, Renewal: l.Renewal})
	}
	overtaken, due := renew(), renew()
	expect.Equal(t, "records of an overtaken expiry", j.decide(overtaken), 0)

	j.Leases.Attach(lease.Key{Lease: 1, Key: []byte("k"), Size: 1})
	corrupt := journal.Alarm{Member: 1, Type: pb.AlarmType_CORRUPT}
	j.apply(journal.SetAlarm{Alarm: corrupt, Raised: true})
	expect.Equal(t, "records of an expiry during a CORRUPT alarm", j.decide(due), 0)
	j.apply(journal.SetAlarm{Alarm: corrupt})

	expect.Equal(t, "records of a due expiry and its repeat", j.decide(due, due), 1)
	expect.Equal(t, "the lease exists", j.Leases.Exists(1), false)
	expect.Equal(t, "the revision after its key was deleted", j.Revision, mvcc.FirstRevision+1)

	renew()
	expect.Equal(t, "records of expiries of an earlier lease with this ID", j.decide(overtaken, due), 0)
}

func TestAMemberAddedMeanwhileHoldsBackAnUpgrade(t *testing.T) {
	j := newFakeJournal(journal.Member{ID: 1}, journal.Member{ID: 2})
	u := &formatUpgrade{view: j.view, submit: j.submit, logger: quiet}
	u.Upgrade(wire.Format2, []raftimpl.NodeID{1, 9})
	expect.Equal(t, "records while member 2 has not been asked", j.decide(), 0)
	expect.Equal(t, "the format", u.Format(), wire.Format1)

	for range 2 {
		u.Upgrade(wire.Format2, []raftimpl.NodeID{1, 2, 9})
	}
	expect.Equal(t, "records of an upgrade and its repeat", j.decide(), 1)
	expect.Equal(t, "the format", u.Format(), wire.Format2)
}

func TestTheCorruptionAlarmIsRaisedOnce(t *testing.T) {
	j := newFakeJournal()
	c := &corruptionAlarm{view: j.view, submit: j.submit, logger: quiet}
	c.Corrupt(3)
	c.Corrupt(3)
	expect.Equal(t, "records", j.decide(), 1)
	expect.Equal(t, "the alarm", j.Alarms[0], journal.Alarm{Member: 3, Type: pb.AlarmType_CORRUPT})
	c.Corrupt(3)
	expect.Equal(t, "decisions while it is raised", len(j.submitted), 0)
}

func newMembership(j *fakeJournal, c *fakeCluster) *membership {
	return &membership{self: 1, nodes: c, group: c, view: j.view, submit: j.submit}
}

func TestAMemberSettlesOnlyInTheRoleThatTheDriverSaw(t *testing.T) {
	j := newFakeJournal(journal.Member{ID: 2, Learner: true, Stage: multiregion.Joining})
	m := newMembership(j, &fakeCluster{})
	asLearner := m.Members()[0]
	m.Joined(asLearner)
	expect.Equal(t, "records", j.decide(), 1)
	expect.Equal(t, "the stage", j.Members[0].Stage, multiregion.Settled)

	j.apply(journal.Member{ID: 2, Stage: multiregion.Joining})
	m.Joined(asLearner)
	expect.Equal(t, "records of a report from before the promotion", j.decide(), 0)
}

func TestADrainedMemberGoesOnlyIfTheRestKeepALiveQuorum(t *testing.T) {
	j := newFakeJournal(journal.Member{ID: 1}, journal.Member{ID: 2}, journal.Member{ID: 3}, journal.Member{ID: 4, Learner: true})
	m := newMembership(j, &fakeCluster{dead: []raftimpl.NodeID{3}})
	m.Drained(2)
	expect.Equal(t, "removals of the live member first", j.decide(), 0)
	m.Drained(3)
	m.Drained(3)
	m.Drained(2)
	expect.Equal(t, "removals with the dead member first", j.decide(), 2)
	expect.Equal(t, "members left", len(j.Members), 2)
}

func TestADrainedLeaderHandsOverToTheLiveVoterWithTheLongestLog(t *testing.T) {
	j := newFakeJournal(journal.Member{ID: 1, Stage: multiregion.Leaving},
		journal.Member{ID: 2}, journal.Member{ID: 3}, journal.Member{ID: 4}, journal.Member{ID: 5, Learner: true})
	c := &fakeCluster{dead: []raftimpl.NodeID{4}, match: map[raftimpl.NodeID]raftimpl.Index{1: 9, 2: 5, 3: 7, 4: 9, 5: 9}}
	newMembership(j, c).Drained(1)
	expect.Equal(t, "the next leader", c.transferTo, 3)
	expect.Equal(t, "decisions", len(j.submitted), 0)
}

func TestALearnerHasCaughtUpWithNineTenthsOfTheLogIfItIsWell(t *testing.T) {
	c := &fakeCluster{dead: []raftimpl.NodeID{4}, short: []raftimpl.NodeID{5}, match: map[raftimpl.NodeID]raftimpl.Index{2: 90, 3: 89, 4: 100, 5: 100}}
	m := &membership{nodes: c, group: c, view: func() *journal.View { return &journal.View{Applied: raftimpl.Position{Index: 100}} }}
	for id := range c.match {
		if got := m.hasCaughtUp(id); got != (id == 2) {
			t.Errorf("hasCaughtUp(%d) = %v", id, got)
		}
	}
}

func TestOnlyTheAlarmsOfAShortageAreCleared(t *testing.T) {
	for _, format := range []wire.Format{wire.Format1, wire.Format2} {
		j, now := newFakeJournal(), start
		j.Format = format
		var events []trace.Kind
		a := &shortageAlarms{
			view: j.view, submit: j.submit, nodes: &fakeCluster{short: []raftimpl.NodeID{1, 2}}, now: func() time.Time { return now },
			logger: quiet, trace: func(e trace.Event) { events = append(events, e.Kind) },
		}
		j.apply(journal.SetAlarm{Alarm: journal.NoSpace(3), Raised: true})
		for range 2 {
			a.RaiseShortage([]raftimpl.NodeID{1, 2, 3})
		}
		expect.Equal(t, "alarms raised", j.decide(), 2)
		a.ClearShortage([]raftimpl.NodeID{2})
		expect.Equal(t, "alarms cleared while node 2 is short", j.decide(), 1)
		a.ClearShortage(nil)
		expect.Equal(t, "alarms cleared afterwards", j.decide(), 1)
		expect.Equal(t, "only the operator's alarm is left", slices.Equal(j.Alarms, []journal.Alarm{journal.NoSpace(3)}), true)
		want := []trace.Kind{trace.ShortageAlarmRaised, trace.ShortageAlarmRaised, trace.ShortageAlarmCleared, trace.ShortageAlarmCleared}
		expect.Equal(t, "each change was traced once", slices.Equal(events, want), true)

		j.apply(journal.SetAlarm{Alarm: journal.NoSpace(3)})
		a.RaiseShortage([]raftimpl.NodeID{1})
		expect.Equal(t, "alarms raised just after a disarm", j.decide(), 0)
		now = now.Add(disarmGrace)
		a.RaiseShortage([]raftimpl.NodeID{1})
		expect.Equal(t, "alarms raised after the grace", j.decide(), 1)
	}
}

func TestAnUpgradeRecordsTheCauseOfAnEarlierLeadersAlarm(t *testing.T) {
	j, short := newFakeJournal(), []raftimpl.NodeID{1}
	a := &shortageAlarms{view: j.view, submit: j.submit, nodes: &fakeCluster{short: short}, now: func() time.Time { return start }, logger: quiet}
	j.apply(journal.SetAlarm{Alarm: journal.NoSpace(1), Raised: true})
	a.RaiseShortage(short)
	expect.Equal(t, "records under format 1", j.decide(), 0)
	j.apply(journal.Upgrade{Format: wire.Format2})
	a.RaiseShortage(short)
	expect.Equal(t, "records under format 2", j.decide(), 1)
	expect.Equal(t, "the alarm stands for a shortage", j.IsShortage(journal.NoSpace(1)), true)
}

func (j *fakeJournal) rememberRetry(created time.Time) {
	j.Apply(&journal.Record{Retry: &journal.Retry{Created: created.UnixMilli()}})
}

func TestRequestIDsAreForgottenAfterTheirWindow(t *testing.T) {
	j, e := newFakeJournal(), retryExpiry{logger: quiet}
	for _, after := range []time.Duration{0, forgetStep / 2, 10 * time.Second} {
		j.rememberRetry(start.Add(after))
	}
	now := start.Add(journal.DedupWindow + forgetStep)
	_, due := e.due(j.State, now, now)
	expect.Equal(t, "due within a step of the window's end", due, false)

	now = now.Add(time.Millisecond)
	forget, due := e.due(j.State, now, now)
	expect.Equal(t, "due after that", due, true)
	expect.Equal(t, "the span's start under format 1", forget.From, 0)
	j.apply(forget)
	expect.Equal(t, "IDs left", j.Retries.Len(), 1)
}

func TestNoRequestIDIsForgottenForAWindowAfterTheClockIsSet(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, -time.Hour} {
		j, e := newFakeJournal(), retryExpiry{logger: quiet}
		j.Format = wire.Format2
		j.rememberRetry(start)
		e.due(j.State, start, start)
		pause := journal.DedupWindow + journal.MaxClockSkew
		for _, after := range []time.Duration{0, pause - 1, pause} {
			_, due := e.due(j.State, start.Add(after), start.Add(after+step))
			expect.Equal(t, "due "+after.String()+" after a step of "+step.String(), due, after == pause)
		}
	}
}

func TestTheSafePointFollowsEachCompactionAfterItsWait(t *testing.T) {
	j, tracker := newFakeJournal(), newSafePointTracker()
	j.apply(journal.Compact{Revision: 10})
	tracker.noteCompaction(start, &j.Summary)
	j.apply(journal.Compact{Revision: 20, DropPrevKV: true})
	tracker.noteCompaction(start.Add(time.Second), &j.Summary)
	tracker.noteCompaction(start.Add(time.Minute), &j.Summary)

	due := start.Add(keepCompacted + 1)
	expect.Equal(t, "the safe point during the wait", tracker.highest(due.Add(-1), j.State), 0)
	expect.Equal(t, "the safe point after the first wait", tracker.highest(due, j.State), 9)
	expect.Equal(t, "the safe point after the second wait", tracker.highest(due.Add(time.Second), j.State), 20)

	j.apply(journal.AdvanceSafePoint{SafePoint: 20})
	tracker.noteCompaction(due, &j.Summary)
	expect.Equal(t, "compactions still pending", len(tracker.pending), 0)
}

func TestNoticesHurryAndHoldTheSafePoint(t *testing.T) {
	j, tracker := newFakeJournal(), newSafePointTracker()
	j.apply(journal.Compact{Revision: 10})
	tracker.noteNotice(start, 1, SafePointNotice{Held: Unheld, Unused: 50})
	expect.Equal(t, "the safe point when no request needs old versions", tracker.highest(start, j.State), 9)

	tracker.noteNotice(start, 2, SafePointNotice{Held: 4})
	expect.Equal(t, "the safe point under a hold", tracker.highest(start, j.State), 4)
	expect.Equal(t, "the safe point after the hold has lapsed", tracker.highest(start.Add(holdTimeout), j.State), 9)
	tracker.noteNotice(start, 2, SafePointNotice{Held: Unheld})
	expect.Equal(t, "the safe point after the hold is released", tracker.highest(start, j.State), 9)

	j.rememberRetry(start)
	expect.Equal(t, "the safe point while an application may repeat a request", tracker.highest(start, j.State), 0)
}
