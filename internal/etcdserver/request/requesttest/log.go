package requesttest

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// fakeLog is the cluster's committed state, and the view of it that the member has applied.
type fakeLog struct {
	tokens  *auth.Tokens
	monitor *auth.Monitor
	view    atomic.Pointer[journal.View]

	// mu guards the fields below. The methods commit, apply and evaluate need it held.
	mu    sync.Mutex
	last  raftimpl.Index
	state *journal.State
	// ledger has every version in its tail, since there is no region to ship them to.
	ledger *ledger.Ledger
	index  *mvcc.ChangeIndex
	// logins are committed and not yet applied.
	logins []auth.Login

	lagging, noQuorum    bool
	rounds               int
	submitted, abandoned []*forwarder.Write
}

func newFakeLog(tokens *auth.Tokens, monitor *auth.Monitor) (*fakeLog, error) {
	store, err := mvcc.OpenStore(simengine.New(1 << 20))
	if err != nil {
		return nil, err
	}
	index, err := store.NewChangeIndex()
	return &fakeLog{tokens: tokens, monitor: monitor, state: journal.NewState(), ledger: ledger.New([]raftimpl.NodeID{Self}), index: index}, err
}

// change runs f with the lock held.
func (l *fakeLog) change(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func (l *fakeLog) commit(rec journal.Record) {
	l.last++
	l.state.Apply(&rec)
	for i := range rec.Writes {
		l.ledger.Tail.Add(&rec.Writes[i])
	}
	if len(rec.Writes) > 0 {
		l.index.Append(mvcc.Change{Revision: l.state.Revision, Writes: rec.Writes}, 0)
	}
	switch e := rec.Effect.(type) {
	case journal.UpdateRegions:
		l.ledger.Apply(e.Update)
	case journal.Login:
		l.logins = append(l.logins, e.Login)
	}
	if !l.lagging {
		l.apply()
	}
}

// apply has the member catch up with all that is committed.
func (l *fakeLog) apply() {
	l.lagging = false
	for _, login := range l.logins {
		l.tokens.Note(login, time.Now())
	}
	l.logins = nil
	l.view.Store(&journal.View{
		Summary: l.state.Summary, Applied: raftimpl.Position{Index: l.last, Term: Term},
		Leases: l.state.Leases.Clone(), Ledger: l.ledger.Clone(), Index: l.index,
	})
	l.monitor.Load(l.state.Auth)
}

// readIndex reports false if there is no quorum. Otherwise the member has applied the index that it returns.
func (l *fakeLog) readIndex() (raftimpl.Index, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rounds++
	if l.noQuorum {
		return 0, false
	}
	l.apply()
	return l.last, true
}

// submit reports false if there is no quorum. Otherwise the member has applied the outcome that it returns.
func (l *fakeLog) submit(w *forwarder.Write, decide func(*journal.State, proto.Message) journal.Record) (journal.Outcome, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.submitted = append(l.submitted, w)
	if l.noQuorum {
		return journal.Outcome{}, false
	}
	var rec journal.Record
	switch denial := l.state.Auth.Rights(w.Caller, l.state.Leases).Request(w.Body); {
	case denial != nil:
		rec.Outcome.Err = denial
	case decide != nil:
		rec = decide(l.state, w.Body)
	default:
		rec = l.evaluate(w.Body, w.Compressed)
	}
	rec.Outcome.Revision = l.state.Revision
	rec.Outcome.Changed = rec.Outcome.Changed || len(rec.Writes) > 0
	l.lagging = false
	l.commit(rec)
	return rec.Outcome, true
}

func (l *fakeLog) evaluate(body proto.Message, compressed mvcc.CompressedPuts) (rec journal.Record) {
	switch req := body.(type) {
	case *pb.TxnRequest:
		keys := mvcc.Snapshot{Reader: keysOf(l.ledger), Revision: l.state.Revision, Compacted: l.state.Compacted}
		rec.Outcome.Branches, rec.Writes, rec.Outcome.Err = keys.Evaluate(req, compressed, l.state.Leases.Exists)
	case *pb.InternalRaftRequest:
		var change auth.Change
		if change, rec.Outcome.Err = l.state.Auth.Decide(req); rec.Outcome.Err == nil {
			rec.Effect = journal.ChangeAuth{Change: change}
		}
	case *forwarder.EncodedLogin:
		rec.Effect = journal.Login{Login: auth.DecodeLogin(wire.NewReader(req.Value))}
	default:
		panic(fmt.Sprintf("requesttest: the test must set Decide for a %T", body))
	}
	return rec
}
