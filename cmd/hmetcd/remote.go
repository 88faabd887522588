package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/cmd/hmetcd/internal/client"
	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/memberconn"
)

const (
	// quickTimeout is etcdctl's. copyTimeout is for commands that may have to copy regions between nodes.
	quickTimeout = 5 * time.Second
	copyTimeout  = 10 * time.Minute
)

// remote is a command that asks something of a running cluster.
type remote struct {
	// use is the command's name and then its arguments'.
	use, short string
	timeout    time.Duration
	// ifUnknown says what to do when the command may or may not have taken effect.
	ifUnknown string
	forKeys   bool
	// prepare reads the command line before anything is sent. Its errors are the user's.
	prepare func(args []string) (request, error)
}

type request func(context.Context, *client.Client) (result, error)

func (r remote) command() *cobra.Command {
	cmd := &cobra.Command{Use: r.use, Short: r.short, Args: arguments(strings.Fields(r.use)[1:]...)}
	textFormat := "table"
	if r.forKeys {
		textFormat = "simple"
	}
	readTarget := addTargetFlags(cmd)
	readFormat := addFormatFlag(cmd, textFormat)
	timeout := cmd.Flags().Duration("command-timeout", r.timeout, "how long to wait for the command to complete")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		to, err := readTarget()
		show, formatErr := readFormat()
		if err := cmp.Or(err, formatErr, fromEnvironment(cmd, "command-timeout")); err != nil {
			return err
		}
		if *timeout <= 0 {
			return usagef(cmd, "invalid --command-timeout %v: use a positive duration", *timeout)
		}
		ask, err := r.prepare(args)
		if err != nil {
			return usagef(cmd, "%v", err)
		}
		answer, err := r.send(cmd.Context(), to, *timeout, ask)
		if err != nil {
			return err
		}
		return show(answer)
	}
	return cmd
}

func (r remote) send(ctx context.Context, to target, timeout time.Duration, ask request) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	connecting, cancelConnecting := context.WithTimeout(ctx, to.timeout)
	defer cancelConnecting()
	connect := client.ConnectAsRoot
	if r.forKeys {
		connect = client.Connect
	}
	c, err := connect(connecting, to.endpoints, to.as)
	if errors.Is(err, memberconn.ErrNoAnswer) {
		return result{}, fmt.Errorf("%w; check --endpoints and that the cluster is up", err)
	} else if err != nil {
		return result{}, err
	}
	defer c.Close()

	answer, err := ask(ctx, c)
	s, fromMember := status.FromError(err)
	switch {
	case err == nil || !fromMember:
		return answer, err
	case s.Code() == codes.FailedPrecondition || s.Code() == codes.InvalidArgument || s.Code() == codes.PermissionDenied:
		return answer, errors.New(s.Message())
	case s.Code() == codes.DeadlineExceeded:
		return answer, fmt.Errorf("not complete within --command-timeout (%v); %s", timeout, r.ifUnknown)
	default:
		return answer, fmt.Errorf("%s; %s", strings.TrimPrefix(s.Message(), "hmetcd: "), r.ifUnknown)
	}
}

// findNode takes a name or a hexadecimal ID.
func findNode(nodes []*regionpb.Node, text string) (found *regionpb.Node, err error) {
	id, notID := strconv.ParseUint(text, 16, 64)
	for _, n := range nodes {
		if n.Name != text && (notID != nil || n.Id != id) {
			continue
		}
		if found != nil {
			return nil, fmt.Errorf("%q could be node %x or node %x; use the other of its name and its ID", text, found.Id, n.Id)
		}
		found = n
	}
	if found == nil {
		return nil, fmt.Errorf("no node has the name or ID %q; hmetcd store list shows them", text)
	}
	return found, nil
}
