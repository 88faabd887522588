package request

import (
	"context"
	"crypto/sha256"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/wire"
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

// retryOf returns the ID that the application gave the write, or nil. The digest
// of the request includes the user, so that a borrowed ID shows nobody the response of another user.
func retryOf(ctx context.Context, caller auth.Caller, body proto.Message) (*journal.Retry, error) {
	id, ok := ctx.Value(retryKey{}).(RetryID)
	if !ok {
		return nil, nil
	}
	var name, request wire.Writer
	name.Text(id.Client)
	name.Text(id.Request)
	request.Text(caller.User())
	request.Text(string(proto.MessageName(body)))
	request, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(request, withoutHash(body))
	return &journal.Retry{Created: id.Created.UnixMilli(), ID: hash(name), Digest: hash(request)}, err
}

// withoutHash leaves out a password's hash, whose salt differs with each attempt.
func withoutHash(body proto.Message) proto.Message {
	req, ok := body.(*pb.InternalRaftRequest)
	if !ok {
		return body
	}
	switch req = proto.CloneOf(req); {
	case req.AuthUserAdd != nil:
		req.AuthUserAdd.HashedPassword = ""
	case req.AuthUserChangePassword != nil:
		req.AuthUserChangePassword.HashedPassword = ""
	}
	return req
}

func hash(data []byte) journal.Hash {
	sum := sha256.Sum256(data)
	return journal.Hash(sum[:])
}
