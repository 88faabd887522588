// Package channel is the table of the peer protocol's channels. Every message
// and call between two nodes names a channel, which selects the component that
// handles it. The values are part of the protocol and never change.
package channel

// ID names a channel.
type ID byte

// Bulk is set in a channel whose messages may be large. They travel on a stream
// of their own, so that they delay no heartbeat.
const Bulk ID = 0x80

// IsBulk reports whether the channel's messages may be large.
func (id ID) IsBulk() bool { return id&Bulk != 0 }

// The channels of the Raft host.
const (
	Raft     ID = 0        // the messages of all Raft groups
	Snapshot ID = 1 | Bulk // Raft snapshots, in chunks
	Space    ID = 2        // whether a node is short of disk space
)

// The channels of the regions and of the placement driver.
const (
	RegionCommand ID = 8 | Bulk  // a command for a region's leader
	RegionResult  ID = 9         // the result of such a command
	RegionRead    ID = 10        // a call that reads keys from another node's replica
	Poll          ID = 11 | Bulk // the driver asks a node for its reports
	Report        ID = 12 | Bulk // the node's answer to a poll
	Digest        ID = 13        // a call for a replica's checksum
	Check         ID = 14        // asks a node to scrub its store
	Format        ID = 15        // a node tells the driver the newest format that it reads
	Notice        ID = 15 | Bulk // the driver tells a node how the cluster stands
)

// The channels of the write path.
const (
	Requests  ID = 16 | Bulk // writes that a member forwards to the leader
	Hint      ID = 17        // tells a member that it forwarded to a node that does not lead
	SafePoint ID = 18        // a member tells the leader which old versions it still needs
)

// The channels of a member's services.
const (
	TimeToLive   ID = 20 // a call for the time that a lease has left on the leader
	Admin        ID = 21 // a call with an operator's command for the placement driver
	Drain        ID = 22 // a call that returns once a member has finished its older requests
	Introduction ID = 23 // a member without a leader tells the others of the members
	Shortage     ID = 24 // a call from a store that is short of space
	Hash         ID = 25 // a call for the hash of a member's keys
	Ping         ID = 26 // measures the round trip between two members
)
