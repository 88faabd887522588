package multiregion

import (
	"bytes"
	"fmt"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Command is an entry of a region's log. Any command may reach the log late, or
// more than once. Package replica applies them.
type Command interface {
	encode(*wire.Writer)
}

// CommandKind is the first byte of an encoded command. The values are stored.
type CommandKind byte

// The kinds of command.
const (
	KindBatch CommandKind = iota
	KindSplit
	KindChangeReplicas
	KindPrepareMerge
	KindAcceptMerge
	KindCommitMerge
	KindRollbackMerge
)

// KindOf returns the kind of an encoded command, which must not be empty.
func KindOf(data []byte) CommandKind { return CommandKind(data[0]) }

// EncodeCommand returns a command as it is sent and logged.
func EncodeCommand(c Command) []byte {
	var w wire.Writer
	c.encode(&w)
	return w
}

// DecodeCommand reads what EncodeCommand wrote. A Batch shares bytes with data.
func DecodeCommand(data []byte) (c Command, err error) {
	r := wire.NewReader(data)
	switch CommandKind(r.Byte()) {
	case KindBatch:
		c = decodeBatch(r)
	case KindSplit:
		c = Split{decodeEpoch(r), bytes.Clone(r.Bytes()), RegionID(r.Uint()), r.Int()}
	case KindChangeReplicas:
		c = ChangeReplicas{decodeEpoch(r), raftimpl.DecodeMembership(r)}
	case KindPrepareMerge:
		c = PrepareMerge{MergeID(r.Uint()), decodeEpoch(r)}
	case KindAcceptMerge:
		c = AcceptMerge{MergeID(r.Uint()), decodeEpoch(r), DecodeDescriptor(r)}
	case KindCommitMerge:
		c = CommitMerge{MergeID(r.Uint()), RegionID(r.Uint()), raftimpl.DecodePosition(r)}
	case KindRollbackMerge:
		c = RollbackMerge{MergeID(r.Uint()), decodeEpoch(r)}
	default:
		r.Fail()
	}
	if err := r.Finish(); err != nil {
		return nil, fmt.Errorf("reading a region's command: %w", err)
	}
	return c, nil
}

// Batch brings a region the changes that the journal has committed to its keys,
// and the journal's compaction point and safe point.
type Batch struct {
	Epoch Epoch
	// From lists the revision that each part of the span must have reached
	// already, or the batch would leave a gap. The parts differ only after a merge.
	From []SpanRevision
	// To is the watermark that the whole region has reached afterwards.
	To Watermark
	// Writes are the changes above From and up to To.Through, sorted by key and
	// then oldest first. The order matters: a version that is written beneath a
	// tombstone which the store has already purged would revive its key.
	Writes []mvcc.Write
}

// SpanRevision says that a span holds every change through a revision.
type SpanRevision struct {
	Span    mvcc.Span
	Through mvcc.Revision
}

func (b *Batch) encode(w *wire.Writer) {
	w.Byte(byte(KindBatch))
	b.Epoch.encode(w)
	w.Count(len(b.From))
	for _, from := range b.From {
		from.Span.Encode(w)
		from.Through.Encode(w)
	}
	b.To.Encode(w)
	mvcc.EncodeWrites(w, b.Writes)
}

func decodeBatch(r *wire.Reader) *Batch {
	b := &Batch{Epoch: decodeEpoch(r)}
	for range r.Count() {
		b.From = append(b.From, SpanRevision{mvcc.DecodeSpan(r), mvcc.DecodeRevision(r)})
	}
	b.To = DecodeWatermark(r)
	b.Writes = mvcc.DecodeWrites(r)
	return b
}

// Split gives the keys from Key on to a new region, which has replicas on the same nodes.
type Split struct {
	Epoch Epoch
	// Key may be empty in a request. The region's leader then fills in the
	// middle of the region before it logs the command.
	Key   []byte
	Child RegionID
	// At becomes the SplitAt of both halves.
	At int64
}

func (c Split) encode(w *wire.Writer) {
	w.Byte(byte(KindSplit))
	c.Epoch.encode(w)
	w.Bytes(c.Key)
	w.Uint(uint64(c.Child))
	w.Int(c.At)
}

// ChangeReplicas adds, promotes or removes one replica.
type ChangeReplicas struct {
	Epoch Epoch
	// Members is the whole membership after the change.
	Members raftimpl.Membership
}

func (c ChangeReplicas) encode(w *wire.Writer) {
	w.Byte(byte(KindChangeReplicas))
	c.Epoch.encode(w)
	c.Members.Encode(w)
}

// MergeID names one attempt to merge a region, the source, into its neighbour, the target.
type MergeID uint64

// PrepareMerge freezes the source of a merge.
type PrepareMerge struct {
	Merge MergeID
	Epoch Epoch
}

func (c PrepareMerge) encode(w *wire.Writer) {
	w.Byte(byte(KindPrepareMerge))
	w.Uint(uint64(c.Merge))
	c.Epoch.encode(w)
}

// AcceptMerge has the target promise to keep its span and its replicas until the merge's verdict.
type AcceptMerge struct {
	Merge MergeID
	Epoch Epoch
	// Source is the descriptor of the frozen source.
	Source *Descriptor
}

func (c AcceptMerge) encode(w *wire.Writer) {
	w.Byte(byte(KindAcceptMerge))
	w.Uint(uint64(c.Merge))
	c.Epoch.encode(w)
	c.Source.Encode(w)
}

// CommitMerge has each replica of the target absorb the source's replica on the same node.
type CommitMerge struct {
	Merge  MergeID
	Source RegionID
	// Prepared is the PrepareMerge entry in the source's log. It proves to a
	// source replica that lags, and has no leader any more, that the entry is committed.
	Prepared raftimpl.Position
}

func (c CommitMerge) encode(w *wire.Writer) {
	w.Byte(byte(KindCommitMerge))
	w.Uint(uint64(c.Merge))
	w.Uint(uint64(c.Source))
	c.Prepared.Encode(w)
}

// RollbackMerge thaws the source, or releases the target from its promise.
type RollbackMerge struct {
	Merge MergeID
	// Epoch is the one that the region had when the merge opened.
	Epoch Epoch
}

func (c RollbackMerge) encode(w *wire.Writer) {
	w.Byte(byte(KindRollbackMerge))
	w.Uint(uint64(c.Merge))
	c.Epoch.encode(w)
}
