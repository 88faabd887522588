package badgerhook

import (
	"fmt"
	"runtime/debug"
)

const (
	badgerModule = "github.com/dgraph-io/badger/v4"
	// testedRelease may be raised only after the hazards in docs/internals/storage.md
	// have been checked against the new release's source, and the engine's tests pass.
	testedRelease = "v4.9.6"
)

// checkRelease refuses a program that was built with another Badger. Go picks the highest
// release that any module of a program asks for, so one that embeds a cluster can end up with any.
func checkRelease(modules []*debug.Module) error {
	for _, m := range modules {
		if m.Path != badgerModule {
			continue
		}
		if m.Replace != nil {
			m = m.Replace
		}
		if m.Path != badgerModule || m.Version != testedRelease {
			return fmt.Errorf("this program was built with %s %s, and hmetcd has been tested only with Badger %s; another release could lose data. "+
				"Build it with: go mod edit -replace=%[4]s=%[4]s@%[3]s", m.Path, m.Version, testedRelease, badgerModule)
		}
	}
	return nil
}
