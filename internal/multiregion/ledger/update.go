package ledger

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Update is a change of the Ledger. The journal logs it without looking inside.
type Update interface {
	Encode(*wire.Writer)
	apply(*Ledger)
}

// The first byte of an encoded Update. The values are stored.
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
		return RaiseWatermark{mvcc.DecodeSpan(r).Clone(), decodeReceipt(r)}
	case updateDirectory:
		return UpdateDirectory(multiregion.DecodeDescriptors(r))
	case updateReserve:
		return ReserveIDs{multiregion.RegionID(r.Uint()), multiregion.MergeID(r.Uint())}
	case updateMerge:
		return Merge{
			ID: multiregion.MergeID(r.Uint()), Source: multiregion.DecodeDescriptor(r), Target: multiregion.DecodeDescriptor(r),
			Stage: MergeStage(r.Byte()), Prepared: raftimpl.DecodePosition(r),
		}
	case updateStore:
		return Store{multiregion.DecodeAddress(r), StoreStage(r.Byte())}
	case updateStoreStage:
		return AdvanceStore{raftimpl.NodeID(r.Uint()), StoreStage(r.Byte())}
	default:
		r.Fail()
		return nil
	}
}

// RaiseWatermark records that a region has committed a batch. It leaves alone
// any part of the span that is further already, in any field of its watermark.
type RaiseWatermark struct {
	Span    mvcc.Span
	Receipt Receipt
}

func (u RaiseWatermark) apply(l *Ledger) {
	l.watermarks = l.watermarks.Clone()
	raisedAll := true
	for part, old := range l.watermarks.Within(u.Span) {
		if old.Max(u.Receipt.Watermark) == u.Receipt.Watermark {
			l.watermarks.Set(part, u.Receipt)
		} else {
			raisedAll = false
		}
	}
	if raisedAll {
		// This joins the parts that a merge has left into one.
		l.watermarks.Set(u.Span, u.Receipt)
	}
}

// Encode implements Update.
func (u RaiseWatermark) Encode(w *wire.Writer) {
	w.Byte(updateWatermark)
	u.Span.Encode(w)
	encodeReceipt(w, u.Receipt)
}

// UpdateDirectory records descriptors. Each is taken for those of its keys for
// which the directory has nothing newer, so news may arrive in any order.
type UpdateDirectory []*multiregion.Descriptor

func (u UpdateDirectory) apply(l *Ledger) {
	l.directoryChanges++
	for _, d := range u {
		l.directory = l.directory.Clone()
		newest := true
		for part, old := range l.directory.Within(d.Span) {
			if old.Epoch.Before(d.Epoch) {
				l.directory.Set(part, d)
			}
			newest = newest && !d.Epoch.Before(old.Epoch)
		}
		if newest {
			// This joins the parts into one.
			l.directory.Set(d.Span, d)
		}
	}
}

// Encode implements Update.
func (u UpdateDirectory) Encode(w *wire.Writer) {
	w.Byte(updateDirectory)
	multiregion.EncodeDescriptors(w, u)
}

// ReserveIDs uses up all IDs through these, so that no later leader hands them out again.
type ReserveIDs struct {
	Region multiregion.RegionID
	Merge  multiregion.MergeID
}

func (u ReserveIDs) apply(l *Ledger) {
	l.lastIDs = ReserveIDs{max(l.lastIDs.Region, u.Region), max(l.lastIDs.Merge, u.Merge)}
}

// Encode implements Update.
func (u ReserveIDs) Encode(w *wire.Writer) {
	w.Byte(updateReserve)
	w.Uint(uint64(u.Region))
	w.Uint(uint64(u.Merge))
}

// Merge is the coordinator's record of a merge. As an Update it moves that merge
// to its Stage, except that the first verdict stands: once a merge is committed
// or aborted, it can only be closed.
//
// No verdict can follow the close. A leader proposes one verdict for each merge, before
// it closes it, and a new leader starts from a ledger that has all earlier leaders' entries.
type Merge struct {
	ID multiregion.MergeID
	// Source and Target are the regions as they were when the merge opened.
	Source, Target *multiregion.Descriptor
	Stage          MergeStage
	// Prepared is the source's PrepareMerge entry. It is set with the verdict to commit.
	Prepared raftimpl.Position
}

// MergeStage says how far a merge has come. The values are stored.
type MergeStage byte

const (
	// MergeUndecided is a merge without a verdict.
	MergeUndecided MergeStage = iota
	// MergeCommitted is the verdict that the target must absorb the source.
	MergeCommitted
	// MergeAborted is the verdict that both regions must roll back.
	MergeAborted
	// MergeClosed says that the regions have carried out the verdict. The ledger then forgets the merge.
	MergeClosed
)

func (m Merge) apply(l *Ledger) {
	if old, found := l.FindMerge(m.ID); found && old.Stage != MergeUndecided && m.Stage != MergeClosed {
		return
	}
	l.lastIDs.Merge = max(l.lastIDs.Merge, m.ID)
	l.merges = slices.DeleteFunc(slices.Clone(l.merges), func(old Merge) bool { return old.ID == m.ID })
	if m.Stage != MergeClosed {
		l.merges = append(l.merges, m)
	}
}

// Encode implements Update.
func (m Merge) Encode(w *wire.Writer) {
	w.Byte(updateMerge)
	w.Uint(uint64(m.ID))
	m.Source.Encode(w)
	m.Target.Encode(w)
	w.Byte(byte(m.Stage))
	m.Prepared.Encode(w)
}

// Store is a node that holds regions only. As an Update it adds that store.
type Store struct {
	multiregion.Address
	Stage StoreStage
}

// StoreStage says where a store is in its life. The values are stored.
type StoreStage byte

const (
	// StoreAdded is a store that has never reported. Only at this stage may it start with an empty data directory.
	StoreAdded StoreStage = iota
	// StoreStarted is a store that has reported, and can be given replicas.
	StoreStarted
	// StoreDraining is a store whose replicas are being moved away.
	StoreDraining
	// StoreRemoved takes a store out of the ledger.
	StoreRemoved
)

func (s Store) apply(l *Ledger) { l.stores = append(slices.Clip(l.stores), s) }

// Encode implements Update.
func (s Store) Encode(w *wire.Writer) {
	w.Byte(updateStore)
	s.Address.Encode(w)
	w.Byte(byte(s.Stage))
}

// AdvanceStore moves a store on to a stage. It never moves one back.
type AdvanceStore struct {
	ID    raftimpl.NodeID
	Stage StoreStage
}

func (u AdvanceStore) apply(l *Ledger) {
	l.stores = slices.Clone(l.stores)
	if i := slices.IndexFunc(l.stores, func(s Store) bool { return s.ID == u.ID }); i >= 0 {
		l.stores[i].Stage = max(l.stores[i].Stage, u.Stage)
	}
	l.stores = slices.DeleteFunc(l.stores, func(s Store) bool { return s.Stage == StoreRemoved })
}

// Encode implements Update.
func (u AdvanceStore) Encode(w *wire.Writer) {
	w.Byte(updateStoreStage)
	w.Uint(uint64(u.ID))
	w.Byte(byte(u.Stage))
}
