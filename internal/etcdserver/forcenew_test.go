package etcdserver

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/recovery"
)

func TestAnInterruptedForcingSaysSoAndLeavesNothing(t *testing.T) {
	c := loneConfig(t)
	c.InitialCluster = append(c.InitialCluster, datadir.Peer{ID: 2, Name: "b"})
	m, err := Start(t.Context(), c)
	if err == nil {
		err = m.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	err = recovery.ForceNewCluster(ctx, c.force())
	scratch, _ := filepath.Glob(filepath.Join(c.DataDir, "member", "rebuil*"))
	rebuilt, _ := filepath.Glob(filepath.Join(c.DataDir, "member", "*", "rebuil*"))
	if left := append(scratch, rebuilt...); !errors.Is(err, context.Canceled) || len(left) > 0 {
		t.Errorf("got error %v and files %v", err, left)
	}
}
