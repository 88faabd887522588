package sequencer

import (
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	entryBytes = 512 << 10
	// maxSmallEntries is how many entries may be under way before one that is
	// not full waits for more records. Under load that makes entries large;
	// a lone write never waits.
	maxSmallEntries = 2
)

// proposer gathers records into the journal's entries, and keeps their order.
type proposer struct {
	group *host.Group

	entry     wire.Writer // the open one
	callbacks []func()    // of the open entry
	regroups  bool        // the open entry ends with a change of the Raft group
	sealed    []proposal  // not proposed yet, as during a transfer of leadership
	proposed  []proposal  // not applied yet
	unapplied int         // the bytes of those two
}

type proposal struct {
	data      []byte
	size      int
	regroups  bool
	index     raftimpl.Index
	callbacks []func()
}

// added follows each record that is appended to entry. applied may be nil.
func (p *proposer) added(applied func(), regroups bool) {
	if applied != nil {
		p.callbacks = append(p.callbacks, applied)
	}
	if p.regroups = regroups; regroups || len(p.entry) >= entryBytes {
		p.seal()
	}
}

func (p *proposer) seal() {
	if len(p.entry) == 0 {
		return
	}
	// The log keeps the entry for long, so it gets an exact copy and the buffer is used again.
	data, reuse := []byte(p.entry), wire.Writer(nil)
	if cap(data) <= 2*entryBytes {
		data, reuse = append([]byte(nil), data...), p.entry[:0]
	}
	p.sealed = append(p.sealed, proposal{data: data, size: len(data), regroups: p.regroups, callbacks: p.callbacks})
	p.unapplied += len(data)
	p.entry, p.callbacks, p.regroups = reuse, nil, false
}

func (p *proposer) propose() {
	if len(p.sealed)+len(p.proposed) < maxSmallEntries {
		p.seal()
	}
	for len(p.sealed) > 0 {
		next, propose := p.sealed[0], p.group.Propose
		if next.regroups {
			propose = p.group.ProposeMembership
		}
		at, err := propose(next.data)
		if err != nil {
			// The term is ending or being handed over, or an earlier change of the group is not applied yet.
			return
		}
		next.data, next.index = nil, at.Index
		p.sealed[0] = proposal{}
		p.sealed, p.proposed = p.sealed[1:], append(p.proposed, next)
	}
}

func (p *proposer) applied(index raftimpl.Index) {
	for len(p.proposed) > 0 && p.proposed[0].index <= index {
		callbacks := p.proposed[0].callbacks
		p.proposed, p.unapplied = p.proposed[1:], p.unapplied-p.proposed[0].size
		for _, applied := range callbacks {
			applied()
		}
	}
}
