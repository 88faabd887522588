package backup

import (
	"runtime/debug"
	"testing"
)

func TestOverlappingCutsLeaveTheCollectorAsItWas(t *testing.T) {
	original := debug.SetGCPercent(100)
	undoFirst, undoSecond := CollectOften(), CollectOften()
	undoFirst()
	undoSecond()
	if left := debug.SetGCPercent(original); left != 100 {
		t.Errorf("the collector was left at %d%%", left)
	}
}
