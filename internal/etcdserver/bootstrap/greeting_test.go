package bootstrap_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Members of other versions read these names.
func TestTheFormOfAGreeting(t *testing.T) {
	view := &journal.View{Applied: raftimpl.Position{Index: 4}}
	view.Members = []journal.Member{{ID: 3, Name: "c", PeerURLs: []string{"p"}, ClientURLs: []string{"c"}, Learner: true, Stage: multiregion.Joining}}
	got, err := bootstrap.Greet(datadir.Identity{Cluster: 1, Lineage: 2, Node: 3}, view)
	want := `{"Cluster":1,"Applied":4,"Members":[{"ID":3,"Name":"c","PeerURLs":["p"],"ClientURLs":["c"],"Learner":true,"Stage":2}],"Lineage":2,"Member":3}`
	if err != nil || string(got) != want {
		t.Errorf("got %s and the error %v, want %s", got, err, want)
	}
}

func TestAskDoesNotWaitForeverForAPeerThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := func(ctx context.Context, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		began := time.Now()
		if got := bootstrap.Ask(t.Context(), hang, []string{"a", "b"}, bootstrap.BriefWait); len(got) > 0 || time.Since(began) != bootstrap.BriefWait {
			t.Errorf("got %v after %v", got, time.Since(began))
		}
	})
}
