package engine

import (
	"fmt"
	"os"
	"path/filepath"
	"time"
)

const (
	// A run that ends unclosed within probation counts as a strike.
	probation  = time.Minute
	maxStrikes = 2
)

// strikes are empty files that tell of a crash loop. A compaction that meets a
// malformed block takes the process down, and would again after each start,
// sooner than a pass in the background could find that block.
//
// Errors are ignored: a strike too few or too many only changes how much the next open checks.
type strikes struct{ dir string }

func (s strikes) path(n int) string { return filepath.Join(s.dir, fmt.Sprint("strike-", n)) }

func (s strikes) count() (n int) {
	for ; n < maxStrikes; n++ {
		if _, err := os.Stat(s.path(n + 1)); err != nil {
			break
		}
	}
	return n
}

// add counts this run as a strike, until it has lasted or pardon is called.
func (s strikes) add() (pardon func()) {
	_ = os.WriteFile(s.path(min(s.count()+1, maxStrikes)), nil, 0o600)
	clearAll := func() {
		for n := range maxStrikes {
			_ = os.Remove(s.path(n + 1))
		}
	}
	timer := time.AfterFunc(probation, clearAll)
	return func() {
		if timer.Stop() {
			clearAll()
		}
	}
}
