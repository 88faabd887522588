package host

import (
	"fmt"
	"maps"
	"slices"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
)

// fullWriteBytes is the size beyond which a write takes no more groups.
const fullWriteBytes = 32 << 20

// storage writes the logs of all groups to the WAL. One write is under way at a time, and the groups
// that come meanwhile share the next one and its sync.
type storage struct {
	host *Host
	wal  *wal.WAL
	// dormant holds the logs of the replicas that are not running.
	dormant map[wal.LogID]dormantLog
	toWrite groupQueue
	// updates drop or rewrite dormant logs. They go first in the next write, so they come before
	// anything that a later Start of the same log writes.
	updates []wal.Update
	// writing says that a job is using the WAL. It stays set after a failure, so nothing more is
	// ever acknowledged.
	writing bool
	// shrinkAsked says that the next write is to shrink the WAL, whatever it carries.
	shrinkAsked bool
	// measureRoom is the argument of the last ShrinkLogs.
	measureRoom func() int64
}

// dormantLog is the log of a replica that is not running.
type dormantLog struct {
	raftimpl.Stored
	// synced is false after Stop, when the WAL may lack the latest changes. No other replica was
	// told that those are on disk, so it is safe both to lose and to keep them.
	synced bool
}

func (s *storage) open(h *Host) error {
	w, logs, err := wal.Open(h.config.WAL, h.config.WALOptions)
	if err != nil {
		return err
	}
	*s = storage{host: h, wal: w, dormant: map[wal.LogID]dormantLog{}, toWrite: groupQueue{flag: inToWrite}}
	for id, log := range logs {
		s.dormant[id] = dormantLog{Stored: log, synced: true}
	}
	return nil
}

// takeDormant hands a log to the replica that is starting. The log is empty if the WAL has none.
func (s *storage) takeDormant(id wal.LogID) dormantLog {
	log := s.dormant[id]
	delete(s.dormant, id)
	return log
}

func (s *storage) release(g *Group) { s.dormant[g.id] = dormantLog{Stored: g.replica.Stored()} }

// Logs lists, in order, the logs of all replicas, running or not.
func (h *Host) Logs() []wal.LogID {
	ids := slices.Collect(maps.Keys(h.storage.dormant))
	for _, g := range h.groups {
		ids = append(ids, g.id)
	}
	slices.SortFunc(ids, wal.LogID.Compare)
	return ids
}

// DropLog forgets the log, and the vote, of a replica that is not running and
// must never run again. A crash soon afterwards may bring the log back.
func (h *Host) DropLog(id wal.LogID) {
	if h.running(id) != nil {
		panic(fmt.Sprintf("raft: dropping the log of group %d, which is running", id.Group))
	}
	s := &h.storage
	if _, ok := s.dormant[id]; ok {
		delete(s.dormant, id)
		s.updates = append(s.updates, wal.Update{ID: id, Op: wal.Drop})
		h.sendSoon()
	}
}

// ShrinkLogs has the WAL give back the disk space that it does not need.
//
// A log is cut only once its machine's state is durable, which may be much
// later. So until the WAL is busy again, the host also shrinks it right after
// each write whose cuts have made that worthwhile.
//
// Shrinking may copy the logs. measureRoom runs in a job before each attempt,
// and returns how many bytes the copy may take.
func (h *Host) ShrinkLogs(measureRoom func() int64) {
	h.storage.shrinkAsked = true
	h.storage.measureRoom = measureRoom
	h.sendSoon()
}

func (h *Host) running(id wal.LogID) *Group {
	if g := h.groups[id.Group]; g != nil && g.id == id {
		return g
	}
	return nil
}

// want queues a group for the next write, if it has anything to write.
func (s *storage) want(g *Group) {
	if g.replica.HasWrite() {
		s.toWrite.add(g)
	}
}

// maybeWrite starts a write for the queued groups, unless one is under way.
func (s *storage) maybeWrite() {
	if s.writing {
		return
	}
	updates, size := s.updates, 0
	var groups []*Group
	s.toWrite.drain(func(g *Group) {
		if size >= fullWriteBytes {
			s.toWrite.add(g)
			return
		}
		log, whole := g.replica.TakeWrite()
		update := wal.Update{ID: g.id, Op: wal.Append, Log: log}
		if whole {
			update.Op = wal.Replace
		}
		for _, e := range log.Entries {
			size += len(e.Data)
		}
		updates = append(updates, update)
		groups = append(groups, g)
	})
	if len(updates) > 0 || s.shrinkAsked {
		s.write(updates, groups)
	}
}

// write does the updates in a job, and then tells the groups that they are on disk.
func (s *storage) write(updates []wal.Update, groups []*Group) {
	shrinkAsked, measureRoom := s.shrinkAsked, s.measureRoom
	s.shrinkAsked = false
	s.updates = nil
	s.writing = true
	var err error
	var toRewrite []wal.LogID
	s.host.config.Loop.Go(func() {
		err = s.wal.Write(updates)
		if err == nil && (shrinkAsked || s.wal.CanShrinkFurther()) {
			err = s.wal.Shrink(measureRoom())
		}
		toRewrite = s.wal.LogsToRewrite()
	}, func() {
		if err != nil {
			s.host.config.Fail(fmt.Errorf("writing the Raft log: %w", err))
			return
		}
		s.writing = false
		for _, g := range groups {
			g.replica.Written()
			g.markChanged()
		}
		for _, id := range toRewrite {
			s.rewriteLog(id)
		}
		s.maybeWrite()
	})
}

// rewriteLog has a whole log written again, so that the WAL can delete the old segments that hold it.
func (s *storage) rewriteLog(id wal.LogID) {
	if g := s.host.running(id); g != nil {
		g.replica.Rewrite()
		s.want(g)
	} else if log, ok := s.dormant[id]; ok {
		s.updates = append(s.updates, wal.Update{ID: id, Op: wal.Replace, Log: log.Stored})
	}
}
