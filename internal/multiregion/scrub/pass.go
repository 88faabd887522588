package scrub

import (
	"errors"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// pass is one check of the whole store, in three phases: the store's files, then
// each subrange against its other copies, then the journal's change index. It
// runs one job at a time, and stops silently once the scrubber has begun another pass.
type pass struct {
	scrubber       *Scrubber
	bytesPerSecond int64
	// disputed says that some subrange differed from its other copies, with no majority to say which is right.
	disputed bool
	// metDamagedValues says that some subrange could not be compared until its values are mended.
	metDamagedValues bool
}

func (p *pass) isCurrent() bool { return p.scrubber.pass == p }

// run runs a job that returns how much it read, waits as long as the pass's rate asks, and calls next.
func (p *pass) run(job func() (bytes int64), next func()) {
	l := p.scrubber.config.Loop
	var bytes int64
	l.Go(func() { bytes = job() }, func() {
		l.After(readingTime(bytes, p.bytesPerSecond), func() {
			p.scrubber.noticeDamage()
			if p.isCurrent() {
				next()
			}
		})
	})
}

// checkFiles verifies the store's files, from a part on. They can show only that
// the store is damaged, and not which replicas are, so they are skipped once that is known.
func (p *pass) checkFiles(part engine.Part) {
	if p.scrubber.foundDamage() {
		p.checkSubranges(nil)
		return
	}
	config := &p.scrubber.config
	var err error
	p.run(func() (bytes int64) {
		part, bytes, err = config.Data.Store().Verify(part)
		return bytes
	}, func() {
		if err != nil {
			config.Logger.Warn("could not check one of the store's files", "cause", err)
		}
		if part == 0 {
			p.checkSubranges(nil)
		} else {
			p.checkFiles(part)
		}
	})
}

// checkSubranges compares each subrange, from a key on, with its copies on other nodes.
func (p *pass) checkSubranges(from []byte) {
	s, config := p.scrubber, &p.scrubber.config
	span, subrange := config.Data.Published().At(from)
	next := p.checkJournalIndex
	if len(span.End) > 0 {
		next = func() { p.checkSubranges(span.End) }
	}
	region := config.Replicas.RegionAt(from)
	if subrange == nil || region == nil || config.Data.Health(subrange) == local.Corrupt {
		config.Loop.Post(func() {
			if p.isCurrent() {
				next()
			}
		})
		return
	}
	others := slices.DeleteFunc(region.Layout().All(), func(node raftimpl.NodeID) bool { return node == config.Self })
	var err error
	p.run(func() int64 {
		err = s.comparer.compare(s.stopping, subrange, others)
		return subrange.Usage.Bytes
	}, func() {
		switch {
		case errors.Is(err, errDisputed):
			config.Logger.Error(err.Error(), "region", region.ID, "revision", subrange.Through)
			p.disputed = true
			s.condition.Disputed = true
		case errors.Is(err, local.ErrDamagedValue):
			p.metDamagedValues = true
		case errors.Is(err, multiregion.ErrUnavailable):
			// The subrange was replaced, compacted or found corrupt while it was read, so look at these keys again.
			p.checkSubranges(from)
			return
		}
		next()
	})
}

func (p *pass) checkJournalIndex() {
	s := p.scrubber
	var err error
	p.run(func() int64 {
		if s.journal != nil {
			err = s.journal.VerifyIndex()
			s.config.Data.Store().NoteDamage(err)
		}
		return 0
	}, func() { s.finish(p, errors.Is(err, mvcc.ErrDamaged)) })
}
