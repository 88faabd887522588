package peer

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// protocolVersion is the latest version that this node accepts. In its own hello it states the
	// format that its cluster has recorded, which may be older.
	protocolVersion = uint64(wire.LatestFormat)

	serviceName  = "hmetcd.Peer"
	methodStream = "Stream"
	methodCall   = "Call"
	methodGreet  = "Greet"

	helloKey = "hmetcd-peer"
	// Every version's hello starts with the version.
	helloFormat = "%x %x %x %x %x"

	// codeRefused is the status of a hello that was not accepted.
	codeRefused = codes.FailedPrecondition
	// codeExcluded tells a node that it has been removed from the cluster.
	// A proxy may answer with the same code, so the text counts too.
	codeExcluded = codes.PermissionDenied
	textExcluded = "the cluster has removed node "
)

// Both ends of a connection use these.
const (
	// Static windows spare the pings with which gRPC would size them.
	streamWindowBytes     = 4 << 20
	connectionWindowBytes = 16 << 20
	socketBufferBytes     = 128 << 10

	connectTimeout = 3 * time.Second

	// A side that has heard nothing for its interval sends a ping, and hangs up if there is no
	// answer within pingTimeout. gRPC allows a client no shorter interval. But on Linux it also
	// applies the timeout to any data that is not acknowledged, so a client that is sending notices
	// sooner.
	serverPingInterval = 2 * time.Second
	clientPingInterval = 10 * time.Second
	pingTimeout        = 5 * time.Second
)

// hello is sent in the metadata of each stream. It says which node opens the stream, and which node
// of which cluster it expects at the other end.
type hello struct {
	version, cluster uint64
	from, to         raftimpl.NodeID
	lineage          uint64
}

func (h hello) attach(ctx context.Context) context.Context {
	text := fmt.Sprintf(helloFormat, h.version, h.cluster, uint64(h.from), uint64(h.to), h.lineage)
	return metadata.AppendToOutgoingContext(ctx, helloKey, text)
}

func readHello(ctx context.Context) (h hello, err error) {
	values := metadata.ValueFromIncomingContext(ctx, helloKey)
	if len(values) != 1 {
		return h, status.Error(codeRefused, "the sender did not say who it is: only nodes may use a peer URL")
	}
	_, err = fmt.Sscanf(values[0], helloFormat, &h.version, &h.cluster, &h.from, &h.to, &h.lineage)
	switch {
	case h.version > protocolVersion:
		return h, status.Errorf(codeRefused, "the sender speaks peer protocol %d and the receiver only up to %d: upgrade the receiver",
			h.version, protocolVersion)
	case err != nil || h.version == 0:
		return h, status.Error(codeRefused, "the sender's identity is malformed: only nodes may use a peer URL")
	}
	return h, nil
}

func (h hello) check(cluster uint64, self raftimpl.NodeID) error {
	switch {
	case h.cluster != cluster:
		return status.Errorf(codeRefused,
			textOtherCluster+": sender %v is of cluster %x and receiver %v of cluster %x: check their peer URLs, data directories and initial cluster settings",
			h.from, h.cluster, self, cluster)
	case h.to != self:
		return status.Errorf(codeRefused, "sender %v meant node %v and reached node %v: check their peer URLs", h.from, h.to, self)
	}
	return nil
}

func (h hello) checkLineage(lineage uint64) error {
	if h.lineage != lineage {
		return status.Errorf(codeRefused, "--force-new-cluster has parted sender %v from receiver %v: stop the one that is of the old cluster", h.from, h.to)
	}
	return nil
}
