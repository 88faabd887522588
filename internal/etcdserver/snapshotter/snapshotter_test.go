package snapshotter

import (
	"context"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/leader"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/etcdserver/retention"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// rig is a Snapshotter on a fake member, with a disk whose free space the test sets. It is the member's Pause too.
type rig struct {
	*Snapshotter
	t    *testing.T
	room atomic.Int64
	// held is the hold that the member last announced.
	held atomic.Int64

	serving      context.Context
	outlookBytes int64
	catchingUp   atomic.Bool
}

func newRig(t *testing.T, m *requesttest.Member) *rig {
	r := &rig{t: t, serving: t.Context()}
	r.room.Store(1 << 40)
	dir := t.TempDir()
	scratch, err := NewScratchSpace(filepath.Join(dir, "scratch"), dir, dir, func(string) (int64, error) { return r.room.Load(), nil })
	expect.Error(t, err, nil)
	holds := retention.NewHolds(m.Loop, func(n leader.SafePointNotice) { r.held.Store(int64(n.Held)) })
	r.Snapshotter = New(m.Path, Config{Scratch: scratch, Holds: holds, Pause: r, LocalKeysOf: m.KeysOf, Logger: slog.New(slog.DiscardHandler)})
	return r
}

func (r *rig) Serving() context.Context { return r.serving }

func (r *rig) Outlook() multiregion.Outlook {
	return multiregion.Outlook{Share: multiregion.Share{Bytes: r.outlookBytes}}
}

func (r *rig) CatchUp() func() {
	r.catchingUp.Store(true)
	return func() { r.catchingUp.Store(false) }
}

func (r *rig) pause() {
	ctx, cancel := context.WithCancel(r.serving)
	cancel()
	r.serving = ctx
}

func sendNothing(context.Context) error { return nil }

// save takes a snapshot that is built by build, and sent nowhere.
func (r *rig) save(ctx context.Context, build func(context.Context, backup.Source) error) error {
	return r.Save(ctx, func(ctx context.Context, from backup.Source, _ *backup.Scratch) error { return build(ctx, from) }, sendNothing)
}

func (r *rig) contents(ctx context.Context) (c backup.Contents, err error) {
	err = r.save(ctx, func(_ context.Context, from backup.Source) error {
		c = from.Contents()
		return nil
	})
	return c, err
}

func TestASnapshotCatchesUpIfItCan(t *testing.T) {
	for name, test := range map[string]struct {
		noQuorum, noLeader bool
		want               mvcc.Revision
		rounds             int
	}{
		"with a quorum":    {want: 2, rounds: 1},
		"without a quorum": {noQuorum: true, want: 1, rounds: 1},
		"without a leader": {noQuorum: true, noLeader: true, want: 1},
	} {
		t.Run(name, func(t *testing.T) {
			requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
				m.Lag()
				m.Put("k", "v")
				if test.noQuorum {
					m.LoseQuorum()
				}
				if test.noLeader {
					m.Leadership.Set(0, requesttest.Term)
				}
				contents, err := newRig(t, m).contents(t.Context())
				expect.Error(t, err, nil)
				expect.Equal(t, "the revision", contents.Revision, test.want)
				expect.Equal(t, "ReadIndex rounds", m.Rounds(), test.rounds)
			})
		})
	}
}

func TestAPausedMemberCatchesUpOrGivesNoSnapshot(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		r := newRig(t, m)
		r.pause()
		expectSave := func(ctx context.Context, want error) backup.Contents {
			t.Helper()
			contents, err := r.contents(ctx)
			expect.Error(t, err, want)
			synctest.Wait()
			expect.Equal(t, "the member still takes the journal", r.catchingUp.Load(), false)
			return contents
		}
		m.Lag()
		m.Put("k", "v")
		expect.Equal(t, "the revision", expectSave(m.Anonymous(), nil).Revision, 2)

		m.Lag()
		m.EnableAuth()
		expectSave(m.Anonymous(), auth.ErrNoUser)

		r.outlookBytes = r.room.Load()
		expectSave(t.Context(), ErrNoRoom)
		r.outlookBytes = 0

		m.LoseQuorum()
		call := requesttest.Start(func() error { return r.save(t.Context(), nil) })
		expect.Equal(t, "the member takes the journal while it waits", r.catchingUp.Load(), true)
		expect.Error(t, call.Wait(), request.ErrTimeout)
	})
}

func TestASnapshotHasLeasesAndUsersButNoAlarmForAShortage(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.EnableAuth()
		m.Commit(journal.Renew{Lease: 4, TTL: 60}, journal.RaiseShortage{Node: 2}, journal.SetAlarm{Alarm: journal.NoSpace(3), Raised: true})
		c, err := newRig(t, m).contents(t.Context())
		expect.Error(t, err, nil)
		if !slices.Equal(c.Alarms, []journal.Alarm{journal.NoSpace(3)}) || !slices.Equal(c.Leases, []backup.Lease{{ID: 4, TTL: 60}}) ||
			len(c.Members) != 3 || !c.Auth.Enabled || len(c.Auth.Users) != 2 {
			t.Errorf("got %+v", c)
		}
	})
}

func TestTheSafePointIsHeldWhileTheFileIsBuiltAndNotWhileItIsSent(t *testing.T) {
	for compacted, hold := range map[mvcc.Revision]mvcc.Revision{mvcc.NeverCompacted: 0, 5: 4} {
		requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
			m.Commit(journal.Compact{Revision: compacted})
			r := newRig(t, m)
			expectHeld := func(want mvcc.Revision) {
				synctest.Wait()
				expect.Equal(t, "the hold", mvcc.Revision(r.held.Load()), want)
				expect.Equal(t, "no request is in flight", m.InFlight.IsZero(), want == leader.Unheld)
			}
			expect.Error(t, r.Save(t.Context(), func(context.Context, backup.Source, *backup.Scratch) error {
				expectHeld(hold)
				return nil
			}, func(context.Context) error {
				expectHeld(leader.Unheld)
				return io.ErrClosedPipe
			}), io.ErrClosedPipe)
		})
	}
}

func TestSnapshotsAreBuiltOneAtATime(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		r := newRig(t, m)
		start := func(ctx context.Context, takes time.Duration) *requesttest.Call {
			return requesttest.Start(func() error {
				return r.save(ctx, func(context.Context, backup.Source) error {
					time.Sleep(takes)
					return nil
				})
			})
		}
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		first, second, third := start(t.Context(), 3*time.Second), start(impatient, 0), start(t.Context(), 0)
		expect.Error(t, second.Wait(), context.DeadlineExceeded)
		expect.Equal(t, "the third overtook the first", third.EndsWithin(time.Second), false)
		expect.Error(t, first.Wait(), nil)
		expect.Error(t, third.Wait(), nil)
	})
}
