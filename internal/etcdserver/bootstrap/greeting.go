package bootstrap

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// How long a node waits for greetings. A new cluster's members start together, and
// none of them answers before it has an identity itself, so they must not wait long.
const (
	BriefWait = time.Second
	LongWait  = 10 * time.Second
)

// Greeting is what a member tells any node that asks, even one that has no data
// yet. It travels as JSON, so its fields' names are part of the peer protocol.
type Greeting struct {
	Cluster uint64
	Applied raftimpl.Index
	Members []journal.Member
	Lineage uint64
	Member  raftimpl.NodeID
}

// Greet returns the encoded greeting of a member.
func Greet(id datadir.Identity, v *journal.View) ([]byte, error) {
	return json.Marshal(Greeting{Cluster: id.Cluster, Applied: v.Applied.Index, Members: v.Members, Lineage: id.Lineage, Member: id.Node})
}

// Ask asks all the URLs at once, and returns the greetings that come within wait.
func Ask(ctx context.Context, dial peer.Dialer, urls []string, wait time.Duration) (greetings []Greeting) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()

	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, url := range urls {
		asking.Go(func() {
			var g Greeting
			if answer, err := peer.Ask(ctx, dial, url, nil); err == nil && json.Unmarshal(answer, &g) == nil {
				mu.Lock()
				defer mu.Unlock()
				greetings = append(greetings, g)
			}
		})
	}
	asking.Wait()
	return greetings
}

// Latest returns the greeting of the member that has applied most, or the zero Greeting if there is none.
func Latest(greetings []Greeting) Greeting {
	return slices.MaxFunc(append(greetings, Greeting{}), func(a, b Greeting) int { return cmp.Compare(a.Applied, b.Applied) })
}
