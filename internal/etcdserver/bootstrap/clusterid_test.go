package bootstrap_test

import (
	"errors"
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
)

func TestAFounderStopsOnlyIfAllItsPeersAreOfAnotherCluster(t *testing.T) {
	allForeign := greetings{"b": {Cluster: theirs}, "c": {Cluster: theirs}}
	for name, test := range map[string]struct {
		running greetings
		// meetsAt is the look at which the founder is first found to have met a peer of its own cluster.
		meetsAt int
		want    error
	}{
		"all are foreign":              {allForeign, 4, bootstrap.ErrOtherCluster},
		"it meets a peer as it checks": {allForeign, 2, nil},
		"one is silent":                {greetings{"b": {Cluster: theirs}}, 4, nil},
		"one is of its own cluster":    {greetings{"b": {Cluster: theirs}, "c": {Cluster: ours}}, 4, nil},
	} {
		t.Run(name, func(t *testing.T) {
			looks := 0
			err := bootstrap.WatchClusterID(t.Context(), founderA(t, test.running), 0, func() bool {
				looks++
				return looks >= test.meetsAt
			})
			if !errors.Is(err, test.want) || err == nil && looks < test.meetsAt {
				t.Errorf("got the error %v after %d looks, want %v", err, looks, test.want)
			}
		})
	}
}
