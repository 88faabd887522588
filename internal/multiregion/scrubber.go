package multiregion

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	defaultScrubInterval = 12 * time.Hour
	// firstScrubAfter so many election timeouts, the other replicas are within reach.
	firstScrubAfter = 10
	// A pass pauses after each job as if it had read at this rate, and jobBytes more.
	scrubBytesPerSecond  = 16 << 20
	urgentBytesPerSecond = 256 << 20
	jobBytes             = 16 << 10
)

// JournalCopy is a member's replica of the journal, which keeps its change index in the node's store.
type JournalCopy interface {
	// HasState is false until a member that began with nothing has its snapshot.
	HasState() bool
	// VerifyIndex blocks. It returns mvcc.ErrDamaged unless a snapshot could be read.
	VerifyIndex() error
}

// scrubber looks for damage in passes: over the store's files, over each piece
// beside its other copies, and over the change index. It lives on the loop.
type scrubber struct {
	node     *Node
	stopping context.Context
	interval time.Duration
	journal  JournalCopy // nil on a store

	due  time.Time
	pass *pass // nil between two
	// waiting are told when the pass ends.
	waiting   []func()
	condition condition
}

type pass struct {
	*scrubber
	bytesPerSecond int64
	disputed       bool
}

// StartScrubbing checks the store soon, and then interval after each pass. With
// no interval it does so twice a day. It is called once, before the loop runs.
func (n *Node) StartScrubbing(stopping context.Context, interval time.Duration, journal JournalCopy) {
	s, env := &n.scrubber, n.env
	s.stopping, s.interval, s.journal = stopping, cmp.Or(interval, defaultScrubInterval), journal
	s.due = s.soon()
	loop.Every(env.Loop, env.ElectionTimeout/2, func() {
		if s.noticeDamage(); s.pass == nil && env.Loop.Now().After(s.due) {
			s.begin(scrubBytesPerSecond)
		}
	})
}

func (s *scrubber) soon() time.Time {
	env := s.node.env
	return env.Loop.Now().Add(min(s.interval, firstScrubAfter*env.ElectionTimeout))
}

// Scrub starts an urgent pass, and runs done after it.
func (n *Node) Scrub(done func()) {
	n.scrubber.waiting = append(n.scrubber.waiting, done)
	n.scrubber.begin(urgentBytesPerSecond)
}

// report is the node's condition as of now.
func (s *scrubber) report() condition {
	s.noticeDamage()
	s.condition.hasJournal = s.journal != nil && s.journal.HasState()
	return s.condition
}

func (s *scrubber) noticeDamage() {
	env := s.node.env
	if cause := env.Store.Damage(); cause != nil && s.condition.ailment == ailmentNone {
		env.Logger.Error("this node's store is damaged; check its disk. Reads go to other replicas", "cause", cause)
		s.condition.ailment = ailmentFound
		s.begin(urgentBytesPerSecond)
		s.findWitnesses(nil)
	}
}

// begin abandons any pass that is under way.
func (s *scrubber) begin(bytesPerSecond int64) {
	s.pass = &pass{scrubber: s, bytesPerSecond: bytesPerSecond}
	s.pass.checkFiles(0)
}

func readingTime(bytes, bytesPerSecond int64) time.Duration {
	return time.Duration(float64(bytes+jobBytes) / float64(bytesPerSecond) * float64(time.Second))
}

// run does a job that returns how much it read, and goes on after the pause that this calls for.
func (p *pass) run(job func() (bytes int64), next func()) {
	l := p.node.env.Loop
	var bytes int64
	l.Go(func() { bytes = job() }, func() {
		l.After(readingTime(bytes, p.bytesPerSecond), func() {
			if p.noticeDamage(); p.pass == p {
				next()
			}
		})
	})
}

func (p *pass) checkFiles(part engine.Part) {
	if p.condition.ailment != ailmentNone {
		p.checkPieces(nil)
		return
	}
	var err error
	p.run(func() (bytes int64) {
		part, bytes, err = p.node.env.Store.Verify(part)
		return bytes
	}, func() {
		if err != nil {
			p.node.env.Logger.Warn("could not check one of the store's files", "cause", err)
		}
		if part == 0 {
			p.checkPieces(nil)
		} else {
			p.checkFiles(part)
		}
	})
}

func (p *pass) checkPieces(from []byte) {
	n := p.node
	span, local := n.local.Load().At(from)
	next := p.checkIndex
	if len(span.End) > 0 {
		next = func() { p.checkPieces(span.End) }
	}
	_, r := n.owners.At(from)
	if local == nil || r == nil || r.state == nil || n.healthOf(local) == damaged {
		n.env.Loop.Post(func() {
			if p.pass == p {
				next()
			}
		})
		return
	}
	var others []raftimpl.NodeID
	for _, id := range r.state.Replicas() {
		if id.Node != n.env.Self {
			others = append(others, id.Node)
		}
	}
	var err error
	p.run(func() int64 {
		err = n.compare(p.stopping, local, others)
		return local.usage.Bytes
	}, func() {
		switch {
		case errors.Is(err, errDisputed):
			n.env.Logger.Error(err.Error(), "region", r.id, "revision", local.Through)
			p.disputed, p.condition.disputed = true, true
		case errors.Is(err, ErrUnavailable):
			// The piece was replaced, or compacted, while it was read.
			p.checkPieces(from)
			return
		}
		next()
	})
}

func (p *pass) checkIndex() {
	var err error
	p.run(func() int64 {
		if p.journal != nil {
			err = p.journal.VerifyIndex()
			p.node.env.Store.NoteDamage(err)
		}
		return 0
	}, func() { p.finish(errors.Is(err, mvcc.ErrDamaged)) })
}

func (p *pass) finish(badIndex bool) {
	p.condition.badIndex, p.condition.disputed = badIndex, p.disputed
	if p.condition.ailment == ailmentFound {
		p.condition.ailment = ailmentAssessed
	}
	env, waiting := p.node.env, p.waiting
	env.Logger.Debug("checked the store", "damaged", p.condition.ailment != ailmentNone)
	env.Trace.Emit(trace.Event{Kind: trace.StoreScrubbed})
	p.pass, p.waiting, p.due = nil, nil, env.Loop.Now().Add(p.interval)
	if p.disputed {
		// Only a pass ends a dispute, and until then the alarm cannot be disarmed.
		p.due = p.soon()
	}
	for _, done := range waiting {
		done()
	}
}
