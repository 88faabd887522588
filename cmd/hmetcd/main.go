// Command hmetcd is a server that etcd's clients use unchanged. Without a subcommand it runs a
// member. The subcommands run a store or a local cluster, call a running cluster, and restore
// snapshots.
//
// This package owns what belongs to the process: its arguments, signals, exit status and memory
// policy.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hmetcd/hmetcd/internal/compat"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/server"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// errLogged is a failure whose cause is in the log already, so main does not print it.
var errLogged = errors.New("the server failed")

// usageError is a mistake in the command line, for which the process exits with exitUsage.
type usageError struct{ error }

func usagef(cmd *cobra.Command, format string, args ...any) error {
	return usageError{fmt.Errorf("%s; see %s --help", fmt.Sprintf(format, args...), cmd.CommandPath())}
}

func main() {
	root := newCommand()
	root.SetArgs(config.TwoDashes(os.Args[1:]))
	err := root.Execute()
	if err == nil {
		return
	}
	if !errors.Is(err, errLogged) {
		fmt.Fprintln(os.Stderr, "hmetcd:", strings.ReplaceAll(err.Error(), "\n", " "))
	}
	if _, badSetting := errors.AsType[*config.Error](err); badSetting || errors.As(err, new(usageError)) {
		os.Exit(exitUsage)
	}
	os.Exit(exitFailure)
}

func newCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "hmetcd",
		Short: "Run a member of a cluster that etcd's clients use unchanged",
		Args:  arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := config.Load(cmd.Flags(), os.Environ())
			if err != nil {
				return err
			}
			return serve(c, func(ctx context.Context, log *slog.Logger) (node, error) { return server.Start(ctx, c, log) })
		},
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("{{.Version}}")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usagef(cmd, "%v", err) })
	root.SetUsageFunc(usage(root.UsageFunc()))
	config.AddFlags(root.Flags())
	// Cobra's own version flag would also take -v, which etcd accepts and ignores.
	root.Flags().Bool("version", false, "print the versions and exit")
	root.AddCommand(localCommand(), putCommand(), getCommand(), regionCommand(), storeCommand(), snapshotCommand(), benchCommand())
	return root
}

// usage returns the root's usage function, which shows the server's many flags in groups.
// Subcommands keep cobra's standard one.
func usage(standard func(*cobra.Command) error) func(*cobra.Command) error {
	return func(cmd *cobra.Command) error {
		if cmd.HasParent() {
			return standard(cmd)
		}
		var commands [][]string
		for _, sub := range cmd.Commands() {
			if sub.IsAvailableCommand() {
				commands = append(commands, []string{"", sub.Name(), sub.Short})
			}
		}
		cmd.Printf("Usage:\n  hmetcd [flags]\n  hmetcd COMMAND [--help]\n  hmetcd --version\n\nCommands:\n%s%s", table(commands), config.Help())
		cmd.Println("\nEach flag is also a variable, such as ETCD_DATA_DIR, and a key in --config-file. etcd's other flags are accepted or refused by name.")
		return nil
	}
}

// group returns a command that does nothing itself, and only holds subcommands.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usagef(cmd, "unknown command %q", args[0])
			}
			return usagef(cmd, "missing a command")
		},
		// Without this, a mistyped subcommand would be reported as an unknown flag if any followed
		// it.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
	}
	cmd.AddCommand(commands...)
	return cmd
}

// arguments requires one argument for each name.
func arguments(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) > len(names):
			return usagef(cmd, "unexpected argument %q", args[len(names)])
		case len(args) < len(names):
			return usagef(cmd, "missing %s", names[len(args)])
		}
		return nil
	}
}

// release is the version that make dist sets. Other builds report the one that the go command
// records.
var release string

// version returns the text of --version. It begins with etcd's line, which scripts look for.
func version() string {
	own := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		own = info.Main.Version
	}
	own = cmp.Or(release, own)
	return fmt.Sprintf("etcd Version: %s\nhmetcd Version: %s\nGo Version: %s\nGo OS/Arch: %s/%s\n",
		compat.EtcdVersion, own, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
