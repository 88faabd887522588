// Package channel is the table of the peer protocol's channels. Every message
// and call between two nodes names a channel, which selects the component that
// handles it. A message is one-way and may be lost. A call waits for an answer.
// The values are part of the protocol and never change.
package channel

// ID names a channel.
type ID byte

// Bulk is set in a channel whose messages may be large. They travel on a second
// connection, so that they delay no heartbeat. All calls use that connection too.
const Bulk ID = 0x80

// IsBulk reports whether the channel's messages may be large.
func (id ID) IsBulk() bool { return id&Bulk != 0 }

// The channels of the Raft host.
const (
	Raft     ID = 0        // the messages of all Raft groups, and the pings that show a node to be alive
	Snapshot ID = 1 | Bulk // Raft snapshots: offers, chunks and their acknowledgements
	Space    ID = 2        // a node tells the others whether it is short of disk space, or paused
)

// The channels of the regions and of the placement driver.
const (
	RegionCommand ID = 8 | Bulk  // a command for a region's leader
	RegionResult  ID = 9         // the result of such a command
	RegionRead    ID = 10        // a call that reads keys from another node's replica
	Poll          ID = 11 | Bulk // the driver asks a node for its reports, and gives it orders and the nodes' addresses
	Report        ID = 12 | Bulk // the node's answer to a poll
	Digest        ID = 13        // a call for the checksum of a span in another node's replicas
	VerifySpan    ID = 14        // a call that succeeds if another node holds a span and can read all of it
	Format        ID = 15        // a node tells the driver the newest format that it reads
	Notice        ID = 15 | Bulk // the driver tells a node the cluster's format, and what it needs to judge its disk
)

// The channels of the write path.
const (
	Requests  ID = 16 | Bulk // writes that a member forwards to the journal's leader
	Hint      ID = 17        // a member that cannot take forwarded writes tells their sender which leader it knows
	SafePoint ID = 18        // a member tells all members which old versions are still in use, and which are not
)

// The channels of a member's services.
const (
	TimeToLive    ID = 20 // a call for the time that a lease has left on the leader
	Admin         ID = 21 // a call with an operator's command for the placement driver
	AwaitRequests ID = 22 // a call that returns once a member has applied an entry and finished its requests from before that
	Introduction  ID = 23 // a member without a leader sends the others its list of members and its applied position
	Shortage      ID = 24 // a call in which a store asks a member to hurry the GC safe point, or to raise NOSPACE
	Hash          ID = 25 // a call for the hash of a member's keys
	Ping          ID = 26 // a message that is echoed, to measure the round trip between two members
)
