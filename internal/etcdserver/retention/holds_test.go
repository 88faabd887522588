package retention

import (
	"fmt"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/leader"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
)

func TestTheLowestHoldIsAnnouncedAndRepeated(t *testing.T) {
	sim := simloop.New(nil)
	var announced []mvcc.Revision
	holds := NewHolds(sim.NewLoop(), func(n leader.SafePointNotice) {
		expect.Equal(t, "Unused", n.Unused, 0)
		announced = append(announced, n.Held)
	})
	expectAnnounced := func(within time.Duration, want ...mvcc.Revision) {
		t.Helper()
		sim.Run(within)
		expect.Equal(t, "the holds that were announced", fmt.Sprint(announced), fmt.Sprint(want))
		announced = nil
	}
	expectAnnounced(3 * holdTick)

	releaseHigh, releaseLow, releaseTwin := holds.Hold(9), holds.Hold(5), holds.Hold(5)
	expectAnnounced(0, 9, 5, 5)
	expectAnnounced(2*holdTick, 5, 5)
	releaseLow()
	expectAnnounced(0, 5)
	releaseTwin()
	expectAnnounced(0, 9)
	releaseHigh()
	expectAnnounced(3*holdTick, leader.Unheld)
}
