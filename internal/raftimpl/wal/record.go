package wal

import (
	"bytes"
	"fmt"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

func encodeUpdate(f *frameWriter, u Update) {
	f.putFields() // Otherwise a long run of updates without entries would pile up there.
	w := &f.fields
	w.Byte(byte(u.Op))
	w.Uint(uint64(u.ID.Group))
	w.Uint(uint64(u.ID.Serial))
	if u.Op == Drop {
		return
	}
	w.Uint(uint64(u.State.Term))
	u.State.Vote.Encode(w)
	w.Uint(uint64(u.State.Commit))
	u.Cut.Encode(w)
	w.Count(len(u.Entries))
	for _, e := range u.Entries {
		e.Position.Encode(w)
		w.Byte(byte(e.Kind))
		f.data(e.Data)
	}
}

// decodeUpdate reads one record. Its entries alias the input.
func decodeUpdate(r *wire.Reader) Update {
	u := Update{Op: Op(r.Byte()), ID: LogID{raftimpl.GroupID(r.Uint()), raftimpl.Serial(r.Uint())}}
	if u.Op == Drop {
		return u
	}
	u.State = raftimpl.HardState{
		Term:   raftimpl.Term(r.Uint()),
		Vote:   raftimpl.DecodeReplicaID(r),
		Commit: raftimpl.Index(r.Uint()),
	}
	u.Cut = raftimpl.DecodePosition(r)
	for range r.Count() {
		if !r.More() {
			r.Fail()
			break
		}
		u.Entries = append(u.Entries, raftimpl.DecodeEntry(r))
	}
	if u.Op > Drop || !consecutive(u.Entries) {
		r.Fail()
	}
	return u
}

func consecutive(entries []raftimpl.Entry) bool {
	for i := 1; i < len(entries); i++ {
		if entries[i].Index == 0 || entries[i].Index != entries[i-1].Index+1 {
			return false
		}
	}
	return true
}

// replay rebuilds the logs from their records. The oldest segments are gone, so during the replay a
// log may lack its first entries. A later record must cut or replace those, and check makes sure
// that one did.
type replay map[LogID]Log

func (logs replay) apply(u Update) {
	if u.Op == Drop {
		delete(logs, u.ID)
		return
	}
	var entries []raftimpl.Entry
	if u.Op == Append {
		entries = logs[u.ID].Entries
	}
	for len(u.Entries) > 0 && len(entries) > 0 && entries[len(entries)-1].Index >= u.Entries[0].Index {
		entries[len(entries)-1].Data = nil
		entries = entries[:len(entries)-1]
	}
	for _, e := range u.Entries {
		e.Data = bytes.Clone(e.Data)
		entries = append(entries, e)
	}
	for len(entries) > 0 && entries[0].Index <= u.Cut.Index {
		entries[0].Data = nil
		entries = entries[1:]
	}
	if len(entries) == 0 {
		entries = nil
	}
	logs[u.ID] = Log{State: u.State, Cut: u.Cut, Entries: entries}
}

func (logs replay) check() error {
	for id, l := range logs {
		if len(l.Entries) > 0 && (l.Entries[0].Index != l.Cut.Index+1 || !consecutive(l.Entries)) {
			return fmt.Errorf("its segments lack entries of group %d", id.Group)
		}
	}
	return nil
}
