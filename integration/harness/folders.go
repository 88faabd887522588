package harness

import "path/filepath"

// MemberPath is the path of something in the member folder of the node's --data-dir, which holds all its state.
func (m *Member) MemberPath(names ...string) string {
	return filepath.Join(m.Flags["--data-dir"], "member", filepath.Join(names...))
}

// WALFolder holds the log's segments, unless the node has a --wal-dir.
func (m *Member) WALFolder() string { return m.MemberPath("wal") }

// StoreFolder holds Badger's files.
func (m *Member) StoreFolder() string { return m.MemberPath("badger") }

// CheckpointFile is the journal's checkpoint, once there is one.
func (m *Member) CheckpointFile() string { return m.MemberPath("journal", "checkpoint") }
