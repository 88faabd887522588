package multiregion

import (
	"errors"
	"maps"
	"time"
)

// These bound the operations under way that the driver starts by itself.
const (
	maxSplits  = 32
	maxMerges  = 64
	maxMoves   = 8
	maxReseats = 256
)

// planner compares the regions with the Placement, and starts what is needed.
// Repairs come first, then splits, merges and balance.
type planner struct {
	*Driver
	// indivisible are the regions that had one key when a split was last tried.
	indivisible map[RegionID]standing
	// pinned are the regions that an operator has moved, and until when balancing leaves them.
	pinned map[RegionID]time.Time

	now        time.Time
	regions    []standing
	candidates seats
	// room is how many more of each kind of operation may start.
	room            map[RegionState]int
	leadersBalanced time.Time
	healAfter       time.Time
}

func (p *planner) plan(ledger *Ledger, now time.Time) {
	var whole bool
	p.now, p.candidates = now, p.findCandidates()
	p.regions, whole = p.census.standings(ledger)
	p.room = map[RegionState]int{stateSplitting: maxSplits, stateMerging: maxMerges, stateMoving: maxMoves, stateReseating: maxReseats}
	for _, op := range p.operations {
		if p.room[op.state]--; op.state == stateMerging && op.wanted.voters != nil {
			p.room[stateMoving]--
		}
	}
	maps.DeleteFunc(p.pinned, func(_ RegionID, until time.Time) bool { return now.After(until) })
	maps.DeleteFunc(p.indivisible, func(_ RegionID, s standing) bool {
		_, d := ledger.directory.At(s.Span.Start)
		return d.Epoch.Version != s.Epoch.Version
	})
	p.countLoads(p.regions)
	p.measureShares(whole)

	p.heal(whole)
	p.repair()
	p.splitLarge()
	p.mergeSmall()
	p.balanceBytes()
	p.balanceLeaders()
	if whole {
		p.followMembers(ledger)
	}
	p.regions = nil
}

// free reports whether an operation on the region could start and get somewhere.
func (p *planner) free(s standing) bool { return s.leader != 0 && p.engaged[s.ID] == nil }

func (p *planner) take(kind RegionState) bool {
	p.room[kind]--
	return p.room[kind] >= 0
}

func (p *planner) splitLarge() {
	for _, s := range p.regions {
		if s.bytes <= p.placement.SplitBytes || !p.free(s) {
			continue
		}
		// A single huge key is looked at again only when there is reason to think that it has company.
		if was, tried := p.indivisible[s.ID]; tried && s.keys == was.keys && s.bytes < was.bytes+was.bytes/4 {
			continue
		}
		if !p.take(stateSplitting) {
			return
		}
		p.split(s.Descriptor, nil, func(err error) {
			if errors.Is(err, errIndivisible) {
				p.indivisible[s.ID] = s
			}
		})
	}
}

func (p *planner) mergeSmall() {
	// A split that lies far in the future was dated by a wrong clock, and must not hold off merges until then.
	wall := p.env.Loop.Wall()
	justSplit := func(s standing) bool { return wall.Sub(time.UnixMilli(s.SplitAt)).Abs() < p.placement.MergeDelay }
	for i, s := range p.regions {
		if s.bytes >= p.placement.MergeBytes || justSplit(s) || !p.free(s) || !s.steady {
			continue
		}
		var target *standing
		for _, j := range []int{i - 1, i + 1} {
			if j >= 0 && j < len(p.regions) && p.canTake(p.regions[j], s) && (target == nil || p.regions[j].bytes < target.bytes) {
				target = &p.regions[j]
			}
		}
		if target == nil || (!s.isExactlyOn(target.seats()) && !p.take(stateMoving)) {
			continue
		}
		if !p.take(stateMerging) {
			return
		}
		p.merge(s.Descriptor, target.Descriptor, nil)
	}
}

func (p *planner) canTake(target, source standing) bool {
	return p.free(target) && target.steady && target.adjoins(source.Descriptor) &&
		source.bytes+target.bytes <= p.placement.SplitBytes && target.isExactlyOn(p.seatsFor(target.Descriptor))
}
