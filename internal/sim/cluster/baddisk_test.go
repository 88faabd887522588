package cluster

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
	"github.com/hmetcd/hmetcd/internal/sim/simrot"
)

type rotKind int

const (
	// rotFails is a wrong checksum.
	rotFails rotKind = iota
	// rotHides is a bad block, which the files' checksums show and a read does not.
	rotHides
	// Only a scrub of the pieces finds these two.
	rotHidesSilently
	rotAlters
)

// rot is damage to the versions that a node's engine has of one key.
type rot struct {
	kind rotKind
	key  []byte // nil for all of one generation
	// Later versions, and later generations, are whole.
	through    engine.Version
	generation mvcc.Generation
}

var errRot = fmt.Errorf("simulated rot: %w", engine.ErrDamaged)

func (r *rot) hits(e engine.Entry) bool {
	if r != nil && r.key == nil {
		return e.Space == engine.Space(r.generation)
	}
	return r != nil && bytes.Equal(e.Key, r.key) && e.Version <= r.through && e.Space <= engine.Space(r.generation)
}

func (n *simNode) damage(kind rotKind, key []byte) {
	generations, err := n.platform.Store.Generations()
	must(n.w.t, err)
	ofAnIndex := func(g mvcc.Generation) bool { return g >= 1<<62 }
	generations = slices.DeleteFunc(generations, ofAnIndex)
	n.rot = &rot{kind, key, engine.Version(n.w.model.revision), slices.Max(generations)}
	if n.w.note(n, "rot"); kind == rotHides {
		n.platform.Store.NoteDamage(errRot)
	}
}

// rotSome damages a node while the others have all that it holds, and a majority without it.
func (w *world) rotSome() {
	regions := w.listedRegions()
	for _, n := range w.nodes {
		if !n.removed && (n.rot != nil || n.reseeded && !n.hasAll(regions)) {
			return
		}
	}
	if n := pick(w.rand, w.nodes...); n.run != nil && w.hasThreeVotersEverywhere() {
		n.damage(pick(w.rand, rotFails, rotHides), simKey(w.rand.IntN(simKeys)))
	}
}

func (w *world) hasThreeVotersEverywhere() bool {
	regions := w.listedRegions()
	return len(regions) > 0 && !slices.ContainsFunc(regions, func(r multiregion.RegionInfo) bool { return len(r.Members.Voters) < 3 })
}

func (n *simNode) hasAll(regions []multiregion.RegionInfo) bool {
	return n.run != nil && n.serves && !slices.ContainsFunc(regions, func(r multiregion.RegionInfo) bool {
		return votesIn(&r.Descriptor, n.id) && n.report(r.ID).Region == nil
	})
}

// reseed does what a process does on the driver's order. The power may fail first.
func (n *simNode) reseed() {
	w, r := n.w, n.run
	if n.isStore {
		n.regions.HandOver()
	} else {
		n.parts.HandOver()
	}
	r.leaving = true
	w.sim.After(w.within(simElection), func() {
		if n.run != r {
			return
		}
		n.crash()
		n.rot, n.reseeded, n.checkpoints, n.engine = nil, true, simdisk.New(), simengine.New(w.flushBytes)
		n.badValues = &simrot.Values{}
		if n.peers = nil; !n.isStore {
			for _, m := range w.model.members {
				n.peers = append(n.peers, m.Address())
			}
		}
		w.note(n, "reseed")
		n.start()
	})
}

type rottingEngine struct {
	failingEngine
	node *simNode
}

func (e rottingEngine) Damage() error {
	if r := e.node.rot; r != nil && r.kind == rotHides {
		return errRot
	}
	return nil
}

func (e rottingEngine) Verify(engine.Part) (engine.Part, int64, error) {
	if r := e.node.rot; r != nil && r.kind <= rotHides {
		return 0, 0, errRot
	}
	return 0, 0, nil
}

// spoil returns what a read makes of an entry.
func (e rottingEngine) spoil(entry engine.Entry) (_ engine.Entry, seen bool, err error) {
	switch r := e.node.rot; {
	case !r.hits(entry):
	case r.kind == rotFails:
		return entry, false, errRot
	case r.kind != rotAlters:
		return entry, false, nil
	default:
		entry.Value = altered(entry.Value)
	}
	return entry, true, nil
}

func altered(value []byte) []byte {
	if value = bytes.Clone(value); len(value) > 0 {
		value[len(value)-1]++
	}
	return value
}

func (e rottingEngine) Load(entry engine.Entry) ([]byte, error) {
	value, err := e.Engine.Load(entry)
	if r := e.node.rot; r.hits(entry) && r.kind == rotAlters {
		value = altered(value)
	}
	return value, err
}

func (e rottingEngine) Get(space engine.Space, key []byte, at engine.Version) (engine.Entry, bool, error) {
	entry, found, err := e.Engine.Get(space, key, at)
	if !found {
		return entry, false, err
	}
	return e.spoil(entry)
}

type engineScan = func(engine.Range, engine.Version, func(engine.Entry) bool) error

func (e rottingEngine) spoilEach(scan engineScan, r engine.Range, at engine.Version, visit func(engine.Entry) bool) (damage error) {
	if e.node.rot == nil {
		return scan(r, at, visit)
	}
	err := scan(r, at, func(entry engine.Entry) (seen bool) {
		entry, seen, damage = e.spoil(entry)
		return damage == nil && (!seen || visit(entry))
	})
	if err != nil {
		return err
	}
	return damage
}

func (e rottingEngine) Scan(r engine.Range, at engine.Version, visit func(engine.Entry) bool) error {
	return e.spoilEach(e.Engine.Scan, r, at, visit)
}

func (e rottingEngine) History(r engine.Range, at engine.Version, visit func(engine.Entry) bool) error {
	return e.spoilEach(e.Engine.History, r, at, visit)
}
