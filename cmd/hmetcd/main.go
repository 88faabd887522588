// Command hmetcd is a server that etcd's clients use unchanged.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hmetcd/hmetcd/compat"
	"github.com/hmetcd/hmetcd/compat/config"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

var (
	errUsage = errors.New("see hmetcd --help")
	// errLogged is a failure whose cause is in the log already.
	errLogged = errors.New("the server failed")
)

func main() {
	err := newCommand().Execute()
	if err == nil {
		return
	}
	if !errors.Is(err, errLogged) {
		fmt.Fprintln(os.Stderr, "hmetcd:", strings.ReplaceAll(err.Error(), "\n", " "))
	}
	if _, badSetting := errors.AsType[*config.Error](err); badSetting || errors.Is(err, errUsage) {
		os.Exit(exitUsage)
	}
	os.Exit(exitFailure)
}

func newCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "hmetcd",
		Short: "Run a member of a cluster that etcd's clients use unchanged",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unexpected argument %q; %w", args[0], errUsage)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := config.Parse(config.Given(cmd.Flags()))
			if err != nil {
				return err
			}
			return serve(c)
		},
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.SetVersionTemplate("{{.Version}}")
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return fmt.Errorf("%w; %w", err, errUsage) })
	root.Flags().SortFlags = false
	config.AddFlags(root.Flags())
	return root
}

// version begins with etcd's line, which scripts look for.
func version() string {
	own := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		own = info.Main.Version
	}
	return fmt.Sprintf("etcd Version: %s\nhmetcd Version: %s\nGo Version: %s\nGo OS/Arch: %s/%s\n",
		compat.EtcdVersion, own, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
