package admission

import (
	"runtime/debug"
	"testing"
)

func TestTheLimitsAreSharesOfGosMemoryLimit(t *testing.T) {
	const limit = 8 << 30
	original := debug.SetMemoryLimit(limit)
	defer debug.SetMemoryLimit(original)
	if got := ProcessLimits(); got.Response != limit/4 || got.Large != limit/8 {
		t.Errorf("got %+v", got)
	}
}
