package host

// Idle reports whether the machine has applied all that is known to be committed,
// and no write is due or under way. Committed comes first: it may ask for a write.
func (g *Group) Idle() bool {
	return !g.machineBusy() && len(g.replica.Committed()) == 0 && !g.replica.HasWrite() && !g.host.storage.writing
}

// CommitAll applies the whole log, committed or not. It is for a copy of a
// replica that will never meet the others.
func (g *Group) CommitAll() {
	if entries := g.replica.Stored().Entries; len(entries) > 0 {
		g.ProveCommit(entries[len(entries)-1].Position)
	}
}
