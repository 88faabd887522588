package placement

import (
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Journal is what the journal's leader offers a driver. Each part of the driver is given only the fields that it calls.
type Journal struct {
	Log        LedgerLog
	Members    Membership
	Corruption CorruptionAlarm
	Space      SpaceAlarms
	Format     FormatRecord
}

// LedgerLog reads and changes the ledger.
type LedgerLog interface {
	// Ledger returns the committed ledger, which does not change, and the journal's revision, compaction point and safe point.
	Ledger() (*ledger.Ledger, multiregion.Watermark)
	// Log proposes an update, and runs applied, unless that is nil, once Ledger shows
	// it. If the leadership ends first, the update may be lost and applied never runs.
	Log(u ledger.Update, applied func())
}

// Membership reads and changes the journal's members.
type Membership interface {
	// Members returns the journal's members.
	Members() []multiregion.Member
	// Joined says that a member has its replicas. It is repeated until Members shows the effect.
	Joined(multiregion.Member)
	// Drained says that a member has no replica left. It is repeated until Members shows the effect.
	Drained(raftimpl.NodeID)
	// HandOver starts to give the journal's leadership to another member.
	HandOver(to raftimpl.NodeID)
}

// CorruptionAlarm raises the CORRUPT alarm.
type CorruptionAlarm interface {
	// Corrupt raises the alarm for a node, unless it is raised.
	Corrupt(raftimpl.NodeID)
}

// SpaceAlarms raises and clears the NOSPACE alarm for nodes that are short of space.
type SpaceAlarms interface {
	// RaiseShortage raises the alarm for each node, unless it is raised.
	RaiseShortage([]raftimpl.NodeID)
	// ClearShortage clears the alarms that were raised that way, except for some nodes.
	ClearShortage(except []raftimpl.NodeID)
	// OutOfSpace reports whether NOSPACE is raised, for any cause.
	OutOfSpace() bool
}

// FormatRecord reads and raises the cluster's format.
type FormatRecord interface {
	// Format returns the one that the journal has recorded.
	Format() wire.Format
	// Upgrade records a later format, unless the journal has a member that is not among the nodes able to read it.
	Upgrade(to wire.Format, able []raftimpl.NodeID)
}

func currentLedger(log LedgerLog) *ledger.Ledger {
	l, _ := log.Ledger()
	return l
}
