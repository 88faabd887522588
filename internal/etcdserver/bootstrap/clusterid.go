package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// ErrOtherCluster stops a founder that started on an empty directory, and
// whose peers all belong to another cluster. Scripts look for its text, which is etcd's.
var ErrOtherCluster = errors.New("cluster ID mismatch")

// checkClusterID fails if every other member of the initial cluster answers,
// and each with another cluster's ID. A silent one may yet agree with this member.
func checkClusterID(ctx context.Context, c Config) error {
	var theirs []string
	for _, p := range c.InitialCluster {
		if p.ID == c.Self {
			continue
		}
		greetings := Ask(ctx, c.Dial, p.URLs, BriefWait)
		if len(greetings) == 0 || slices.ContainsFunc(greetings, func(g Greeting) bool { return g.Cluster == c.Cluster }) {
			return nil
		}
		theirs = append(theirs, fmt.Sprintf("%q is of cluster %s", p.Name, raftimpl.NodeID(greetings[0].Cluster)))
	}
	if len(theirs) == 0 {
		return nil
	}
	return fmt.Errorf("%w: this member's flags make cluster %s, but %s; give every member the same --initial-cluster and "+
		"--initial-cluster-token or, to join a running cluster, run etcdctl member add and start with --initial-cluster-state existing",
		ErrOtherCluster, raftimpl.NodeID(c.Cluster), strings.Join(theirs, " and "))
}

// WatchClusterID is for a founder that has made its directory in this run. Its peers
// may start after it, so it asks them again and again until it has met one of its own
// cluster, or ctx ends. It returns ErrOtherCluster if they all belong to another.
func WatchClusterID(ctx context.Context, c Config, pause time.Duration, hasMetAPeer func() bool) error {
	for {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
		if hasMetAPeer() || len(c.InitialCluster) < 2 {
			return nil
		}
		if err := checkClusterID(ctx, c); err != nil && !hasMetAPeer() {
			return err
		}
	}
}
