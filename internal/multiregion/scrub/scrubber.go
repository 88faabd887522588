// Package scrub looks for damage in a node's store, and keeps the node's repair
// state. It reads the store's files, compares each replica with its copies on
// other nodes, and answers their comparisons. It mends single values from those copies.
// Any other repair is for the placement driver to decide, from the Condition that the node reports.
package scrub

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

const (
	defaultInterval = 12 * time.Hour
	// firstPassAfter is the number of election timeouts that the first pass waits, for the other nodes to come within reach.
	firstPassAfter = 10
	// After each job a pass waits for as long as reading would have taken at one of
	// these rates. Each job counts as jobBytes more than it read.
	routineBytesPerSecond = 16 << 20
	urgentBytesPerSecond  = 256 << 20
	jobBytes              = 16 << 10
)

// JournalCopy is a member's replica of the journal, which keeps its change index in the node's store.
type JournalCopy interface {
	// HasState is false until a member that began with nothing has its snapshot.
	HasState() bool
	// VerifyIndex returns mvcc.ErrDamaged if a snapshot of the journal could not be read. It blocks.
	VerifyIndex() error
}

// Replicas says which regions the node's data belongs to. A replica.Set is one.
type Replicas interface {
	// RegionAt returns the region of the local replica that holds a key, or nil.
	RegionAt(key []byte) *multiregion.Descriptor
	// NextRegion returns the first span from a key on that a local replica holds,
	// with that replica's region and size. The region is nil if there is none.
	NextRegion(from []byte) (span mvcc.Span, region *multiregion.Descriptor, bytes int64)
}

// Network carries comparisons between nodes. A peer.Network is one.
type Network interface {
	Call(ctx context.Context, to raftimpl.NodeID, ch channel.ID, request []byte) ([]byte, error)
	Serve(ch channel.ID, answer func(ctx context.Context, request []byte) ([]byte, error))
}

// Config is what a Scrubber uses.
type Config struct {
	Self            raftimpl.NodeID
	Loop            loop.Loop
	Network         Network
	Data            *local.Data
	Replicas        Replicas
	Copies          Copies
	Logger          *slog.Logger
	Trace           trace.Tracer
	ElectionTimeout time.Duration
	// Reseeded says that the store was once emptied, and the WAL kept.
	Reseeded bool
}

// Scrubber checks one node's store in passes, and starts an urgent pass as soon
// as anything on the node meets damage. It lives on the loop.
type Scrubber struct {
	config   Config
	comparer comparer
	mender   mender

	// Start sets these three. stopping ends the calls to other nodes, and journal is nil on a store.
	stopping context.Context
	interval time.Duration
	journal  JournalCopy

	// pass is the one under way, or nil. due is when the next one begins.
	pass *pass
	due  time.Time
	// waiting are called when a pass ends.
	waiting   []func()
	condition multiregion.Condition
}

// New returns a Scrubber that answers other nodes' comparisons. Its routine passes begin with Start.
func New(config Config) *Scrubber {
	s := &Scrubber{
		config:    config,
		comparer:  comparer{data: config.Data, network: config.Network},
		condition: multiregion.Condition{Reseeded: config.Reseeded},
	}
	s.mender.config = &s.config
	config.Network.Serve(channel.Digest, s.comparer.serveDigest)
	config.Network.Serve(channel.VerifySpan, s.comparer.serveVerify)
	return s
}

// Start checks the store soon, and then again an interval after each pass. An
// interval of zero means twice a day. journal is nil on a store. Start is called
// once, before the loop runs.
func (s *Scrubber) Start(stopping context.Context, interval time.Duration, journal JournalCopy) {
	s.stopping = stopping
	s.interval = cmp.Or(interval, defaultInterval)
	s.journal = journal
	s.due = s.soon()
	loop.Every(s.config.Loop, s.config.ElectionTimeout/2, func() {
		s.noticeDamage()
		s.mender.start(stopping)
		if s.pass == nil && s.config.Loop.Now().After(s.due) {
			s.begin(routineBytesPerSecond)
		}
	})
}

// Scrub starts an urgent pass, and calls done after it.
func (s *Scrubber) Scrub(done func()) {
	s.waiting = append(s.waiting, done)
	s.begin(urgentBytesPerSecond)
}

// Condition returns what the node tells the placement driver. It includes damage that was met only just now.
func (s *Scrubber) Condition() multiregion.Condition {
	s.noticeDamage()
	s.condition.HasJournal = s.journal != nil && s.journal.HasState()
	return s.condition
}

// DamageAssessed reports whether the store is damaged and every replica has been checked since.
func (s *Scrubber) DamageAssessed() bool { return s.condition.Repair == multiregion.RepairAssessed }

// AcceptReseed is told of an order to reseed, and reports whether the node must
// now stop for that. It need not if it has found no damage, or is stopping already.
func (s *Scrubber) AcceptReseed() bool {
	if s.condition.Repair != multiregion.RepairAssessing && s.condition.Repair != multiregion.RepairAssessed {
		return false
	}
	s.condition.Repair = multiregion.RepairReseeding
	return true
}

func (s *Scrubber) foundDamage() bool { return s.condition.Repair != multiregion.RepairNotNeeded }

func (s *Scrubber) soon() time.Time {
	return s.config.Loop.Now().Add(min(s.interval, firstPassAfter*s.config.ElectionTimeout))
}

// noticeDamage starts the assessment when the store first reports damage.
func (s *Scrubber) noticeDamage() {
	if cause := s.config.Data.Store().Damage(); cause != nil && !s.foundDamage() {
		s.config.Logger.Error("this node's store is damaged; check its disk. Reads go to other replicas", "cause", cause)
		s.condition.Repair = multiregion.RepairAssessing
		s.begin(urgentBytesPerSecond)
		s.verifyOtherCopies(nil)
	}
}

// begin starts a pass, and abandons any that is under way.
func (s *Scrubber) begin(bytesPerSecond int64) {
	s.pass = &pass{scrubber: s, bytesPerSecond: bytesPerSecond}
	s.pass.checkFiles(0)
}

// finish takes the findings of a pass that has reached its end.
func (s *Scrubber) finish(p *pass, journalIndexDamaged bool) {
	s.condition.Disputed = p.disputed
	s.condition.JournalIndexDamaged = journalIndexDamaged
	if s.condition.Repair == multiregion.RepairAssessing {
		s.condition.Repair = multiregion.RepairAssessed
	}
	s.config.Logger.Debug("checked the store", "damaged", s.foundDamage())
	s.config.Trace.Emit(trace.Event{Kind: trace.StoreScrubbed})
	s.pass = nil
	s.due = s.config.Loop.Now().Add(s.interval)
	if p.disputed || p.metDamagedValues {
		// Only another pass can end a dispute, and until then the CORRUPT alarm cannot be disarmed.
		// And a subrange that had damaged values has yet to be compared, and may have more.
		s.due = s.soon()
	}
	waiting := s.waiting
	s.waiting = nil
	for _, done := range waiting {
		done()
	}
}

// verifyOtherCopies has another voter read its own copy of each of this node's
// regions, from a key on, and keeps asking until one has. The node is not reseeded
// before that. It is not enough that the others have met no damage: their last
// pass may be half a day old, and this node may hold the last intact copy.
func (s *Scrubber) verifyOtherCopies(from []byte) {
	span, region, bytes := s.config.Replicas.NextRegion(from)
	if region == nil {
		s.condition.OtherCopiesVerified = true
		return
	}
	verified := false
	s.config.Loop.Go(func() {
		verified = slices.ContainsFunc(region.Voters(), func(node raftimpl.NodeID) bool {
			return node != s.config.Self && s.comparer.askToVerify(s.stopping, node, span)
		})
	}, func() {
		switch {
		case !verified:
			s.config.Loop.After(s.config.ElectionTimeout, func() { s.verifyOtherCopies(span.Start) })
		case len(span.End) > 0:
			s.config.Loop.After(readingTime(bytes, urgentBytesPerSecond), func() { s.verifyOtherCopies(span.End) })
		default:
			s.condition.OtherCopiesVerified = true
		}
	})
}

func readingTime(bytes, bytesPerSecond int64) time.Duration {
	return time.Duration(float64(bytes+jobBytes) / float64(bytesPerSecond) * float64(time.Second))
}
