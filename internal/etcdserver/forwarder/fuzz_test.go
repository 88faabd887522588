package forwarder

import (
	"errors"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/wire"
	"github.com/hmetcd/hmetcd/internal/wire/wiretest"
)

func FuzzRequest(f *testing.F) {
	seeds := [][]byte{encodedCompressedTxn(f)}
	for _, body := range []proto.Message{put("key", "value", 7), &pb.MemberAddRequest{PeerURLs: []string{"a"}}, LoginBody(auth.Login{})} {
		var w wire.Writer
		req := Request{ID: journal.RequestID{Sequence: 9}, OldestPending: 7, Retry: &journal.Retry{Created: 1}, Body: body}
		if err := req.encode(&w, proto.Size(body)); err != nil {
			f.Fatal(err)
		}
		seeds = append(seeds, w)
	}
	wiretest.Fuzz(f, func(data []byte) error {
		if _, ok := DecodeRequest(wire.NewReader(data), noneKnown); !ok {
			return errors.New("refused")
		}
		return nil
	}, seeds...)
}
