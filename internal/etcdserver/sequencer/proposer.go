package sequencer

import (
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// entryBytes is the size at which an entry is full.
	entryBytes = 512 << 10
	// maxSmallEntries is how many entries may be under way before one that is not
	// full waits for more records. So entries grow under load, and a lone write never waits.
	maxSmallEntries = 2
)

// proposer gathers records into entries, and proposes those to the journal's Raft
// group in the order of the decisions. An entry is open while it takes records,
// then sealed, then proposed, and is forgotten once it is applied.
type proposer struct {
	log Log

	// entry is the open entry, to which the decider appends. callbacks are those of its records.
	entry     wire.Writer
	callbacks []func()
	// changesGroup says that the open entry's last record changes the Raft group.
	changesGroup bool

	// sealed are the entries that Raft has not taken yet, as during a transfer of leadership.
	sealed   []proposal
	proposed []proposal
	// unappliedBytes is the size of the sealed and the proposed entries.
	unappliedBytes int
}

// proposal is a sealed entry. It has data until it is proposed, and an index from then on.
type proposal struct {
	data         []byte
	size         int
	changesGroup bool
	index        raftimpl.Index
	callbacks    []func()
}

// recordAdded must follow each record that is appended to the open entry. applied,
// which may be nil, runs once the journal has applied that entry. A change of the
// Raft group ends its entry, because Raft takes one such change at a time.
func (p *proposer) recordAdded(applied func(), changesGroup bool) {
	if applied != nil {
		p.callbacks = append(p.callbacks, applied)
	}
	p.changesGroup = changesGroup
	if changesGroup || len(p.entry) >= entryBytes {
		p.seal()
	}
}

// seal closes the open entry, unless it is empty.
func (p *proposer) seal() {
	if len(p.entry) == 0 {
		return
	}
	// The log keeps an entry for a long time, so it gets a copy with no spare capacity
	// and the buffer is used again. A very large buffer is handed over as it is.
	data := []byte(p.entry)
	if cap(data) <= 2*entryBytes {
		data = append([]byte(nil), data...)
		p.entry = p.entry[:0]
	} else {
		p.entry = nil
	}
	p.sealed = append(p.sealed, proposal{data: data, size: len(data), changesGroup: p.changesGroup, callbacks: p.callbacks})
	p.unappliedBytes += len(data)
	p.callbacks = nil
	p.changesGroup = false
}

// propose hands the sealed entries to Raft, and the open one too if few are under way.
func (p *proposer) propose() {
	if len(p.sealed)+len(p.proposed) < maxSmallEntries {
		p.seal()
	}
	for len(p.sealed) > 0 {
		next := p.sealed[0]
		propose := p.log.Propose
		if next.changesGroup {
			propose = p.log.ProposeMembership
		}
		at, err := propose(next.data)
		if err != nil {
			// The term is ending or being handed over, or an earlier change of the group
			// is not applied yet. The entry stays first in line for the next call.
			return
		}
		next.data = nil
		next.index = at.Index
		p.sealed[0] = proposal{}
		p.sealed = p.sealed[1:]
		p.proposed = append(p.proposed, next)
	}
}

// applied runs the callbacks of the entries through an index, and forgets those entries.
func (p *proposer) applied(index raftimpl.Index) {
	for len(p.proposed) > 0 && p.proposed[0].index <= index {
		done := p.proposed[0]
		p.proposed = p.proposed[1:]
		p.unappliedBytes -= done.size
		for _, applied := range done.callbacks {
			applied()
		}
	}
}
