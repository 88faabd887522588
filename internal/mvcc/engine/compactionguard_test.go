package engine

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine/badgerhook"
)

func TestOnlyACompactionThatHangsIsAFailure(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		const patience = stuckLooks * lookInterval
		g := &compactionGuard{health: newHealth(t.Context(), dir), begun: map[badgerhook.Compactor]*compaction{}}
		for range 4 {
			g.TableGathered(0, 1)
			time.Sleep(patience / 2)
		}
		check(t, g.checkCompaction(4))
		g.CompactionEnded(0, nil)
		time.Sleep(2 * patience)
		check(t, g.health.failure())

		g.TableGathered(1, 1)
		time.Sleep(patience + lookInterval)
		if err := g.health.failure(); !errors.Is(err, ErrFailed) {
			t.Errorf("got %v", err)
		}
	})
}
