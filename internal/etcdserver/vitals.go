package etcdserver

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/multiregion"
)

// Vitals answers health probes.
type Vitals struct{ *Cluster }

// Vitals returns what answers health probes.
func (m *Member) Vitals() Vitals { return Vitals{m.Cluster()} }

// Alarms lists the alarms of all members, as far as this one knows.
func (v Vitals) Alarms() (types []pb.AlarmType) {
	for _, a := range v.access.journal.View().Alarms {
		types = append(types, a.Type)
	}
	return types
}

// HasLeader reports whether the member knows of a leader.
func (v Vitals) HasLeader() bool {
	leader, _ := v.Leader()
	return leader != 0
}

// AuthEnabled reports whether clients must say who they are.
func (v Vitals) AuthEnabled() bool { return v.access.journal.View().Auth.Enabled() }

// Read shows that the loop turns and the store reads, and unless it is
// serializable, that the member has caught up with a quorum. It asks no other
// node for the key: one region's outage must not have every member restarted.
func (v Vitals) Read(ctx context.Context, serializable bool) error {
	if !serializable && v.Serving().Err() != nil {
		return ErrPaused
	}
	if err := v.access.visit(ctx, func() {}); err != nil {
		return err
	}
	view, err := v.access.view(ctx, serializable)
	if err != nil {
		return err
	}
	_, _, err = v.access.regions.LocalReader(view.Ledger, view.Revision).Get([]byte("health"), view.Revision)
	if errors.Is(err, multiregion.ErrUnavailable) {
		return nil
	}
	return err
}
