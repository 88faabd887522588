package recovery

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap/bootstraptest"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func TestOnlyVotersOfTheSameLineageMakeAQuorum(t *testing.T) {
	id := datadir.Identity{Cluster: 1, Lineage: 2, Node: 1}
	same := bootstrap.Greeting{Cluster: 1, Lineage: 2}
	for name, test := range map[string]struct {
		members []journal.Member
		running greetings
		want    bool
	}{
		"two of three":   {membersAt("a", "b", "c"), greetings{"c": same}, true},
		"two of four":    {membersAt("a", "b", "c", "d"), greetings{"c": same}, false},
		"other clusters": {membersAt("a", "b", "c"), greetings{"b": {Cluster: 1, Lineage: 9}, "c": {Cluster: 9, Lineage: 2}}, false},
		"only a learner": {append(membersAt("a", "b"), journal.Member{ID: 3, PeerURLs: []string{"c"}, Learner: true}), greetings{"c": same}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// A search that finds no quorum goes on until its context ends.
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if !test.want {
				time.AfterFunc(quorumPause/2, cancel)
			}
			view := &journal.View{Summary: journal.Summary{Members: test.members}}
			if got := findsQuorum(ctx, id, view, ForceConfig{Dial: bootstraptest.Greeters(t, test.running)}); got != test.want {
				t.Errorf("got %v", got)
			}
		})
	}
}

func TestThereIsNothingToForceInANewDirectoryOrAStores(t *testing.T) {
	c := ForceConfig{DataDir: t.TempDir()}
	must(t, ForceNewCluster(t.Context(), c))
	dir, err := datadir.Open(c.DataDir)
	must(t, err)
	must(t, dir.Create(datadir.Identity{Cluster: 1, Node: 9, Name: "s", Store: true}))
	must(t, dir.Close())

	must(t, ForceNewCluster(t.Context(), c))
	dir, err = datadir.Open(c.DataDir)
	must(t, err)
	if id, _ := dir.Identity(); !id.Store || id.Lineage != 0 || dir.Forced() {
		t.Errorf("the store is now %+v", id)
	}
	must(t, dir.Close())
}

func TestARefusalNamesABoundedNumberOfSpans(t *testing.T) {
	spans := []mvcc.Span{{End: []byte("a")}, {Start: []byte("b\x00")}}
	if got, want := describeSpans(spans), `["", "a"), ["b\x00", the end)`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	long := mvcc.Span{Start: bytes.Repeat([]byte("k"), 10_000)}
	got := describeSpans(slices.Repeat([]mvcc.Span{long}, maxMissingSpans+3))
	if len(got) > 5000 || strings.Count(got, "[") != maxMissingSpans || !strings.HasSuffix(got, "and 3 more spans") {
		t.Errorf("got %d bytes: %.300s", len(got), got)
	}
}
