package etcdserver

import (
	"context"
	"crypto/sha256"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/etcdserver/journal"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
)

// RetryID is an application's own name for a write. Sent again under that
// name, to any member, within a minute of Created, the write gets its first
// response and changes nothing.
type RetryID struct {
	Client, Request string
	Created         time.Time
}

type retryKey struct{}

// WithRetryID names the write that is made with the returned context.
func WithRetryID(ctx context.Context, id RetryID) context.Context {
	return context.WithValue(ctx, retryKey{}, id)
}

func retryOf(ctx context.Context, body proto.Message) (*journal.Retry, error) {
	id, ok := ctx.Value(retryKey{}).(RetryID)
	if !ok {
		return nil, nil
	}
	var name, request wire.Writer
	name.Text(id.Client)
	name.Text(id.Request)
	request.Text(string(proto.MessageName(body)))
	request, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(request, body)
	return &journal.Retry{Created: id.Created.UnixMilli(), ID: hash(name), Digest: hash(request)}, err
}

func hash(data []byte) journal.Hash {
	sum := sha256.Sum256(data)
	return journal.Hash(sum[:])
}
