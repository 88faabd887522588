package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hmetcd/hmetcd/cmd/hmetcd/internal/client"
	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/display"
)

const (
	tryAgain   = "try again"
	seeRegions = "hmetcd region list shows whether it has happened"
)

func regionCommand() *cobra.Command {
	return group("region", "List, split, merge and move the regions of a running cluster", listRegionsCommand(), splitCommand(), mergeCommand(), moveCommand())
}

// regionJSON is a region in the JSON output, which scripts rely on. Unlike the generated protobuf
// type, it omits no field that is zero.
type regionJSON struct {
	ID       uint64    `json:"id"`
	Start    string    `json:"start"`
	End      string    `json:"end"`
	Epoch    epochJSON `json:"epoch"`
	State    string    `json:"state"`
	Leader   uint64    `json:"leader"`
	Replicas []uint64  `json:"replicas"`
	Bytes    int64     `json:"bytes"`
	Keys     int64     `json:"keys"`
}

type epochJSON struct {
	Version uint64 `json:"version"`
	ConfVer uint64 `json:"conf_ver"`
}

func listRegionsCommand() *cobra.Command {
	list := func(ctx context.Context, c *client.Client) (result, error) {
		response, err := c.ListRegions(ctx, &regionpb.ListRegionsRequest{})
		return describeRegions(response.GetRegions(), c.Nodes), err
	}
	return remote{
		use: "list", short: "List the regions in key order", timeout: quickTimeout, ifUnknown: tryAgain,
		prepare: func([]string) (request, error) { return list, nil },
	}.command()
}

func describeRegions(regions []*regionpb.Region, nodes []*regionpb.Node) result {
	names := map[uint64]string{0: display.None}
	for _, n := range nodes {
		names[n.Id] = label(n)
	}
	name := func(id uint64) string { return cmp.Or(names[id], strconv.FormatUint(id, 16)) }

	rows := [][]string{{"ID", "START", "END", "EPOCH", "STATE", "LEADER", "REPLICAS", "BYTES", "KEYS"}}
	objects := []regionJSON{}
	for _, r := range regions {
		o := regionJSON{
			r.Id, base64.StdEncoding.EncodeToString(r.Start), base64.StdEncoding.EncodeToString(r.End),
			epochJSON{r.Epoch.GetVersion(), r.Epoch.GetConfVer()}, r.State, r.Leader, []uint64{}, r.Bytes, r.Keys,
		}
		var replicas []string
		for _, id := range r.Voters {
			o.Replicas = append(o.Replicas, id)
			replicas = append(replicas, name(id))
		}
		for _, id := range r.Learners {
			o.Replicas = append(o.Replicas, id)
			replicas = append(replicas, name(id)+"(learner)")
		}
		objects = append(objects, o)
		rows = append(rows, []string{
			fmt.Sprint(r.Id), display.Text(string(r.Start)), display.Text(string(r.End)), fmt.Sprintf("%d/%d", o.Epoch.Version, o.Epoch.ConfVer),
			display.Text(r.State), name(r.Leader), strings.Join(replicas, ","), fmt.Sprint(r.Bytes), fmt.Sprint(r.Keys),
		})
	}
	return result{table(rows), objects}
}

func splitCommand() *cobra.Command {
	var isHex bool
	cmd := remote{
		use: "split KEY", short: "Make a key the start of a new region", timeout: quickTimeout, ifUnknown: seeRegions,
		prepare: func(args []string) (_ request, err error) {
			key := []byte(args[0])
			if isHex {
				if key, err = hex.DecodeString(args[0]); err != nil {
					return nil, errors.New("with --hex, write KEY as two hexadecimal digits for each byte")
				}
			}
			return func(ctx context.Context, c *client.Client) (result, error) {
				split := &regionpb.SplitRequest{Key: key}
				_, err := c.Split(ctx, split)
				return result{fmt.Sprintf("A new region starts at %s\n", display.Text(string(key))), split}, err
			}, nil
		},
	}.command()
	cmd.Flags().BoolVar(&isHex, "hex", false, "KEY is in hexadecimal")
	return cmd
}

func mergeCommand() *cobra.Command {
	return remote{
		use: "merge SOURCE TARGET", short: "Merge a region into its neighbour", timeout: copyTimeout, ifUnknown: seeRegions,
		prepare: func(args []string) (request, error) {
			source, sourceErr := regionID(args[0])
			target, targetErr := regionID(args[1])
			return func(ctx context.Context, c *client.Client) (result, error) {
				merge := &regionpb.MergeRequest{Source: source, Target: target}
				_, err := c.Merge(ctx, merge)
				return result{fmt.Sprintf("Merged region %d into region %d\n", source, target), merge}, err
			}, cmp.Or(sourceErr, targetErr)
		},
	}.command()
}

func moveCommand() *cobra.Command {
	var fromText, toText string
	cmd := remote{
		use: "move REGION", short: "Move a region's replica from one node to another", timeout: copyTimeout, ifUnknown: seeRegions,
		prepare: func(args []string) (request, error) {
			if fromText == "" || toText == "" {
				return nil, errors.New("give both --from and --to")
			}
			region, err := regionID(args[0])
			return func(ctx context.Context, c *client.Client) (result, error) {
				from, fromErr := findNode(c.Nodes, fromText)
				to, toErr := findNode(c.Nodes, toText)
				if err := cmp.Or(fromErr, toErr); err != nil {
					return result{}, err
				}
				move := &regionpb.MoveRequest{Region: region, From: from.Id, To: to.Id}
				_, err := c.Move(ctx, move)
				return result{fmt.Sprintf("Moved region %d from %s to %s\n", region, label(from), label(to)), move}, err
			}, err
		},
	}.command()
	cmd.Flags().StringVar(&fromText, "from", "", "the `node` that gives the replica up, by name or hexadecimal ID")
	cmd.Flags().StringVar(&toText, "to", "", "the `node` that takes it")
	return cmd
}

func regionID(text string) (uint64, error) {
	id, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a region's ID, which is a number that hmetcd region list shows", text)
	}
	return id, nil
}
