package journal

import "github.com/hmetcd/hmetcd/internal/trace"

// Checkpoint lets the log be cut now, and runs saved once it can be. It does
// nothing if the journal is busy, or there is no log to cut.
func (j *Journal) Checkpoint(saved func()) {
	if a := j.checkpointer; !j.applying && !a.checkpointing && !a.installing && a.entries > 0 {
		j.checkpoint(saved)
	}
}

func (j *Journal) checkpoint(saved func()) {
	index := j.contents.applied.Index
	j.checkpointer.checkpoint(j.contents.clone(), func() {
		j.group.Durable(index)
		j.config.Logger.Info("trimmed the journal", "index", index)
		j.config.Trace.Emit(trace.Event{Kind: trace.JournalCheckpointed})
		saved()
	})
}
