package rpc

import (
	"context"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
)

const (
	clientIDKey  = "hmetcd-client-id"
	requestIDKey = "hmetcd-request-id"
	maxIDBytes   = 128
)

var errRetryID = status.Errorf(codes.InvalidArgument,
	"hmetcd: send both or neither of the metadata %s: <text> and %s: <creation time in Unix milliseconds>-<text>, each once and of 1 to %d bytes",
	clientIDKey, requestIDKey, maxIDBytes)

// withRetryID reads the metadata under which a client may safely retry a write, and puts that ID in
// the context for the member. A call need not have any.
func withRetryID(ctx context.Context) (context.Context, error) {
	clientID := metadata.ValueFromIncomingContext(ctx, clientIDKey)
	requestID := metadata.ValueFromIncomingContext(ctx, requestIDKey)
	if len(clientID) == 0 && len(requestID) == 0 {
		return ctx, nil
	}
	id, ok := parseRetryID(clientID, requestID)
	if !ok {
		return ctx, errRetryID
	}
	return request.WithRetryID(ctx, id), nil
}

// parseRetryID takes the values of the two metadata keys, and reports whether they make a valid ID.
func parseRetryID(clientID, requestID []string) (request.RetryID, bool) {
	// If a key has two values, neither can be trusted: one may be left over from an earlier write,
	// whose outcome this write would then be given.
	for _, values := range [][]string{clientID, requestID} {
		if len(values) != 1 || values[0] == "" || len(values[0]) > maxIDBytes {
			return request.RetryID{}, false
		}
	}
	digits, _, found := strings.Cut(requestID[0], "-")
	// 43 bits reach the year 2248, and still fit an int64 as nanoseconds.
	millis, err := strconv.ParseUint(digits, 10, 43)
	id := request.RetryID{Client: clientID[0], Request: requestID[0], Created: time.UnixMilli(int64(millis))}
	return id, found && err == nil
}
