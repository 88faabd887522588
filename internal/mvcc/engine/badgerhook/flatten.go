package badgerhook

import "github.com/dgraph-io/badger/v4"

// interruption carries an error out of Badger's Flatten.
type interruption struct{ err error }

// Flatten merges all levels into one, and ends with the first error of mayMerge. Badger's
// takes no context, and under writes need never end, so the logger unwinds it between
// two merges. It holds no lock there, and restarts the compactors as it leaves.
func (h *Hooks) Flatten(db *badger.DB, mayMerge func() error) (err error) {
	h.beforeMerge = func() {
		if err := mayMerge(); err != nil {
			panic(interruption{err})
		}
	}
	defer func() {
		h.beforeMerge = nil
		switch cause := recover().(type) {
		case nil:
		case interruption:
			err = cause.err
		default:
			panic(cause)
		}
	}()
	return db.Flatten(1)
}
