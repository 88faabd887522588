package sequencer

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
	var seeds [][]byte
	for _, body := range []proto.Message{put("key", "value", 7), &pb.MemberAddRequest{PeerURLs: []string{"a"}}, LoginBody(auth.Login{})} {
		var w wire.Writer
		req := request{id: journal.RequestID{Sequence: 9}, settled: 7, retry: &journal.Retry{Created: 1}, body: body}
		if err := req.encode(&w, proto.Size(body)); err != nil {
			f.Fatal(err)
		}
		seeds = append(seeds, w)
	}
	wiretest.Fuzz(f, func(data []byte) error {
		if _, ok := decodeRequest(wire.NewReader(data), new(sequencer).hasTaken); !ok {
			return errors.New("refused")
		}
		return nil
	}, seeds...)
}
