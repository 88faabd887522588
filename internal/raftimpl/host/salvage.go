package host

// Idle reports whether the machine has applied all that is known to be committed, and no write is
// due or under way.
func (g *Group) Idle() bool {
	// Committed may ask for a write, so it is called before HasWrite.
	return !g.machineBusy() && len(g.replica.Committed()) == 0 && !g.replica.HasWrite() && !g.host.storage.writing
}

// CommitAll treats the whole log as committed, so that it is applied. That is safe only on a copy of
// a replica that will never talk to the others again.
func (g *Group) CommitAll() {
	if entries := g.replica.Stored().Entries; len(entries) > 0 {
		g.ProveCommit(entries[len(entries)-1].Position)
	}
}
