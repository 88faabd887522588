package multiregion

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Update is a change of the Ledger, which the journal logs without looking inside.
type Update interface {
	Encode(*wire.Writer)
	apply(*Ledger)
}

// The kinds of Update. The values are stored.
const (
	updateWatermark byte = iota
	updateDirectory
	updateReserve
	updateMerge
	updateStore
	updateStoreStage
)

// DecodeUpdate reads what Update.Encode wrote. The result shares no bytes with r.
func DecodeUpdate(r *wire.Reader) Update {
	switch r.Byte() {
	case updateWatermark:
		return watermarkUpdate{mvcc.DecodeSpan(r).Clone(), decodeReceipt(r)}
	case updateDirectory:
		return directoryUpdate(decodeList(r, decodeDescriptor))
	case updateReserve:
		return reserveUpdate{RegionID(r.Uint()), mergeID(r.Uint())}
	case updateMerge:
		return merge{mergeID(r.Uint()), decodeDescriptor(r), decodeDescriptor(r), mergeStage(r.Byte()), raftimpl.DecodePosition(r)}
	case updateStore:
		return store{DecodeAddress(r), storeStage(r.Byte())}
	case updateStoreStage:
		return storeAdvance{raftimpl.NodeID(r.Uint()), storeStage(r.Byte())}
	default:
		r.Fail()
		return nil
	}
}

// Apply changes the ledger by a committed update.
func (l *Ledger) Apply(u Update) { u.apply(l) }

// markUpdate says that a region has committed a batch.
type watermarkUpdate struct {
	span    mvcc.Span
	receipt receipt
}

func (u watermarkUpdate) apply(l *Ledger) { l.raiseWatermarks(u.span, u.receipt) }

func (u watermarkUpdate) Encode(w *wire.Writer) {
	w.Byte(updateWatermark)
	u.span.Encode(w)
	u.receipt.encode(w)
}

// directoryUpdate is news of regions.
type directoryUpdate []*Descriptor

func (u directoryUpdate) apply(l *Ledger) {
	for _, d := range u {
		l.describe(d)
	}
}

func (u directoryUpdate) Encode(w *wire.Writer) {
	w.Byte(updateDirectory)
	encodeList(w, u, (*Descriptor).encode)
}

// reserveUpdate uses up IDs, so that no later leader hands them out again.
type reserveUpdate struct {
	region RegionID
	merge  mergeID
}

func (u reserveUpdate) apply(l *Ledger) {
	l.lastRegion, l.lastMerge = max(l.lastRegion, u.region), max(l.lastMerge, u.merge)
}

func (u reserveUpdate) Encode(w *wire.Writer) {
	w.Byte(updateReserve)
	w.Uint(uint64(u.region))
	w.Uint(uint64(u.merge))
}

// mergeID names one attempt to merge two regions.
type mergeID uint64

// merge is an open merge. As an Update it moves that merge to its stage.
type merge struct {
	id mergeID
	// source and target are as they were when it opened.
	source, target *Descriptor
	stage          mergeStage
	// prepared is the source's prepareMerge entry, once the verdict is to commit.
	prepared raftimpl.Position
}

// mergeStage values are stored.
type mergeStage byte

const (
	mergeOpen mergeStage = iota
	mergeCommitted
	mergeAborted
	mergeClosed
)

func (l *Ledger) merge(id mergeID) (merge, bool) {
	if i := slices.IndexFunc(l.merges, func(m merge) bool { return m.id == id }); i >= 0 {
		return l.merges[i], true
	}
	return merge{}, false
}

// apply lets the first verdict stand.
func (m merge) apply(l *Ledger) {
	if old, found := l.merge(m.id); found && old.stage != mergeOpen && m.stage != mergeClosed {
		return
	}
	l.lastMerge = max(l.lastMerge, m.id)
	l.merges = slices.DeleteFunc(slices.Clone(l.merges), func(old merge) bool { return old.id == m.id })
	if m.stage != mergeClosed {
		l.merges = append(l.merges, m)
	}
}

func (m merge) Encode(w *wire.Writer) {
	w.Byte(updateMerge)
	w.Uint(uint64(m.id))
	m.source.encode(w)
	m.target.encode(w)
	w.Byte(byte(m.stage))
	m.prepared.Encode(w)
}

// store is a node that holds regions only. As an Update it adds that store.
type store struct {
	Address
	stage storeStage
}

// storeStage values are stored.
type storeStage byte

const (
	storeAdded storeStage = iota
	// storeStarted has reported. Only from then on does it get replicas, and
	// only until then may it start with an empty directory.
	storeStarted
	storeDraining
	storeRemoved
)

func (s store) apply(l *Ledger) { l.stores = append(slices.Clip(l.stores), s) }

func (s store) Encode(w *wire.Writer) {
	w.Byte(updateStore)
	s.Address.Encode(w)
	w.Byte(byte(s.stage))
}

// storeAdvance moves a store on to a stage, never back.
type storeAdvance struct {
	id    raftimpl.NodeID
	stage storeStage
}

func (u storeAdvance) apply(l *Ledger) {
	l.stores = slices.Clone(l.stores)
	if i := slices.IndexFunc(l.stores, func(s store) bool { return s.ID == u.id }); i >= 0 {
		l.stores[i].stage = max(l.stores[i].stage, u.stage)
	}
	l.stores = slices.DeleteFunc(l.stores, func(s store) bool { return s.stage == storeRemoved })
}

func (u storeAdvance) Encode(w *wire.Writer) {
	w.Byte(updateStoreStage)
	w.Uint(uint64(u.id))
	w.Byte(byte(u.stage))
}
