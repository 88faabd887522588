// Package forwarder is the first step of a write. It runs on every member, sends
// that member's writes to the journal's leader, and waits for their outcomes to
// appear in the member's own journal. It owns the encoding of those requests. It
// decides nothing, and knows nothing of gRPC or of how a response is built.
package forwarder

import (
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// maxWaiting and maxWaitingBytes bound the writes that wait on one member.
	// The leader keeps only what is still being sent, so they bound its queues too.
	maxWaiting      = 16384
	maxWaitingBytes = 256 << 20
	// reservedForRenewals is the room for lease renewals above maxWaiting, so
	// that leases stay alive under a flood of other writes.
	reservedForRenewals = 4096
	// maxWindow bounds the distance from the oldest waiting write to the newest,
	// because the deduplication table keeps the outcomes of all writes in between.
	// Beyond it the oldest write times out.
	maxWindow = 1 << 18

	// messageBytes is the size at which a message is sent without waiting for more requests.
	messageBytes = 1 << 20
	// resendTick is how often the waiting writes are checked for resends and deadlines.
	resendTick = 100 * time.Millisecond
)

// ErrTimeout says that a write was not seen to be decided in time. It may still take effect.
var ErrTimeout = errors.New("the request timed out")

// Write is a request on the member that got it from a client.
type Write struct {
	// Body has one of the types in bodyKinds. It must not change after Submit.
	Body proto.Message
	// Compressed goes with a body that is a Txn. It must be nil until the cluster has recorded wire.Format2.
	Compressed mvcc.CompressedPuts
	// Size is proto.Size(Body).
	Size int
	// Retry is the application's own ID for the write, or nil if it gave none.
	Retry  *journal.Retry
	Caller auth.Caller
	// Deadline is when the write ends with ErrTimeout, by Loop.Now.
	Deadline time.Time
	// Done runs once, on the loop, with a view that has applied the outcome. The
	// view is nil if the forwarder itself refused the write or gave up on it.
	Done func(journal.Outcome, *journal.View)

	sequence journal.Sequence
	// plainSize is Size with the values as the client sent them, which stay in memory too.
	plainSize int
	resendAt  time.Time
	// resends counts the resends to the present leader, which back off.
	resends int
}

// Config is what a Forwarder uses.
type Config struct {
	// Sender is this run of this member.
	Sender          journal.Sender
	Loop            loop.Loop
	Network         peer.Network
	ElectionTimeout time.Duration
	// Local takes the requests, without any encoding, while this member is the leader.
	Local func(Request)
}

// Forwarder sees a member's writes through to their outcomes. etcd's clients
// never retry a write that reached a server, so the forwarder does it for them.
// It gives each write an ID, and sends it again under that ID after an election,
// a hint or a silence. The journal's deduplication table makes that safe. The
// leader sends no reply: a write ends when this member applies its record.
//
// A Forwarder lives on the loop.
type Forwarder struct {
	config Config

	// window[i] is the write with the sequence number oldestPending+i, or nil once
	// that write has ended. The first element is never nil.
	window        []*Write
	oldestPending journal.Sequence
	// waiting and waitingBytes count the writes in window.
	waiting      int
	waitingBytes int
	// failed counts the writes that ended without an outcome from the journal.
	failed uint64

	// leader is the leader of term, or zero while that is unknown.
	leader raftimpl.NodeID
	term   raftimpl.Term
	// outbox gathers the encoded requests for the next message to leader.
	outbox   wire.Writer
	sendSoon func()
}

// New returns a forwarder that knows of no leader yet. It must be called before the loop runs.
func New(c Config) *Forwarder {
	f := &Forwarder{config: c, oldestPending: 1}
	f.sendSoon = loop.Coalesce(c.Loop, f.sendOutbox)
	c.Network.Handle(channel.Hint, f.handleHint)
	c.Network.OnLoss(f.handleLoss)
	loop.Every(c.Loop, resendTick, f.tick)
	return f
}

// Submit sends a write to the leader, or refuses it at once if too many are waiting.
func (f *Forwarder) Submit(w *Write) {
	if !f.hasRoomFor(w) {
		f.failed++
		w.Done(journal.Outcome{Err: journal.ErrTooManyRequests}, nil)
		return
	}
	if len(f.window) == maxWindow {
		f.Abandon(f.window[0])
	}
	w.sequence = f.oldestPending + journal.Sequence(len(f.window))
	f.window = append(f.window, w)
	f.waiting++
	w.plainSize = w.Size + int(w.Compressed.Saved())
	f.waitingBytes += w.plainSize
	f.send(w, f.config.Loop.Now())
}

func (f *Forwarder) hasRoomFor(w *Write) bool {
	if f.waiting < maxWaiting && f.waitingBytes < maxWaitingBytes {
		return true
	}
	_, isRenewal := w.Body.(*pb.LeaseKeepAliveRequest)
	return isRenewal && f.waiting < maxWaiting+reservedForRenewals
}

// LongestResendPause is the longest pause that a forwarder plans between two sends
// of a write. From a much longer silence the leader concludes that nobody waits for it.
func LongestResendPause(electionTimeout time.Duration) time.Duration { return 2 * electionTimeout }

// send passes a write to the leader, if one is known, and plans the next resend.
func (f *Forwarder) send(w *Write, now time.Time) {
	backoff := (f.config.ElectionTimeout / 2) << min(w.resends, 8)
	w.resendAt = now.Add(min(backoff, LongestResendPause(f.config.ElectionTimeout)))
	req := Request{ID: f.idOf(w), OldestPending: f.oldestPending, Retry: w.Retry, Caller: w.Caller, Body: w.Body, Compressed: w.Compressed}
	switch f.leader {
	case 0:
		// SetLeader will send it.
	case f.config.Sender.Member:
		f.config.Local(req)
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

func (f *Forwarder) idOf(w *Write) journal.RequestID {
	return journal.RequestID{Sender: f.config.Sender, Sequence: w.sequence}
}

func (f *Forwarder) sendOutbox() {
	if sent := len(f.outbox); sent > 0 {
		f.config.Network.Send(f.leader, channel.Requests, f.outbox)
		f.outbox = make([]byte, 0, min(sent, 16<<10))
	}
}

// SetLeader names the leader of a term, which is zero while it is unknown. If that
// is news, all waiting writes are sent again. An earlier term is ignored.
func (f *Forwarder) SetLeader(term raftimpl.Term, leader raftimpl.NodeID) {
	if term < f.term || (term == f.term && leader == f.leader) {
		return
	}
	f.term, f.leader = term, leader
	f.outbox = nil
	now := f.config.Loop.Now()
	f.each(func(w *Write) {
		w.resends = 0
		f.send(w, now)
	})
}

func (f *Forwarder) handleHint(_ raftimpl.NodeID, payload []byte) {
	if hint, err := decodeHint(payload); err == nil && hint.Leader != 0 {
		f.SetLeader(hint.Term, hint.Leader)
	}
}

// handleLoss moves the first resend of each write up to the next tick when messages
// to the leader may have been lost. Writes that were resent already keep their backoff.
func (f *Forwarder) handleLoss(node raftimpl.NodeID) {
	if node != f.leader {
		return
	}
	f.each(func(w *Write) {
		if w.resends == 0 {
			w.resendAt = time.Time{}
		}
	})
}

func (f *Forwarder) tick() {
	now := f.config.Loop.Now()
	f.each(func(w *Write) {
		if now.After(w.Deadline) {
			f.Abandon(w)
		} else if now.After(w.resendAt) {
			w.resends++
			f.send(w, now)
		}
	})
}

// Applied ends the writes that these records of the journal decide.
func (f *Forwarder) Applied(v *journal.View, records []journal.Record) {
	for i := range records {
		if rec := &records[i]; rec.Request.Sender == f.config.Sender {
			f.finish(rec.Request.Sequence, rec.Outcome, v)
		}
	}
}

// Loaded ends the writes that were decided in entries which a snapshot has
// replaced. This member never sees their records, but the table has their outcomes.
func (f *Forwarder) Loaded(v *journal.View, table *journal.DedupTable) {
	f.each(func(w *Write) {
		if o, decided := table.Outcome(f.idOf(w)); decided {
			f.finish(w.sequence, o, v)
		}
	})
}

// Abandon ends a write with ErrTimeout, unless it has ended already. The write
// is not sent again, but it may still take effect.
func (f *Forwarder) Abandon(w *Write) { f.finish(w.sequence, journal.Outcome{Err: ErrTimeout}, nil) }

// finish ends the write with a sequence number, if it still waits.
func (f *Forwarder) finish(n journal.Sequence, o journal.Outcome, v *journal.View) {
	i := n - f.oldestPending
	if n < f.oldestPending || i >= journal.Sequence(len(f.window)) || f.window[i] == nil {
		return
	}
	w := f.window[i]
	f.window[i] = nil
	f.waiting--
	f.waitingBytes -= w.plainSize
	for len(f.window) > 0 && f.window[0] == nil {
		f.window = f.window[1:]
		f.oldestPending++
	}
	if v == nil {
		f.failed++
	}
	w.Done(o, v)
}

// Totals returns how many writes wait now, and how many the forwarder has refused or given up on.
func (f *Forwarder) Totals() (waiting int, failed uint64) { return f.waiting, f.failed }

// each visits the waiting writes, oldest first. visit may finish them.
func (f *Forwarder) each(visit func(*Write)) {
	for _, w := range f.window {
		if w != nil {
			visit(w)
		}
	}
}
