package journal

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Effect is what a record changes besides keys. Checkpoints and snapshots also describe
// most of a State as a series of effects.
type Effect interface {
	encode(*wire.Writer)
	apply(*State)
}

// An encoded effect starts with its kind. The values are stored, so new kinds go at the
// end.
const (
	effectRenew byte = iota
	effectRevoke
	effectCompact
	effectSafePoint
	effectForget
	effectAlarm
	effectMember
	effectRegions
	effectRemoveMember
	effectAuth
	effectLogin

	// The rest need wire.Format2.
	effectUpgrade
	effectShortage
	effectForgetSpan
)

func decodeEffect(r *wire.Reader) Effect {
	switch r.Byte() {
	case effectRenew:
		return Renew{mvcc.LeaseID(r.Int()), r.Int()}
	case effectRevoke:
		return Revoke{mvcc.LeaseID(r.Int())}
	case effectCompact:
		return Compact{mvcc.DecodeRevision(r), r.Int(), r.Bool()}
	case effectSafePoint:
		return AdvanceSafePoint{mvcc.DecodeRevision(r)}
	case effectForget:
		return ForgetRetries{Until: r.Int()}
	case effectForgetSpan:
		return ForgetRetries{r.Int(), r.Int()}
	case effectAlarm:
		return SetAlarm{Alarm{raftimpl.NodeID(r.Uint()), pb.AlarmType(r.Int())}, r.Bool()}
	case effectMember:
		return decodeMember(r)
	case effectRemoveMember:
		return RemoveMember{raftimpl.NodeID(r.Uint())}
	case effectRegions:
		return UpdateRegions{ledger.DecodeUpdate(r)}
	case effectAuth:
		return ChangeAuth{auth.DecodeChange(r)}
	case effectLogin:
		return Login{auth.DecodeLogin(r)}
	case effectUpgrade:
		return decodeUpgrade(r)
	case effectShortage:
		return RaiseShortage{raftimpl.NodeID(r.Uint())}
	default:
		r.Fail()
		return nil
	}
}

// Renew grants a lease, or restarts its TTL.
type Renew struct {
	Lease mvcc.LeaseID
	TTL   int64
}

func (e Renew) apply(s *State) { s.Leases.Renew(e.Lease, e.TTL) }

func (e Renew) encode(w *wire.Writer) {
	w.Byte(effectRenew)
	w.Int(int64(e.Lease))
	w.Int(e.TTL)
}

// Revoke ends a lease. The record's writes delete its keys.
type Revoke struct{ Lease mvcc.LeaseID }

func (e Revoke) apply(s *State) { s.Leases.Revoke(e.Lease) }

func (e Revoke) encode(w *wire.Writer) {
	w.Byte(effectRevoke)
	w.Int(int64(e.Lease))
}

// Compact moves the compaction point to Revision.
type Compact struct {
	Revision mvcc.Revision
	// Freed is the logical bytes that all compactions have freed, this one included. It is
	// the change index's Garbage at Revision.
	Freed int64
	// DropPrevKV says that the versions which the change at Revision replaced are too large
	// to keep merely as its events' prev_kv.
	DropPrevKV bool
}

func (e Compact) apply(s *State) {
	s.Compacted = e.Revision
	s.freed = e.Freed
	s.dropPrevKV = e.DropPrevKV
}

func (e Compact) encode(w *wire.Writer) {
	w.Byte(effectCompact)
	e.Revision.Encode(w)
	w.Int(e.Freed)
	w.Bool(e.DropPrevKV)
}

// AdvanceSafePoint lets the regions discard the versions that only a read below
// SafePoint could see. It never lowers the safe point.
type AdvanceSafePoint struct{ SafePoint mvcc.Revision }

func (e AdvanceSafePoint) apply(s *State) { s.SafePoint = max(s.SafePoint, e.SafePoint) }

func (e AdvanceSafePoint) encode(w *wire.Writer) {
	w.Byte(effectSafePoint)
	e.SafePoint.Encode(w)
}

// UpdateRegions changes the ledger. The ledger is no part of a State, because the
// sequencer needs no copy that runs ahead, so the Journal applies the update itself.
type UpdateRegions struct{ Update ledger.Update }

func (UpdateRegions) apply(*State) {}

func (e UpdateRegions) encode(w *wire.Writer) {
	w.Byte(effectRegions)
	e.Update.Encode(w)
}

// Upgrade records that every node can read a format.
type Upgrade struct{ Format wire.Format }

func (e Upgrade) apply(s *State) { s.Format = max(s.Format, e.Format) }

func (e Upgrade) encode(w *wire.Writer) {
	w.Byte(effectUpgrade)
	w.Uint(uint64(e.Format))
}

func decodeUpgrade(r *wire.Reader) Upgrade {
	e := Upgrade{wire.Format(r.Uint())}
	if e.Format > wire.LatestFormat {
		r.Fail()
	}
	return e
}
