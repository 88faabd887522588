package etcdserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// errOtherCluster stops a founder that started on an empty directory, and
// whose peers all belong to another cluster. Start scripts wait for its words.
var errOtherCluster = errors.New("cluster ID mismatch")

// checkClusterID fails if every other member of the initial cluster answers,
// and each with another cluster's ID. A silent one may yet agree with this member.
func checkClusterID(ctx context.Context, c Config) error {
	var theirs []string
	for _, p := range c.InitialCluster {
		if p.ID == c.Self {
			continue
		}
		greetings := askPeers(ctx, c.PeerDial, p.URLs, greetingWaitNew)
		if len(greetings) == 0 || slices.ContainsFunc(greetings, func(g greeting) bool { return g.Cluster == c.Cluster }) {
			return nil
		}
		theirs = append(theirs, fmt.Sprintf("%q is of cluster %s", p.Name, raftimpl.NodeID(greetings[0].Cluster)))
	}
	if len(theirs) == 0 {
		return nil
	}
	return fmt.Errorf("%w: this member's flags make cluster %s, but %s; give every member the same --initial-cluster and "+
		"--initial-cluster-token or, to join a running cluster, run etcdctl member add and start with --initial-cluster-state existing",
		errOtherCluster, raftimpl.NodeID(c.Cluster), strings.Join(theirs, " and "))
}

// watchClusterID is for a founder that has made its directory in this run. Its
// peers may start after it, so it asks until it has met one of its own cluster.
func (p *process) watchClusterID() {
	for {
		select {
		case <-time.After(p.config.ElectionTimeout / 2):
		case <-p.stopping.Done():
			return
		}
		if p.transport.HasMetAPeer() || len(p.config.InitialCluster) < 2 {
			return
		}
		if err := checkClusterID(p.stopping, p.config); err != nil && !p.transport.HasMetAPeer() {
			p.fail(err)
			return
		}
	}
}

// discardIfRefused empties the directory of a member that watchClusterID has
// stopped, so that corrected flags count at the next start. The transport must be
// closed. With no peer ever met, nobody can have counted a vote of this member.
func (p *process) discardIfRefused() error {
	cause := p.cause.Load()
	if cause == nil || !errors.Is(*cause, errOtherCluster) || p.transport == nil || p.transport.HasMetAPeer() {
		return nil
	}
	return p.dir.Discard()
}
