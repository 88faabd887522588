package shipper

import (
	"fmt"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const mib = 1 << 20

func touching(key string) func(mvcc.Span) bool {
	return func(s mvcc.Span) bool { return s.Contains([]byte(key)) }
}

func TestARegionsCreditFallsWithItsBacklogAndWithTheWholeTail(t *testing.T) {
	// All the figures are in MiB.
	for _, c := range []struct{ backlog, tail, limit, left, leftElsewhere int64 }{
		{20, 20, 48, 28, 48},
		{30, 30, 48, 18, 48},
		{50, 50, 39, -11, 39},
		{2, 70, 29, 27, 29},
		{2, 130, 1, -1, 1},
		{1, 130, 1, 1, 1},
		{0, 512, 1, 0, 0},
	} {
		var a accounts
		a.note(backlog{region(1, "", "g", 1), 100 * mib}, time.Time{})
		a.note(backlog{region(1, "", "g", 1), c.backlog * mib}, time.Time{})
		expect.Equal(t, fmt.Sprintf("the credit with %+v", c), a.credit(c.tail*mib, touching("a")), multiregion.Credit{Limit: c.limit * mib, Left: c.left * mib})
		expect.Equal(t, fmt.Sprintf("the credit elsewhere with %+v", c), a.credit(c.tail*mib, touching("x")).Left, c.leftElsewhere*mib)
	}
}

func TestSpentCreditComesBackWithAMeasurementAndOnlyABatchRenewsIt(t *testing.T) {
	left, right := region(1, "", "g", 1), region(2, "g", "", 1)
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	var a accounts
	expectCredit := func(key string, left, renewed int64) {
		t.Helper()
		expect.Equal(t, "the credit for "+key, a.credit(0, touching(key)), multiregion.Credit{Limit: maxRegionCredit, Left: left * mib, Renewed: at(renewed)})
	}
	a.noteAll([]backlog{{left, 8 * mib}, {right, 4 * mib}}, at(1))
	a.spend(10*mib, touching("a"))
	expectCredit("a", 30, 1)
	expectCredit("x", 44, 1)

	a.renew(right.ID, at(2))
	a.noteAll([]backlog{{left, 9 * mib}}, at(3))
	expectCredit("a", 39, 1)
	expectCredit("x", 48, 2)
	a.renew(left.ID, at(4))
	expectCredit("a", 39, 4)
}
