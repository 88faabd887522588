package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hmetcd/hmetcd/cmd/hmetcd/internal/client"
)

// put and get exist so that a new cluster can be tried with no other program
// installed. They print what etcdctl prints, and leave all else to etcdctl.

var errEmptyKey = errors.New("KEY is empty")

func putCommand() *cobra.Command {
	cmd := remote{
		use: "put KEY VALUE", short: "Write a key", forKeys: true,
		timeout: quickTimeout, ifUnknown: "hmetcd get shows whether the key was written",
		prepare: func(args []string) (request, error) {
			if args[0] == "" {
				return nil, errEmptyKey
			}
			return func(ctx context.Context, c *client.Client) (result, error) {
				response, err := c.KV.Put(ctx, &pb.PutRequest{Key: []byte(args[0]), Value: []byte(args[1])})
				return result{"OK\n", response}, err
			}, nil
		},
	}.command()
	cmd.Long = "Write a key, and print OK. For leases, transactions and the rest of etcd's API, use etcdctl."
	cmd.Example = "  hmetcd put greeting hello\n  hmetcd put -- balance -5"
	return cmd
}

func getCommand() *cobra.Command {
	var isPrefix bool
	cmd := remote{
		use: "get KEY", short: "Read a key, or all keys with a prefix", forKeys: true,
		timeout: quickTimeout, ifUnknown: tryAgain,
		prepare: func(args []string) (request, error) {
			read := &pb.RangeRequest{Key: []byte(args[0])}
			switch {
			case args[0] == "" && !isPrefix:
				return nil, errEmptyKey
			case args[0] == "":
				// In etcd's API, a zero byte at both ends means all keys.
				read = &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}}
			case isPrefix:
				read.RangeEnd = []byte(clientv3.GetPrefixRangeEnd(args[0]))
			}
			return func(ctx context.Context, c *client.Client) (result, error) {
				response, err := c.KV.Range(ctx, read)
				return result{keyValueLines(response), response}, err
			}, nil
		},
	}.command()
	cmd.Long = "Read a key, and print it and its value on a line each. A key that does not exist prints nothing.\n" +
		"For revisions, watches and the rest of etcd's API, use etcdctl."
	cmd.Example = "  hmetcd get greeting\n  hmetcd get --prefix /app/"
	cmd.Flags().BoolVar(&isPrefix, "prefix", false, "read all keys that start with KEY")
	return cmd
}

func keyValueLines(response *pb.RangeResponse) string {
	var text strings.Builder
	for _, kv := range response.GetKvs() {
		text.Write(kv.Key)
		text.WriteByte('\n')
		text.Write(kv.Value)
		text.WriteByte('\n')
	}
	return text.String()
}
