package rpc

import (
	"context"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/internal/etcdserver"
)

const (
	clientIDKey  = "hmetcd-client-id"
	requestIDKey = "hmetcd-request-id"
	maxIDBytes   = 128
)

var errRetryID = status.Errorf(codes.InvalidArgument,
	"hmetcd: send both or neither of the metadata %s: <text> and %s: <creation time in Unix milliseconds>-<text>, each once and of 1 to %d bytes",
	clientIDKey, requestIDKey, maxIDBytes)

// withRetryID passes on the IDs, if any, under which a client retries a write.
func withRetryID(ctx context.Context) (context.Context, error) {
	client := metadata.ValueFromIncomingContext(ctx, clientIDKey)
	request := metadata.ValueFromIncomingContext(ctx, requestIDKey)
	if len(client) == 0 && len(request) == 0 {
		return ctx, nil
	}
	id, ok := parseRetryID(client, request)
	if !ok {
		return ctx, errRetryID
	}
	return etcdserver.WithRetryID(ctx, id), nil
}

func parseRetryID(client, request []string) (etcdserver.RetryID, bool) {
	// Of two values neither can be trusted: the first may be left over from an
	// earlier write, whose outcome this one would be given.
	for _, values := range [][]string{client, request} {
		if len(values) != 1 || values[0] == "" || len(values[0]) > maxIDBytes {
			return etcdserver.RetryID{}, false
		}
	}
	digits, _, found := strings.Cut(request[0], "-")
	// 43 bits reach the year 2248, and still fit an int64 as nanoseconds.
	millis, err := strconv.ParseUint(digits, 10, 43)
	id := etcdserver.RetryID{Client: client[0], Request: request[0], Created: time.UnixMilli(int64(millis))}
	return id, found && err == nil
}
