package scrub

import (
	"context"
	"errors"
	"fmt"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// Copies reads from other replicas. A reader.Source is one.
type Copies interface {
	// IntactCopy returns the zero KeyValue for a key that does not exist, and
	// mvcc.ErrDamaged if every replica has answered that it cannot read the key.
	IntactCopy(ctx context.Context, region *multiregion.Descriptor, rd local.Read) (mvcc.KeyValue, error)
}

// errNotNeeded says that no read will ask for a damaged value again.
var errNotNeeded = errors.New("the version is no longer needed")

// mender replaces damaged values, one at a time, with those of other replicas. It lives on the loop.
type mender struct {
	config *Config
	busy   bool
	// warned says that the log has told of values that wait for a copy, and some still do.
	warned bool
}

// start works through the values that are known to be damaged, unless it is at that already.
func (m *mender) start(stopping context.Context) {
	if !m.busy {
		values := m.config.Data.Store().DamagedValues()
		m.warned = m.warned && len(values) > 0
		m.mendEach(stopping, values)
	}
}

// mendEach leaves a value on the store's list if no copy is within reach, so the next start tries it again.
func (m *mender) mendEach(stopping context.Context, values []*mvcc.DamagedValue) {
	if m.busy = len(values) > 0; !m.busy {
		return
	}
	c, d := m.config, values[0]
	_, subrange := c.Data.Published().At(d.Key)
	region, err := c.Replicas.RegionAt(d.Key), errNotNeeded
	c.Loop.Go(func() {
		if subrange != nil && region != nil && subrange.Generation == d.Generation {
			err = m.mend(stopping, d, subrange, region)
		}
	}, func() {
		switch {
		case err == nil:
			c.Logger.Warn("mended a damaged value from another replica; check the disk", "region", region.ID, "cause", d)
			c.Trace.Emit(trace.Event{Kind: trace.ValueMended, Region: uint64(region.ID)})
			c.Data.Store().Forget(d)
		case errors.Is(err, mvcc.ErrDamaged):
			c.Data.MarkCorrupt(subrange.StoredSpan, fmt.Errorf("%s, and it cannot be mended: %w", d.Error(), err))
			c.Data.Store().Forget(d)
		case errors.Is(err, errNotNeeded), errors.Is(err, mvcc.ErrDiscarded):
			c.Data.Store().Forget(d)
		case !m.warned && stopping.Err() == nil:
			m.warned = true
			c.Logger.Error("a value is damaged, and waits for another replica to come within reach; check the disk", "region", region.ID, "cause", d)
		}
		m.mendEach(stopping, values[1:])
	})
}

// mend blocks.
func (m *mender) mend(ctx context.Context, d *mvcc.DamagedValue, s *local.Subrange, region *multiregion.Descriptor) error {
	// A version from before the safe point can be read only at that point, and only if nothing has replaced it by then.
	rd := local.Read{Span: mvcc.SpanOf(d.Key, nil), At: max(d.Revision, s.SafePoint), Need: d.Revision, Accepts: local.Corrupt}
	own, _, err := m.config.Data.Get(rd, mvcc.WithoutValues)
	if err != nil {
		return err
	}
	if own.Modified != d.Revision {
		return errNotNeeded
	}
	other, err := m.config.Copies.IntactCopy(ctx, region, rd)
	if err != nil {
		return err
	}
	if other.Modified != own.Modified || other.Size() != own.Size() {
		return fmt.Errorf("the other replica has revision %d instead: %w", other.Modified, mvcc.ErrDamaged)
	}
	return m.config.Data.Store().Mend(d, other.Value)
}
