package engine

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyACompactionThatHangsIsAFailure(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		const patience = stuckLooks * lookInterval
		w := &warden{health: newHealth(t.Context(), dir), begun: map[compactor]*compaction{}}
		for range 4 {
			w.beforeTable(0, 1)
			time.Sleep(patience / 2)
		}
		check(t, w.checkCompaction(4))
		w.afterCompaction(0, nil)
		time.Sleep(2 * patience)
		check(t, w.health.failure())

		w.beforeTable(1, 1)
		time.Sleep(patience + lookInterval)
		if err := w.health.failure(); !errors.Is(err, ErrFailed) {
			t.Errorf("got %v", err)
		}
	})
}
