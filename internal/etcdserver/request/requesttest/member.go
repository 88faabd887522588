// Package requesttest gives tests a real request.Path on a fake member. The fake
// stands in for the journal, its leader and the regions, and keeps all keys in
// memory. It runs in a synctest bubble, so a timeout takes no real time.
package requesttest

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/readindex"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/sim/simnet"
)

// These describe the fake member.
const (
	Self            raftimpl.NodeID = 1
	Term            raftimpl.Term   = 7
	ElectionTimeout                 = time.Second
)

// Member is member Self of a cluster that also has the members 2 and 3. At first it
// leads, has a quorum, and applies each record as soon as that is committed.
type Member struct {
	request.Path
	Loop *loop.Real
	// Network carries calls to this member and to its Peers. It cannot send messages.
	Network peer.Network
	Tokens  *auth.Tokens
	// Decide, if set, makes the leader's record for each write. Without it the leader
	// knows only transactions, changes of users and roles, and logins.
	Decide func(*journal.State, proto.Message) journal.Record
	// ReadFault, if set, is asked before each read of keys. Its error fails that read.
	ReadFault func() error

	t       *testing.T
	net     *simnet.Network
	stop    context.CancelFunc
	monitor auth.Monitor
	rounds  *readindex.Batcher
	log     *fakeLog
}

// Run runs a test in a synctest bubble, with a new member.
func Run(t *testing.T, test func(*testing.T, *Member)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newMember(t)) })
}

func newMember(t *testing.T) *Member {
	m := &Member{t: t, Loop: loop.NewReal(), net: simnet.New(nil, nil)}
	var err error
	m.Tokens, err = auth.NewTokens(auth.Config{Token: "simple"}, slog.New(slog.DiscardHandler))
	m.must(err)
	m.log, err = newFakeLog(m.Tokens, &m.monitor)
	m.must(err)
	m.Network = m.Peer(Self)
	m.rounds = readindex.New(m.Loop, m.readIndex, request.DefaultTimeout(ElectionTimeout))

	stopping, stop := context.WithCancel(context.Background())
	m.stop = stop
	m.Waiter = request.NewWaiter(m.Loop, request.Goroutines(stopping.Done()), ElectionTimeout)
	m.Views = request.NewViews(m.Waiter, m.log.view.Load, m.rounds)
	m.Authorizer = request.NewAuthorizer(m.Views, m.Tokens, &m.monitor, ElectionTimeout)
	m.Writer = request.NewWriter(m.Waiter, m.Authorizer, fakeForwarder{m})
	m.Reader = request.NewReader(m.Waiter, m.Views, m.Authorizer, func(_ context.Context, v *journal.View) mvcc.Reader { return m.KeysOf(v) })
	m.InFlight = new(request.InFlight)
	m.Leadership = request.NewLeadership(Self)
	m.Leadership.Set(Self, Term)

	m.Commit(journal.Member{ID: Self}, journal.Member{ID: 2}, journal.Member{ID: 3})
	m.Loop.Start()
	t.Cleanup(func() {
		m.Stop()
		m.Loop.Stop()
	})
	return m
}

func (m *Member) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// Peer connects another node, whose calls the test may then serve. Until then that node cannot be reached.
func (m *Member) Peer(id raftimpl.NodeID) peer.Network { return m.net.Join(id, m.Loop) }

// Stop begins to stop the member. As in a real member, the loop runs on for the moment.
func (m *Member) Stop() { m.stop() }

// Lag keeps the member from applying what is committed from now on. It catches up
// with its next ReadIndex round or its next write.
func (m *Member) Lag() { m.log.change(func() { m.log.lagging = true }) }

// LoseQuorum leaves all later writes and ReadIndex rounds unanswered.
func (m *Member) LoseQuorum() { m.log.change(func() { m.log.noQuorum = true }) }

// Commit commits an entry for each effect, as if other members had asked for them.
func (m *Member) Commit(effects ...journal.Effect) {
	for _, e := range effects {
		m.log.change(func() { m.log.commit(journal.Record{Effect: e}) })
	}
}

// CommitTxn commits a transaction, as if another member had asked for it.
func (m *Member) CommitTxn(txn *pb.TxnRequest) {
	m.t.Helper()
	m.commitRequest(txn)
}

// Put commits a put, as if another member had asked for it.
func (m *Member) Put(key, value string) {
	m.t.Helper()
	m.CommitTxn(mvcc.PutTxn(&pb.PutRequest{Key: []byte(key), Value: []byte(value)}))
}

func (m *Member) commitRequest(body proto.Message) {
	m.t.Helper()
	var rec journal.Record
	m.log.change(func() {
		rec = m.log.evaluate(body, nil)
		m.log.commit(rec)
	})
	m.must(rec.Outcome.Err)
}

// Rounds counts the ReadIndex rounds that the member has asked for.
func (m *Member) Rounds() (n int) {
	m.log.change(func() { n = m.log.rounds })
	return n
}

// Writes returns the writes that the member has forwarded, and those of them that it has abandoned.
func (m *Member) Writes() (submitted, abandoned []*forwarder.Write) {
	m.log.change(func() { submitted, abandoned = m.log.submitted, m.log.abandoned })
	return submitted, abandoned
}

// KeysOf opens the keys of a view.
func (m *Member) KeysOf(v *journal.View) mvcc.Reader {
	if m.ReadFault != nil {
		if err := m.ReadFault(); err != nil {
			return FailingReader{Err: err}
		}
	}
	return keysOf(v.Ledger)
}

func (m *Member) readIndex(confirmed func(raftimpl.Index)) {
	if index, ok := m.log.readIndex(); ok {
		m.rounds.Applied(index, false)
		confirmed(index)
	}
}

// fakeForwarder has each write decided at once, or lets it time out if there is no quorum.
type fakeForwarder struct{ member *Member }

func (f fakeForwarder) Submit(w *forwarder.Write) {
	m := f.member
	if outcome, ok := m.log.submit(w, m.Decide); ok {
		w.Done(outcome, m.Views.Latest())
		return
	}
	m.Loop.After(time.Until(w.Deadline), func() { w.Done(journal.Outcome{Err: request.ErrTimeout}, nil) })
}

func (f fakeForwarder) Abandon(w *forwarder.Write) {
	log := f.member.log
	log.change(func() { log.abandoned = append(log.abandoned, w) })
}
