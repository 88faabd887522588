package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/cmd/hmetcd/internal/client"
	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/display"
	"github.com/hmetcd/hmetcd/internal/server"
)

func storeCommand() *cobra.Command {
	return group("store", "Add, run, list and remove nodes that hold regions only",
		addStoreCommand(), runStoreCommand(), listStoresCommand(), removeStoreCommand())
}

func runStoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run a store that has been added",
		Args:  arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := config.LoadStore(cmd.Flags(), os.Environ())
			if err != nil {
				return err
			}
			return serve(c.Config, func(ctx context.Context, log *slog.Logger) (node, error) { return server.StartStore(ctx, c, log) })
		},
	}
	cmd.Flags().SortFlags = false
	config.AddStoreFlags(cmd.Flags())
	return cmd
}

func addStoreCommand() *cobra.Command {
	var list string
	cmd := remote{
		use: "add NAME", short: "Make a store known to the cluster, and print the command that runs it",
		timeout: quickTimeout, ifUnknown: "hmetcd store list shows whether it was added",
		prepare: func(args []string) (request, error) {
			urls, err := config.AdvertisedURLs(list)
			switch {
			case err != nil:
				return nil, fmt.Errorf("invalid --peer-urls %q: %w", list, err)
			case !utf8.ValidString(args[0]):
				return nil, errors.New("NAME is not valid UTF-8")
			}
			return func(ctx context.Context, c *client.Client) (result, error) {
				return addStore(ctx, c, args[0], urls)
			}, nil
		},
	}.command()
	cmd.Flags().StringVar(&list, "peer-urls", "", "`URLs` at which other nodes will reach the store")
	return cmd
}

func addStore(ctx context.Context, c *client.Client, name string, urls config.URLs) (result, error) {
	// --join gets the members' advertised URLs, because the store may run on another machine, where
	// --endpoints would mean something else.
	members, err := c.Cluster.MemberList(ctx, &pb.MemberListRequest{})
	if err != nil {
		return result{}, err
	}
	var join []string
	for _, m := range members.Members {
		join = append(join, m.ClientURLs...)
	}
	added, err := c.AddStore(ctx, &regionpb.AddStoreRequest{Name: name, PeerUrls: urls.Strings()})
	if err != nil {
		return result{}, err
	}
	command := fmt.Sprintf("hmetcd store run --join %s --name %s --listen-peer-urls %s",
		shellWord(strings.Join(join, ",")), shellWord(name), shellWord(strings.Join(listenable(urls), ",")))
	text := fmt.Sprintf("Added store %s with ID %x. Start it with:\n\n%s\n", display.Text(name), added.Id, command)
	if clientURLs, _ := config.Endpoints(strings.Join(join, ","), false); urls.Secure() || clientURLs.Secure() {
		text += "\nFor TLS, add the --peer-* flags that the members have, and --cacert, --cert and --key for --join.\n"
	}
	return result{
		text,
		struct {
			ID      uint64 `json:"id"`
			Command string `json:"command"`
		}{added.Id, command},
	}, nil
}

// listenable turns advertised URLs into ones to listen on. A host name cannot be listened on, so if
// there is one, every TCP URL gets the address 0.0.0.0.
func listenable(urls config.URLs) (listen []string) {
	if !slices.ContainsFunc(urls, func(u *url.URL) bool { return !config.Listenable(u) }) {
		return urls.Strings()
	}
	for _, u := range urls {
		if network, _ := config.Address(u); network == "tcp" {
			u = &url.URL{Scheme: u.Scheme, Host: "0.0.0.0:" + u.Port()}
		}
		listen = append(listen, u.String())
	}
	slices.Sort(listen)
	return slices.Compact(listen)
}

// nodeJSON is a node in the JSON output, which scripts rely on.
type nodeJSON struct {
	ID       uint64   `json:"id"`
	Name     string   `json:"name"`
	Kind     string   `json:"kind"`
	State    string   `json:"state"`
	PeerURLs []string `json:"peerURLs"`
	Replicas int64    `json:"replicas"`
	Leaders  int64    `json:"leaders"`
	Bytes    int64    `json:"bytes"`
}

func listStoresCommand() *cobra.Command {
	list := func(_ context.Context, c *client.Client) (result, error) { return describeNodes(c.Nodes), nil }
	return remote{
		use: "list", short: "List the members and the stores, with what each holds", timeout: quickTimeout, ifUnknown: tryAgain,
		prepare: func([]string) (request, error) { return list, nil },
	}.command()
}

func describeNodes(nodes []*regionpb.Node) result {
	rows := [][]string{{"ID", "NAME", "KIND", "STATE", "PEER URLS", "REPLICAS", "LEADERS", "BYTES"}}
	objects := []nodeJSON{}
	for _, n := range nodes {
		o := nodeJSON{n.Id, n.Name, "member", stateOf(n), n.PeerUrls, n.Replicas, n.Leaders, n.Bytes}
		if n.Store {
			o.Kind = "store"
		}
		var urls []string
		for _, u := range n.PeerUrls {
			urls = append(urls, display.Text(u))
		}
		objects = append(objects, o)
		rows = append(rows, []string{
			strconv.FormatUint(n.Id, 16), display.Text(n.Name), o.Kind, o.State, strings.Join(urls, ","),
			fmt.Sprint(n.Replicas), fmt.Sprint(n.Leaders), fmt.Sprint(n.Bytes),
		})
	}
	return result{table(rows), objects}
}

func stateOf(n *regionpb.Node) string {
	switch {
	case n.Draining:
		return "draining"
	case !n.Started:
		return "unstarted"
	case !n.Alive:
		return "down"
	default:
		return "up"
	}
}

func removeStoreCommand() *cobra.Command {
	return remote{
		use: "remove NODE", short: "Move a store's regions to other nodes, then remove it",
		timeout: copyTimeout, ifUnknown: "a removal that has begun goes on, and hmetcd store list shows the store as draining",
		prepare: func(args []string) (request, error) {
			return func(ctx context.Context, c *client.Client) (result, error) {
				store, err := findNode(c.Nodes, args[0])
				if err != nil {
					return result{}, err
				}
				remove := &regionpb.RemoveStoreRequest{Id: store.Id}
				_, err = c.RemoveStore(ctx, remove)
				return result{fmt.Sprintf("Removed store %s\n", label(store)), remove}, err
			}, nil
		},
	}.command()
}
