package journal

import "github.com/hmetcd/hmetcd/internal/trace"

// Checkpoint lets the log be cut now, and runs saved once it can be. It does
// nothing if the journal is busy, or there is no log to cut.
func (j *Journal) Checkpoint(saved func()) {
	if a := j.archive; !j.applying && !a.checkpointing && !a.installing && a.entries > 0 {
		j.checkpoint(saved)
	}
}

func (j *Journal) checkpoint(saved func()) {
	index := j.image.applied.Index
	j.archive.checkpoint(j.image.clone(), func() {
		j.group.Durable(index)
		j.env.Logger.Info("trimmed the journal", "index", index)
		j.env.Trace.Emit(trace.Event{Kind: trace.JournalCheckpointed})
		saved()
	})
}
