// Package watch serves etcd's Watch streams from the changes that a member
// applies and from its history. It knows nothing of Raft, the journal, regions
// or gRPC's transport.
//
// As in etcd, a watcher is either synced or unsynced. A synced watcher gets each
// event as the member applies it:
//
//  1. The Hub is given each applied change, on the member's loop (hub.go).
//  2. It finds the watchers of each key in its index (index.go).
//  3. It puts their events on their streams' queues, which are bounded (queue.go).
//  4. Each stream's goroutine empties its queue (stream.go).
//  5. The stream's sender makes responses of the events (sender.go).
//
// A watcher that starts in the past, or whose queue had no room, is unsynced:
//
//  6. Its stream's goroutine reads batches of past events for it, until it can
//     be synced again without a gap or a repeat (unsynced.go).
//  7. Replay builds each batch from the change index and the keys (replay.go).
//
// So a slow client never delays a writer, and costs a bounded amount of memory.
package watch
