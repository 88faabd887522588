package service

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/pause"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Health answers the checks behind /health, /livez and /readyz.
type Health struct {
	*Cluster
	waiter      *request.Waiter
	localKeysOf func(*journal.View) mvcc.Reader
}

// NewHealth is given the function that opens a view's keys on this node's own replicas.
func NewHealth(c *Cluster, w *request.Waiter, localKeysOf func(*journal.View) mvcc.Reader) *Health {
	return &Health{Cluster: c, waiter: w, localKeysOf: localKeysOf}
}

// Alarms lists the alarms of all members, as far as this one knows.
func (h *Health) Alarms() (types []pb.AlarmType) {
	for _, a := range h.views.Latest().Alarms {
		types = append(types, a.Type)
	}
	return types
}

// HasLeader reports whether the member knows of a leader.
func (h *Health) HasLeader() bool { return h.leadership.Leader() != 0 }

// AuthEnabled reports whether clients must say who they are.
func (h *Health) AuthEnabled() bool { return h.views.Latest().Auth.Enabled() }

// Read checks that the loop runs and that the store can be read. Unless it is
// serializable, it also checks that the member has caught up with a quorum. It asks
// no other node for the key, since one region's outage must not have every member restarted.
func (h *Health) Read(ctx context.Context, serializable bool) error {
	if !serializable && h.Serving().Err() != nil {
		return pause.ErrPaused
	}
	if err := h.waiter.RunStep(ctx, func() {}); err != nil {
		return err
	}
	view, err := h.views.For(ctx, serializable)
	if err != nil {
		return err
	}
	_, _, err = h.localKeysOf(view).Get([]byte("health"), view.Revision, mvcc.WithoutValues)
	if errors.Is(err, multiregion.ErrUnavailable) {
		return nil
	}
	return err
}
