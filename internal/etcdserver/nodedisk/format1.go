package nodedisk

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// In format 1 a short node has its own NOSPACE alarm raised, and no leader acts
// on a shortage. This file does that while a cluster is being upgraded: for a
// node whose leader is of format 1, and for a store of format 1.

// Alarm implements space.Node.
func (m Member) Alarm(ctx context.Context) error { return m.alarmFor(ctx, m.Path.Leadership.Self()) }

// Alarm implements space.Node.
func (s Store) Alarm(ctx context.Context) error { return s.askMember(ctx, true) }

func (m Member) alarmFor(ctx context.Context, node raftimpl.NodeID) error {
	if slices.Contains(m.Path.Views.Latest().Alarms, journal.NoSpace(node)) {
		return nil
	}
	_, _, err := m.Path.Writer.Write(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: uint64(node), Alarm: pb.AlarmType_NOSPACE})
	return err
}
