package multiregion

import (
	"github.com/hmetcd/hmetcd/mvcc"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
)

// Update is a change of the Ledger, which the journal logs without looking inside.
type Update interface {
	Encode(*wire.Writer)
	apply(*Ledger)
}

// The kinds of Update. The values are stored.
const (
	updateMark byte = iota
)

// DecodeUpdate reads what Update.Encode wrote. The result shares no bytes with r.
func DecodeUpdate(r *wire.Reader) Update {
	switch r.Byte() {
	case updateMark:
		return markUpdate{mvcc.DecodeSpan(r).Clone(), decodeReceipt(r)}
	default:
		r.Fail()
		return nil
	}
}

// Apply changes the ledger by a committed update.
func (l *Ledger) Apply(u Update) { u.apply(l) }

// markUpdate says that a region has committed a batch.
type markUpdate struct {
	span    mvcc.Span
	receipt receipt
}

func (u markUpdate) apply(l *Ledger) { l.raiseMarks(u.span, u.receipt) }

func (u markUpdate) Encode(w *wire.Writer) {
	w.Byte(updateMark)
	u.span.Encode(w)
	u.receipt.encode(w)
}
