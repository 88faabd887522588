// Package pause takes a node that is short of disk space or open files out of
// the others' way, and brings it back. It neither measures the disk, which the
// space manager does, nor judges whether the cluster can do without the node,
// which the placement driver does.
package pause

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

const (
	// drainTick is how often a node that turns requests away reviews its state.
	drainTick = 2 * loop.Grain
	// noticeLife is the number of election timeouts by which a pause outlasts the time when the driver's next notice was due.
	noticeLife = 5
	// unheededPolls is the number of polls in a row without a notice that shows the driver to be of format 1.
	unheededPolls = 4
)

// ErrPaused is why a member turns its clients away.
var ErrPaused = errors.New("this member is short of disk space or open files, and has paused; use another member")

var errNoRoomForSnapshot = errors.New("this node is short of disk space or open files")

// noOutlook is the outlook of a node that has had no notice. It assumes the worst of what is pending.
var noOutlook = multiregion.Outlook{Pending: math.MaxInt64}

// Config is what a Controller uses.
type Config struct {
	Loop            loop.Loop
	Logger          *slog.Logger
	Trace           trace.Tracer
	ElectionTimeout time.Duration
	// SetSpace tells this node's Raft groups, and the other nodes, how its disk stands.
	SetSpace func(raftimpl.Space)
}

// Controller pauses one node. While the node is short and the placement driver
// says that the cluster can spare it, the controller turns new requests away,
// lets those under way end, and then announces that the node has paused. Its
// leaders then send it no more data. It lives on the loop.
type Controller struct {
	config Config
	// Busy reports whether requests on this node still wait for the journal. A member sets it before the loop runs.
	Busy func() bool

	pollsSinceNotice int
	// mayPauseUntil is when the driver's permission to pause runs out, so that a pause does not outlive the driver.
	mayPauseUntil time.Time
	// refusingSince is when the node began to turn requests away, or zero if it takes them.
	refusingSince time.Time
	stopServing   context.CancelCauseFunc
	// catchUps counts the calls of CatchUp that have not been released.
	catchUps      int
	tickScheduled bool

	// Any goroutine may read these.
	serving atomic.Pointer[context.Context]
	outlook atomic.Pointer[multiregion.Outlook]
	disk    atomic.Pointer[multiregion.Disk]
}

// NewController returns the controller of a node that has room.
func NewController(config Config) *Controller {
	c := &Controller{config: config, Busy: func() bool { return false }}
	c.outlook.Store(&noOutlook)
	c.disk.Store(&multiregion.Disk{})
	c.serve()
	return c
}

// Serving returns a context that ends with ErrPaused once the node turns requests away. Any goroutine may call it.
func (c *Controller) Serving() context.Context { return *c.serving.Load() }

// Outlook returns what the driver last said of the cluster. Any goroutine may call it.
func (c *Controller) Outlook() multiregion.Outlook { return *c.outlook.Load() }

// CheckRoomForSnapshot returns an error if the node must refuse a region's
// snapshot. bytes is what is still to come, or zero if that is unknown. Any goroutine may call it.
func (c *Controller) CheckRoomForSnapshot(bytes int64) error {
	if d := c.disk.Load(); d.RefusesSnapshots && bytes >= d.Allowance {
		return errNoRoomForSnapshot
	}
	return nil
}

// Measured must be told whenever the state of the node's disk changes.
func (c *Controller) Measured(d multiregion.Disk) {
	c.disk.Store(&d)
	if !d.Space.IsShort() {
		c.mayPauseUntil = time.Time{}
	}
	c.update()
}

// CatchUp has a paused node take the journal's entries again until release is called. It still turns requests away.
func (c *Controller) CatchUp() (release func()) {
	c.catchUps++
	c.update()
	return func() {
		c.catchUps--
		c.update()
	}
}

// TakeNotice must be told of each notice from the current driver.
func (c *Controller) TakeNotice(n multiregion.Notice) {
	c.outlook.Store(&n.Outlook)
	c.pollsSinceNotice = 0
	c.mayPauseUntil = time.Time{}
	if n.MayPause && c.disk.Load().Space.IsShort() {
		c.mayPauseUntil = c.config.Loop.Now().Add(multiregion.IdlePollInterval + noticeLife*c.config.ElectionTimeout)
	}
	c.update()
}

// NotePoll must be told of each poll from the current driver.
func (c *Controller) NotePoll() {
	c.pollsSinceNotice++
	if c.pollsSinceNotice == unheededPolls {
		unheeded := noOutlook
		unheeded.Unheeded = true
		c.outlook.Store(&unheeded)
	}
}

func (c *Controller) serve() {
	serving, stop := context.WithCancelCause(context.Background())
	c.refusingSince = time.Time{}
	c.stopServing = stop
	c.serving.Store(&serving)
}

// update starts, advances or ends the pause, and announces the node's state.
func (c *Controller) update() {
	now, space := c.config.Loop.Now(), c.disk.Load().Space
	if !now.Before(c.mayPauseUntil) {
		if !c.refusingSince.IsZero() {
			c.config.Logger.Info("this node has ended its pause, and takes data again", "still-short", space.IsShort())
			c.serve()
		}
		c.config.SetSpace(space)
		return
	}
	if c.refusingSince.IsZero() {
		c.config.Logger.Warn("this node is pausing until it has room: it takes no data and serves no clients, and the others go on without it")
		c.config.Trace.Emit(trace.Event{Kind: trace.NodePausing})
		c.refusingSince = now
		c.stopServing(ErrPaused)
	}
	// Busy is believed only after a tick, because a request that was let in just before may not have reached the loop yet.
	draining := now.Sub(c.refusingSince)
	switch drained := draining >= c.config.ElectionTimeout || draining >= drainTick && !c.Busy(); {
	case drained && c.catchUps > 0:
		space = raftimpl.SpaceCatchingUp
	case drained:
		space = raftimpl.SpacePaused
	}
	c.config.SetSpace(space)
	if !c.tickScheduled {
		c.tickScheduled = true
		c.config.Loop.After(drainTick, func() {
			c.tickScheduled = false
			c.update()
		})
	}
}
