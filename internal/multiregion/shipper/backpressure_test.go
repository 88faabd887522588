package shipper

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func TestHeavyWritesWaitBeforeLightOnes(t *testing.T) {
	const mib = 1 << 20
	here, elsewhere := func(mvcc.Span) bool { return true }, func(mvcc.Span) bool { return false }
	for _, c := range []struct {
		backlog, tail         int64
		heavy, light, another bool
	}{
		{20 * mib, 20 * mib, true, true, true},
		{30 * mib, 30 * mib, false, true, true},
		{50 * mib, 50 * mib, false, false, true},
		{2 * mib, 70 * mib, false, true, true},
		{2 * mib, 130 * mib, false, false, true},
		{mib, 130 * mib, true, true, true},
		{0, 512 * mib, false, false, false},
	} {
		backlogs := largeBacklogs{{&multiregion.Descriptor{}, 100 * mib}}
		backlogs.note(backlog{&multiregion.Descriptor{}, c.backlog})
		if backlogs.hasRoom(c.tail, Heavy, here) != c.heavy || backlogs.hasRoom(c.tail, Light, here) != c.light || backlogs.hasRoom(c.tail, Heavy, elsewhere) != c.another {
			t.Errorf("%+v does not hold", c)
		}
	}
}
