package main

// bug is one edit of a file, and what must then fail: either some tests of a package, or one of etcd's robustness checks.
type bug struct {
	name           string
	file, old, new string
	pkg, tests     string
	// robustnessCheck is "linearization", "watch" or "serializable".
	robustnessCheck string
}

var bugs = []bug{
	{
		name: "a follower acknowledges before its fsync",
		file: "internal/raftimpl/follower.go", old: "durable := min(f.matched, r.log.stable)", new: "durable := f.matched",
		pkg: "./internal/raftimpl/host", tests: "TestSimulation$",
	},
	{
		name: "a read skips the ReadIndex round",
		file: "internal/etcdserver/node/observer.go", old: "leadsAlone := len(view.Members) == 1 &&", new: "leadsAlone := len(view.Members) > 0 ||",
		pkg: "./internal/sim/cluster", tests: "TestSimulation$",
	},
	{
		name: "a resent write skips the deduplication table",
		file: "internal/etcdserver/sequencer/decider.go", old: "d.state.Dedup.IsNew(id) && ", new: "",
		pkg: "./internal/sim/cluster", tests: "TestSimulation$",
	},
	{
		name: "a merge is rolled back without a verdict",
		file: "internal/multiregion/placement/merge.go", old: "c.trace(trace.MergeResumed)\n\tc.decide(ledger.MergeAborted)", new: "c.trace(trace.MergeResumed)\n\tc.rollBack()",
		pkg: "./internal/sim/cluster", tests: "TestHazard|TestSimulation$",
	},
	{
		name: "a batch ignores the region's epoch",
		file: "internal/multiregion/replica/batch.go", old: "b.Epoch != r.state.Epoch || ", new: "",
		pkg: "./internal/sim/cluster", tests: "TestHazard|TestSimulation$",
	},
	{
		name: "a watcher drops a revision as it syncs",
		file: "internal/etcdserver/watch/unsynced.go", old: "u.add(w, through+1)", new: "u.add(w, through+2)",
		pkg: "./internal/etcdserver/watch", tests: ".",
	},
	{
		name: "a member is removed before the regions have left it",
		file: "internal/multiregion/placement/plan/membership.go", old: " && isDrained(d, m.ID)", new: "",
		pkg: "./internal/sim/cluster", tests: "TestSimulation$",
	},
	{
		name: "a rewritten value file is listed before it is synced",
		file: "internal/mvcc/engine/valuefile/rewrite.go", old: "return c.to.Sync()", new: "return nil",
		pkg: "./internal/mvcc/engine/valuefile", tests: "TestAPowerCut",
	},
	{
		name: "a table is listed before its value files are synced",
		file: "internal/mvcc/engine/tableguard.go", old: "g.values.Sync()", new: "g.values.Failure()",
		pkg: "./internal/mvcc/engine", tests: "TestAFailedStepOrAPowerCut",
	},
	{
		name: "value files are collected before the replacements are flushed",
		file: "internal/mvcc/engine/collect.go", old: "return b.Flush()", new: "return nil",
		pkg: "./internal/mvcc/engine", tests: "TestCollect",
	},
	{
		name: "robustness: a member reads from its own view, without a ReadIndex round",
		file: "internal/etcdserver/node/observer.go", old: "leadsAlone := len(view.Members) == 1 &&", new: "leadsAlone := len(view.Members) > 0 ||",
		robustnessCheck: "linearization",
	},
	{
		name: "robustness: a watcher that catches up skips deletes",
		file: "internal/etcdserver/watch/unsynced.go", old: "if failed || !w.wants(write) {", new: "if failed || write.Deleted() || !w.wants(write) {",
		robustnessCheck: "watch",
	},
	{
		name: "robustness: a read at a past revision sees the next one",
		file: "internal/mvcc/snapshot.go", old: "\tdefault:\n\t\treturn at, nil", new: "\tdefault:\n\t\treturn min(at+1, s.Revision), nil",
		robustnessCheck: "serializable",
	},
}
