package sequencer

import (
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// These bound a member's waiting writes, and with them the leader's queues.
	maxWaiting      = 16384
	maxWaitingBytes = 256 << 20
	// reservedForRenewals keeps leases alive under a flood of other writes.
	reservedForRenewals = 4096
	// maxWindow bounds the outcomes that the history keeps for a member, which
	// are all from its oldest waiting write on. Beyond it that write times out.
	maxWindow = 1 << 18

	messageBytes = 1 << 20
	resendTick   = 100 * time.Millisecond
)

// ErrTimeout says that a write was not seen to be decided in time. It may still take effect.
var ErrTimeout = errors.New("the request timed out")

// Write is a request on the member that got it.
type Write struct {
	// Body is of a kind in bodies. It must not change.
	Body proto.Message
	// Size is proto.Size(Body).
	Size     int
	Retry    *journal.Retry
	Caller   auth.Caller
	Deadline time.Time
	// Done runs on the loop, once. The view has applied the outcome.
	Done func(journal.Outcome, *journal.View)

	sequence journal.Sequence
	resendAt time.Time
	resends  int
}

// Forwarder sees a member's writes through. etcd's clients never retry a write
// that reached a server, so it does: it sends each to the leader again, under
// the same ID, until the member's own journal shows the outcome. It lives on the loop.
type Forwarder struct {
	env    multiregion.Env
	client journal.Client
	intake *Intake

	// window[i] has the sequence settled+i, and is nil once it is over.
	window       []*Write
	settled      journal.Sequence
	waiting      int
	waitingBytes int
	failed       uint64

	leader   raftimpl.NodeID // zero while unknown
	term     raftimpl.Term
	outbox   wire.Writer
	sendSoon func()
}

// NewForwarder is called before the loop runs.
func NewForwarder(env multiregion.Env, boot journal.Boot, intake *Intake) *Forwarder {
	f := &Forwarder{env: env, client: journal.Client{Member: env.Self, Boot: boot}, intake: intake, settled: 1}
	f.sendSoon = loop.Coalesce(env.Loop, f.sendOutbox)
	env.Network.Handle(channel.Hint, f.handleHint)
	env.Network.OnLoss(f.handleLoss)
	loop.Every(env.Loop, resendTick, f.tick)
	return f
}

// Submit takes a write, or refuses it at once if too many are waiting.
func (f *Forwarder) Submit(w *Write) {
	full := f.waiting >= maxWaiting || f.waitingBytes >= maxWaitingBytes
	if _, renews := w.Body.(*pb.LeaseKeepAliveRequest); full && (!renews || f.waiting >= maxWaiting+reservedForRenewals) {
		f.failed++
		w.Done(journal.Outcome{Err: journal.ErrTooManyRequests}, nil)
		return
	}
	if len(f.window) == maxWindow {
		f.Abandon(f.window[0])
	}
	w.sequence = f.settled + journal.Sequence(len(f.window))
	f.window = append(f.window, w)
	f.waiting++
	f.waitingBytes += w.Size
	f.send(w, f.env.Loop.Now())
}

// Abandon stops sending a write whose client has gone. It may still take effect.
func (f *Forwarder) Abandon(w *Write) { f.finish(w.sequence, journal.Outcome{Err: ErrTimeout}, nil) }

func (f *Forwarder) finish(n journal.Sequence, o journal.Outcome, v *journal.View) {
	if n < f.settled || n-f.settled >= journal.Sequence(len(f.window)) || f.window[n-f.settled] == nil {
		return
	}
	w := f.window[n-f.settled]
	f.window[n-f.settled] = nil
	f.waiting--
	f.waitingBytes -= w.Size
	for len(f.window) > 0 && f.window[0] == nil {
		f.window, f.settled = f.window[1:], f.settled+1
	}
	if v == nil {
		f.failed++
	}
	w.Done(o, v)
}

// Totals counts the writes that wait now, and those that were refused or given up on.
func (f *Forwarder) Totals() (waiting int, failed uint64) { return f.waiting, f.failed }

// each visits the waiting writes, which visit may finish.
func (f *Forwarder) each(visit func(*Write)) {
	for _, w := range f.window {
		if w != nil {
			visit(w)
		}
	}
}

// Applied answers the writes that the records decide.
func (f *Forwarder) Applied(v *journal.View, records []journal.Record) {
	for i := range records {
		if rec := &records[i]; rec.Request.Client == f.client {
			f.finish(rec.Request.Sequence, rec.Outcome, v)
		}
	}
}

// Loaded answers the writes that were decided in the entries that a snapshot skipped.
func (f *Forwarder) Loaded(v *journal.View, history *journal.History) {
	f.each(func(w *Write) {
		if o, decided := history.Outcome(journal.RequestID{Client: f.client, Sequence: w.sequence}); decided {
			f.finish(w.sequence, o, v)
		}
	})
}

// StatusChanged follows the journal's leader.
func (f *Forwarder) StatusChanged(s host.Status) {
	if s.Term < f.term || (s.Term == f.term && s.Leader == f.leader) {
		return
	}
	f.term, f.leader, f.outbox = s.Term, s.Leader, nil
	now := f.env.Loop.Now()
	f.each(func(w *Write) {
		w.resends = 0
		f.send(w, now)
	})
}

func (f *Forwarder) handleHint(_ raftimpl.NodeID, payload []byte) {
	r := wire.NewReader(payload)
	hint := host.Status{Term: raftimpl.Term(r.Uint()), Leader: raftimpl.NodeID(r.Uint())}
	if r.Finish() == nil && hint.Leader != 0 {
		f.StatusChanged(hint)
	}
}

func (f *Forwarder) handleLoss(node raftimpl.NodeID) {
	if node == f.leader {
		f.each(func(w *Write) {
			if w.resends == 0 {
				w.resendAt = time.Time{}
			}
		})
	}
}

func (f *Forwarder) tick() {
	now := f.env.Loop.Now()
	f.each(func(w *Write) {
		if now.After(w.Deadline) {
			f.Abandon(w)
		} else if now.After(w.resendAt) {
			w.resends++
			f.send(w, now)
		}
	})
}

// longestResend is how often a write that still waits is sent, at the least.
func longestResend(env multiregion.Env) time.Duration { return 2 * env.ElectionTimeout }

func (f *Forwarder) send(w *Write, now time.Time) {
	w.resendAt = now.Add(min(f.env.ElectionTimeout/2<<min(w.resends, 8), longestResend(f.env)))
	req := request{journal.RequestID{Client: f.client, Sequence: w.sequence}, f.settled, w.Retry, w.Caller, w.Body}
	switch f.leader {
	case 0:
	case f.env.Self:
		f.intake.take(req)
	default:
		before := f.outbox
		if err := req.encode(&f.outbox, w.Size); err != nil {
			f.outbox = before
			f.finish(w.sequence, journal.Outcome{Err: err}, nil)
		} else if len(f.outbox) >= messageBytes {
			f.sendOutbox()
		} else {
			f.sendSoon()
		}
	}
}

func (f *Forwarder) sendOutbox() {
	if sent := len(f.outbox); sent > 0 {
		f.env.Network.Send(f.leader, channel.Requests, f.outbox)
		f.outbox = make([]byte, 0, min(sent, 16<<10))
	}
}
