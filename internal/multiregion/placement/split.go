package placement

import (
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// splitTimeout ends a split whose region does not answer.
const splitTimeout = 10 * time.Second

var errIndivisible = multiregion.Refusal("the region holds a single key, whose versions stay together")

// startSplit divides a region at a key, or in the middle if the key is empty. It
// reserves the new region's ID in the journal, and then repeats the command until the region answers.
func startSplit(x *executor, region *multiregion.Descriptor, key []byte, done func(error)) {
	op, config := x.begin(plan.Splitting, done, region.ID), x.config
	x.lastIDs.Region++
	started := config.Loop.Now()
	split := multiregion.Split{Epoch: region.Epoch, Key: key, Child: x.lastIDs.Region, At: config.Loop.Wall().UnixMilli()}
	var attempt func()
	attempt = func() {
		op.send(region, split, func(res multiregion.Result) {
			switch {
			// If the answer to an earlier attempt was lost, this one is refused, but the directory may show the child.
			case res.Code == multiregion.ResultDone || x.ledger().Find(split.Child) != nil:
				x.recordEvent(multiregion.EventSplit, region.ID, split.Child)
				config.Logger.Info("split a region", "region", region.ID, "new-region", split.Child)
				config.Trace.Emit(trace.Event{Kind: trace.RegionSplit, Region: uint64(region.ID)})
				op.end(nil)
			case res.Code == multiregion.ResultIndivisible:
				op.end(errIndivisible)
			case res.Code == multiregion.ResultRefused || config.Loop.Now().Sub(started) > splitTimeout:
				op.end(multiregion.ErrInterrupted)
			default:
				op.after(retryDelay, attempt)
			}
		})
	}
	op.log(ledger.ReserveIDs{Region: split.Child}, attempt)
}
