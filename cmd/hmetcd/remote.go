package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/compat/config"
	"github.com/hmetcd/hmetcd/compat/regionclient"
	"github.com/hmetcd/hmetcd/compat/regionpb"
)

const (
	// quickTimeout is etcdctl's. copyTimeout is for commands that may have to copy regions between nodes.
	quickTimeout = 5 * time.Second
	copyTimeout  = 10 * time.Minute
	// connectTimeout keeps a long --command-timeout from being spent on endpoints that are silent.
	connectTimeout = 30 * time.Second
)

// remote is a command that asks something of a running cluster.
type remote struct {
	// use is the command's name and then its arguments'.
	use, short string
	timeout    time.Duration
	// ifUnknown says what to do when the command may or may not have taken effect.
	ifUnknown string
	// prepare reads the command line before anything is sent. Its errors are the user's.
	prepare func(args []string) (request, error)
}

type request func(context.Context, *regionclient.Client) (result, error)

// result is an answer in each of the output formats.
type result struct {
	text string
	json any
}

func (r remote) command() *cobra.Command {
	cmd := &cobra.Command{Use: r.use, Short: r.short, Args: arguments(strings.Fields(r.use)[1:]...)}
	list := cmd.Flags().StringArray("endpoints", []string{"127.0.0.1:2379"}, "members' client `URLs`, with or without http:// or https://")
	config.AddClientFlags(cmd.Flags())
	dialTimeout := cmd.Flags().Duration("dial-timeout", connectTimeout, "how long to wait for a member to answer")
	plain := cmd.Flags().Bool("insecure-transport", true, "use no TLS for an endpoint without a scheme, unless another flag asks for it")
	timeout := cmd.Flags().Duration("command-timeout", r.timeout, "how long to wait for the command to complete")
	format := cmd.Flags().StringP("write-out", "w", "table", "output `format`: table or json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := fromEnvironment(cmd, "endpoints", "cacert", "cert", "key", "insecure-skip-tls-verify", "insecure-transport",
			"user", "password", "dial-timeout", "command-timeout", "write-out"); err != nil {
			return err
		}
		as, err := config.ReadClient(cmd.Flags())
		if err != nil {
			return err
		}
		joined := strings.Join(*list, ",")
		endpoints, err := config.Endpoints(joined, as.Secure() || !*plain)
		switch {
		case err != nil:
			return usagef(cmd, "invalid --endpoints %q: %v", joined, err)
		case *timeout <= 0:
			return usagef(cmd, "invalid --command-timeout %v: use a positive duration", *timeout)
		case *dialTimeout <= 0:
			return usagef(cmd, "invalid --dial-timeout %v: use a positive duration", *dialTimeout)
		case *format != "table" && *format != "simple" && *format != "json":
			return usagef(cmd, "invalid --write-out %q: use table or json", *format)
		}
		ask, err := r.prepare(args)
		if err != nil {
			return usagef(cmd, "%v", err)
		}
		answer, err := r.send(cmd.Context(), target{endpoints, as, *dialTimeout}, *timeout, ask)
		if err != nil {
			return err
		}
		if *format == "json" {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(answer.json)
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), answer.text)
		return err
	}
	return cmd
}

// fromEnvironment fills in flags from etcdctl's variables. One that is on the command line wins.
func fromEnvironment(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		variable := config.Variable("ETCDCTL_", name)
		text := strings.TrimSuffix(os.Getenv(variable), "\r")
		if text == "" || cmd.Flags().Changed(name) {
			continue
		}
		if err := cmd.Flags().Set(name, text); err != nil {
			return usagef(cmd, "%s: %v", variable, err)
		}
	}
	return nil
}

// target is the members to ask, and how.
type target struct {
	endpoints config.URLs
	as        config.Client
	timeout   time.Duration
}

func (r remote) send(ctx context.Context, to target, timeout time.Duration, ask request) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	connecting, cancelConnecting := context.WithTimeout(ctx, to.timeout)
	defer cancelConnecting()
	client, err := regionclient.Connect(connecting, to.endpoints, to.as)
	if errors.Is(err, regionclient.ErrNoAnswer) {
		return result{}, fmt.Errorf("%w; check --endpoints and that the cluster is up", err)
	} else if err != nil {
		return result{}, err
	}
	defer client.Close()

	answer, err := ask(ctx, client)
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
