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
	// quickTimeout is etcdctl's default for --command-timeout. copyTimeout is the default for
	// commands that may have to copy regions between nodes.
	quickTimeout = 5 * time.Second
	copyTimeout  = 10 * time.Minute
)

// remote describes a command that calls a running cluster. All such commands share their flags,
// their way of connecting and their error messages.
type remote struct {
	// use is the command's name followed by the names of its arguments. short is its line in the
	// help, and timeout is its default --command-timeout.
	use, short string
	timeout    time.Duration
	// ifUnknown is the advice that follows an error after which the command may or may not have
	// taken effect.
	ifUnknown string
	// forKeys marks put and get. Any user may run them, where the others need root, and their
	// output is etcdctl's simple format and not a table.
	forKeys bool
	// prepare checks the arguments before anything is sent, and returns the request to make. Its
	// errors are reported as usage errors.
	prepare func(args []string) (request, error)
}

// request makes a command's calls, and returns what to print.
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

// send connects, makes the request, and rewords a gRPC error for the operator.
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

// findNode returns the one node that has the given name or hexadecimal ID.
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
