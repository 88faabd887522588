// Package mvcc keeps every version of every key, reads keys at a revision and
// evaluates etcd's transactions. It knows nothing of Raft, of regions, or of when
// leases end.
//
// A read goes through these files in order:
//
//  1. A Snapshot fixes the revision, and has a Reader of the keys (snapshot.go).
//  2. Range scans that Reader, and filters, sorts and limits what it finds (range.go).
//  3. The Reader is an Overlay, which lays the Tail of recent writes over a base
//     that lacks them (reader.go, tail.go). The caller supplies the base, which on
//     a member finds the region that has each key.
//  4. In the end a node's Store reads the versions from its engine (versions.go).
//
// A write is always a Txn, and takes three steps. Its ReadSet fetches the keys that it
// may read (prefetch.go). Evaluate decides its branches and writes (evaluate.go). Once
// those are committed, Respond builds the response (respond.go).
//
// Watches and backups read by revision and not by key. The ChangeIndex gives them
// that order (changeindex.go, events.go).
package mvcc
