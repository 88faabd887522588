package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regionnode"
)

// ErrStoreRemoved is how a store stops once the cluster has let it go.
var ErrStoreRemoved = errors.New("this store has been removed from its cluster; its data directory can be deleted")

// OpenStore opens a node that holds regions only, before its loop runs. stopping
// ends when the store stops. scrubInterval is zero for the usual one. nodesChanged is
// told of the cluster's nodes whenever the placement driver names different ones.
func OpenStore(stopping context.Context, p *Platform, scrubInterval time.Duration, nodesChanged func([]multiregion.Address)) (*regionnode.Node, error) {
	regions, err := p.openRegions(nil, func(nodes []multiregion.Address) {
		if !slices.ContainsFunc(nodes, func(a multiregion.Address) bool { return a.ID == p.Self }) {
			p.Fail(ErrStoreRemoved)
		}
		nodesChanged(nodes)
	})
	if err != nil {
		return nil, err
	}
	regions.Scrubber.Start(stopping, scrubInterval, nil)
	return regions, regions.Replicas.EraseOrphans(0)
}
