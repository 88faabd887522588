package nodedisk

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// History is a member's space.History, through which automatic compaction works.
type History struct{ Path request.Path }

// Bounds implements space.History.
func (h History) Bounds() (compacted, latest mvcc.Revision) {
	view := h.Path.Views.Latest()
	return view.Compacted, view.Revision
}

// Leads implements space.History.
func (h History) Leads() bool { return h.Path.Leadership.Leads() }

// Compact implements space.History.
func (h History) Compact(ctx context.Context, rev mvcc.Revision) error {
	_, _, err := h.Path.Writer.Write(ctx, &pb.CompactionRequest{Revision: int64(rev)})
	return err
}
