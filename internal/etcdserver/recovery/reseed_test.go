package recovery

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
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
