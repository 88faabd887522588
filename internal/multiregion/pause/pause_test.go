package pause

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const electionTimeout = regiontest.ElectionTimeout

var (
	short    = multiregion.Disk{Space: raftimpl.SpaceShort}
	mayPause = multiregion.Notice{MayPause: true}
)

type fixture struct {
	*regiontest.World
	*Controller
	announced raftimpl.Space
}

func newFixture() *fixture {
	f := &fixture{World: regiontest.NewWorld()}
	f.Controller = NewController(Config{
		Loop: f.NewLoop(), Logger: regiontest.Logger, ElectionTimeout: electionTimeout, SetSpace: func(s raftimpl.Space) { f.announced = s },
	})
	return f
}

// newPausing returns a node that has just begun to turn requests away.
func newPausing() *fixture {
	f := newFixture()
	f.Measured(short)
	f.TakeNotice(mayPause)
	return f
}

func (f *fixture) expect(t *testing.T, space raftimpl.Space, refusal error) {
	t.Helper()
	if got := context.Cause(f.Serving()); f.announced != space || !errors.Is(got, refusal) {
		t.Fatalf("the node announces %d and refuses with %v, want %d and %v", f.announced, got, space, refusal)
	}
}

func TestAPauseNeedsAShortageAndTheDriversWord(t *testing.T) {
	f := newFixture()
	f.TakeNotice(mayPause)
	f.Run(electionTimeout)
	f.expect(t, raftimpl.SpaceAmple, nil)

	// The earlier notice was not about this shortage.
	f.Measured(short)
	f.Run(electionTimeout)
	f.expect(t, raftimpl.SpaceShort, nil)

	serving := f.Serving()
	f.TakeNotice(mayPause)
	f.expect(t, raftimpl.SpaceShort, ErrPaused)
	if serving.Err() == nil {
		t.Error("a request under way is not told of the pause")
	}
	f.Run(drainTick)
	f.expect(t, raftimpl.SpacePaused, ErrPaused)
}

func TestAPauseWaitsForRequestsButNotForever(t *testing.T) {
	for _, finish := range []bool{true, false} {
		f := newPausing()
		f.Busy = func() bool { return true }
		f.Run(electionTimeout / 2)
		f.expect(t, raftimpl.SpaceShort, ErrPaused)
		if finish {
			f.Busy = func() bool { return false }
			f.Run(drainTick)
		} else {
			f.Run(electionTimeout/2 + drainTick)
		}
		f.expect(t, raftimpl.SpacePaused, ErrPaused)
	}
}

func TestAPauseEnds(t *testing.T) {
	for _, c := range []struct {
		name string
		end  func(*fixture)
		want raftimpl.Space
	}{
		{"the node has room", func(f *fixture) { f.Measured(multiregion.Disk{}) }, raftimpl.SpaceAmple},
		{"the cluster needs it", func(f *fixture) { f.TakeNotice(multiregion.Notice{}) }, raftimpl.SpaceShort},
		{"the driver is silent", func(f *fixture) { f.Run((noticeLife + 1) * electionTimeout) }, raftimpl.SpaceShort},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newPausing()
			for range 3 {
				f.Run(noticeLife * electionTimeout)
				f.expect(t, raftimpl.SpacePaused, ErrPaused)
				f.TakeNotice(mayPause)
			}
			c.end(f)
			f.expect(t, c.want, nil)
		})
	}
}

func TestCatchingUpLastsUntilTheLastRelease(t *testing.T) {
	f := newPausing()
	f.Run(drainTick)
	first, second := f.CatchUp(), f.CatchUp()
	first()
	f.expect(t, raftimpl.SpaceCatchingUp, ErrPaused)
	second()
	f.expect(t, raftimpl.SpacePaused, ErrPaused)
}

func TestPollsWithoutNoticesRevealADriverOfFormat1(t *testing.T) {
	f := newFixture()
	notice := multiregion.Notice{Outlook: multiregion.Outlook{Pending: 7}}
	for range 2 {
		f.TakeNotice(notice)
		for range unheededPolls - 1 {
			f.NotePoll()
		}
		if got := f.Outlook(); got != notice.Outlook {
			t.Fatalf("after a few lost notices, the outlook is %+v", got)
		}
	}
	f.NotePoll()
	if got := f.Outlook(); !got.Unheeded || got.Pending != math.MaxInt64 {
		t.Errorf("the outlook is %+v", got)
	}
}

func TestRoomForSnapshots(t *testing.T) {
	for _, c := range []struct {
		disk  multiregion.Disk
		bytes int64
		taken bool
	}{
		{short, 1 << 30, true},
		{multiregion.Disk{RefusesSnapshots: true}, 0, false},
		{multiregion.Disk{RefusesSnapshots: true, Allowance: 100}, 99, true},
		{multiregion.Disk{RefusesSnapshots: true, Allowance: 100}, 100, false},
	} {
		f := newFixture()
		f.Measured(c.disk)
		if err := f.CheckRoomForSnapshot(c.bytes); (err == nil) != c.taken {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
