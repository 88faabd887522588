package etcdserver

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

func (d memberDisk) Alarm(ctx context.Context) error { return d.alarmFor(ctx, d.access.env.Self) }
func (d storeDisk) Alarm(ctx context.Context) error  { return d.ask(ctx, true) }

func (d memberDisk) alarmFor(ctx context.Context, node raftimpl.NodeID) error {
	if slices.Contains(d.access.journal.View().Alarms, journal.NoSpace(node)) {
		return nil
	}
	_, _, err := d.access.write(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: uint64(node), Alarm: pb.AlarmType_NOSPACE})
	return err
}
