package multiregion

import (
	"testing"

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
		crowded := crowding{{&Descriptor{}, 100 * mib}}
		crowded.note(backlog{&Descriptor{}, c.backlog})
		if crowded.hasRoom(c.tail, Heavy, here) != c.heavy || crowded.hasRoom(c.tail, Light, here) != c.light || crowded.hasRoom(c.tail, Heavy, elsewhere) != c.another {
			t.Errorf("%+v does not hold", c)
		}
	}
}
