package recovery

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap/bootstraptest"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func TestALearnerIsReseededByAMajorityOfTheVoters(t *testing.T) {
	for _, test := range []struct {
		voters, running int
		learner, want   bool
	}{
		{3, 2, true, true}, {3, 1, true, false}, {1, 1, true, true},
		{3, 2, false, true}, {3, 1, false, false}, {2, 1, false, true}, {1, 0, false, false}, {4, 2, false, false},
	} {
		// The member in question is the first.
		all, answers := []journal.Member{{ID: 1, Learner: test.learner}}, []bootstrap.Greeting{}
		for i := range test.voters {
			if test.learner || i > 0 {
				all = append(all, journal.Member{ID: raftimpl.NodeID(len(all) + 1)})
			}
		}
		for _, m := range all[1:][:test.running] {
			answers = append(answers, bootstrap.Greeting{Member: m.ID})
		}
		if got := canDoWithout(1, all, answers); got != test.want {
			t.Errorf("%+v gave %v", test, got)
		}
	}
}

// greetings says who answers at which URL.
type greetings = map[string]bootstrap.Greeting

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// membersAt returns a voter for each URL, with IDs that count from 1.
func membersAt(urls ...string) (members []journal.Member) {
	for i, url := range urls {
		members = append(members, journal.Member{ID: raftimpl.NodeID(i + 1), PeerURLs: []string{url}})
	}
	return members
}

func TestAStoreIsEmptiedOnlyIfTheOthersCanReseedIt(t *testing.T) {
	// The damaged node knows only of b. Member c has joined since.
	greeting := func(member raftimpl.NodeID, cluster, lineage uint64) bootstrap.Greeting {
		return bootstrap.Greeting{Cluster: cluster, Lineage: lineage, Member: member, Applied: 9, Members: membersAt("a", "b", "c")}
	}
	b := greeting(2, 1, 0)
	both := greetings{"b": b, "c": greeting(3, 1, 0)}
	for name, test := range map[string]struct {
		running                    greetings
		isStore, ordered           bool
		emptied, kept, startsAgain bool
	}{
		"on the driver's order":          {running: both, ordered: true, emptied: true, startsAgain: true},
		"without an order":               {running: both, emptied: true, kept: true, startsAgain: true},
		"an order while too few run":     {running: greetings{"b": b}, ordered: true, startsAgain: true},
		"too few run":                    {running: greetings{"b": b}},
		"one is of another cluster":      {running: greetings{"b": b, "c": greeting(3, 9, 0)}},
		"one is of another lineage":      {running: greetings{"b": b, "c": greeting(3, 1, 9)}},
		"one has no journal yet":         {running: greetings{"b": b, "c": {Cluster: 1, Member: 3}}},
		"a node that holds regions only": {isStore: true, emptied: true, kept: true, startsAgain: true},
	} {
		t.Run(name, func(t *testing.T) {
			dir, err := datadir.Open(t.TempDir())
			must(t, err)
			defer func() { must(t, dir.Close()) }()
			id := datadir.Identity{Cluster: 1, Node: 1, Name: "a", Store: test.isStore, Peers: bootstrap.PeersOf(membersAt("a", "b"))}
			must(t, dir.Create(id))
			for _, folder := range []string{dir.Store(), dir.WAL()} {
				must(t, os.MkdirAll(folder, 0o700))
				must(t, os.WriteFile(filepath.Join(folder, "file"), nil, 0o600))
			}

			damaged := Damaged{Dir: dir, Identity: id, Dial: bootstraptest.Greeters(t, test.running), Logger: slog.New(slog.DiscardHandler)}
			if err := damaged.Reseed(mvcc.ErrDamaged, test.ordered); err == nil || errors.Is(err, ErrStartAgain) != test.startsAgain {
				t.Errorf("got the error %v", err)
			}
			hasFile := func(folder ...string) bool {
				found, _ := filepath.Glob(filepath.Join(append(folder, "file")...))
				return len(found) > 0
			}
			if store, kept, wal := hasFile(dir.Store()), hasFile(dir.Damaged(), "*", "*"), hasFile(dir.WAL()); store == test.emptied || kept != test.kept || !wal {
				t.Errorf("the store has its file: %v, a copy is kept: %v, the WAL has its file: %v", store, kept, wal)
			}
			stored, _ := dir.Identity()
			if rejoins := test.emptied && !test.isStore; stored.Reseeded != test.emptied || stored.Joined != rejoins || (len(stored.Peers) == 3) != rejoins {
				t.Errorf("its identity is now %+v", stored)
			}
		})
	}
}
