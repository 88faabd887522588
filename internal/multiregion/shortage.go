package multiregion

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	// drainTick is how often a node that is about to pause looks whether its requests have ended.
	drainTick = 2 * loop.Grain
	// noticeLife is the election timeouts for which a pause outlasts the driver's last notice.
	noticeLife = 5
	// unheededPolls is how many polls in a row come without a notice only from a driver of format 1.
	unheededPolls = 4
)

// ErrPaused is why a member turns its clients away.
var ErrPaused = errors.New("this member is short of disk space or open files, and has paused; use another member")

var errNoRoomForSnapshot = errors.New("this node is short of disk space or open files")

// Disk is what a node has measured of its disk.
type Disk struct {
	// Space is never paused, which is for Shortage to decide.
	Space raftimpl.Space
	// RefusesSnapshots says that the copies of regions which the node lacks would not fit.
	RefusesSnapshots bool
	// Allowance is the size below which it takes one even so, because a quorum needs it.
	Allowance int64
}

// Shortage takes a node that is short of space out of the way of the others, and
// brings it back. Once the driver says that the cluster can spare the node, it
// turns new requests away, lets those under way end, and then pauses: its
// leaders send it no more data. It lives on the loop.
type Shortage struct {
	env Env
	// Busy reports whether requests on this node still wait for the journal.
	Busy func() bool

	// polls counts those since the last notice.
	polls int
	// spareUntil is how long the driver's word holds that the cluster can do without this node.
	spareUntil time.Time
	// awaySince is when it began to turn requests away, or zero if it takes them.
	awaySince time.Time
	turnAway  context.CancelCauseFunc
	catchUps  int
	ticking   bool

	// Any goroutine may read these.
	serving atomic.Pointer[context.Context]
	outlook atomic.Pointer[Outlook]
	disk    atomic.Pointer[Disk]
}

func newShortage(env Env) *Shortage {
	s := &Shortage{env: env, Busy: func() bool { return false }}
	s.outlook.Store(&noOutlook)
	s.disk.Store(&Disk{})
	s.serve()
	return s
}

// Shortage returns the node's answer to a lack of space.
func (n *Node) Shortage() *Shortage { return n.shortage }

// Serving returns, to any goroutine, a context that ends with ErrPaused once the node turns requests away.
func (s *Shortage) Serving() context.Context { return *s.serving.Load() }

// Outlook returns, to any goroutine, what the driver last said.
func (s *Shortage) Outlook() Outlook { return *s.outlook.Load() }

// Measured is told whenever the state of the node's disk changes.
func (s *Shortage) Measured(d Disk) {
	if s.disk.Store(&d); !d.Space.IsShort() {
		s.spareUntil = time.Time{}
	}
	s.update()
}

// CatchUp has a paused node take the journal again until release, though it still turns requests away.
func (s *Shortage) CatchUp() (release func()) {
	s.catchUps++
	s.update()
	return func() {
		s.catchUps--
		s.update()
	}
}

func (s *Shortage) takeNotice(nt notice) {
	s.outlook.Store(&nt.outlook)
	s.polls, s.spareUntil = 0, time.Time{}
	if nt.spare && s.disk.Load().Space.IsShort() {
		s.spareUntil = s.env.Loop.Now().Add(idlePollInterval + noticeLife*s.env.ElectionTimeout)
	}
	s.update()
}

func (s *Shortage) notePoll() {
	if s.polls++; s.polls == unheededPolls {
		unheeded := noOutlook
		unheeded.Unheeded = true
		s.outlook.Store(&unheeded)
	}
}

func (s *Shortage) serve() {
	serving, turnAway := context.WithCancelCause(context.Background())
	s.awaySince, s.turnAway = time.Time{}, turnAway
	s.serving.Store(&serving)
}

func (s *Shortage) update() {
	now, space := s.env.Loop.Now(), s.disk.Load().Space
	if !now.Before(s.spareUntil) {
		if !s.awaySince.IsZero() {
			s.env.Logger.Info("this node has ended its pause, and takes data again", "still-short", space.IsShort())
			s.serve()
		}
		s.env.Host.SetSpace(space)
		return
	}
	if s.awaySince.IsZero() {
		s.env.Logger.Warn("this node is pausing until it has room: it takes no data and serves no clients, and the others go on without it")
		s.env.Trace.Emit(trace.Event{Kind: trace.NodePausing})
		s.awaySince = now
		s.turnAway(ErrPaused)
	}
	// A request that was let in just before may take a moment to reach the loop.
	draining := now.Sub(s.awaySince)
	switch drained := draining >= s.env.ElectionTimeout || draining >= drainTick && !s.Busy(); {
	case drained && s.catchUps > 0:
		space = raftimpl.SpaceCatchingUp
	case drained:
		space = raftimpl.SpacePaused
	}
	s.env.Host.SetSpace(space)
	if !s.ticking {
		s.ticking = true
		s.env.Loop.After(drainTick, func() {
			s.ticking = false
			s.update()
		})
	}
}

// checkRoomForSnapshot is given the bytes that are still to come, as far as they are known.
func (s *Shortage) checkRoomForSnapshot(bytes int64) error {
	if d := s.disk.Load(); d.RefusesSnapshots && bytes >= d.Allowance {
		return errNoRoomForSnapshot
	}
	return nil
}
