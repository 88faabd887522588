package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hmetcd/hmetcd"
	"github.com/hmetcd/hmetcd/internal/compat/logging"
	"github.com/hmetcd/hmetcd/internal/statuspage"
)

func localCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "local", Short: "Run a whole cluster on loopback, to try it out", Args: arguments()}
	var o hmetcd.Options
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVar(&o.Members, "members", 1, "`number` of members, up to 9")
	flags.IntVar(&o.Port, "port", 2379, "the first of two `port`s for each member; 0 for free ones")
	flags.StringVar(&o.Dir, "data-dir", "", "`path` at which to keep the data (default a directory that is removed at the end)")
	settings := flags.StringArray("set", nil, "a further setting for every member, as `name=value`; may be repeated")
	levelName := flags.String("log-level", "error", "lowest `level` logged: debug, info, warn or error")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		level, err := logging.ParseLevel(*levelName)
		if err != nil {
			return usagef(cmd, "invalid --log-level %q: %v", *levelName, err)
		}
		if o.Members < 1 {
			return usagef(cmd, "--members must be at least 1")
		}
		o.Logger = logging.New(os.Stderr, level)
		o.Settings = map[string]string{}
		for _, setting := range *settings {
			name, value, ok := strings.Cut(setting, "=")
			if !ok {
				return usagef(cmd, "invalid --set %q: write it as name=value", setting)
			}
			o.Settings[strings.TrimLeft(name, "-")] = value
		}
		return runLocal(o)
	}
	return cmd
}

func runLocal(o hmetcd.Options) error {
	defer paceCollector()()
	ctx := untilSignal()
	limitMemory(o.Logger)
	cluster, err := hmetcd.Start(ctx, o)
	if err != nil {
		if interrupted(ctx) {
			return nil
		}
		return err
	}
	data := "Temporary. Give --data-dir to keep it."
	if o.Dir != "" {
		data = shellWord(o.Dir)
	}
	endpoints := strings.Join(cluster.Endpoints(), ",")
	fmt.Print(table([][]string{{"Endpoints", endpoints}, {"Status page", cluster.Endpoints()[0] + statuspage.Prefix}, {"Data", data}}))
	fmt.Printf("\nTry these in another terminal, and stop the cluster with Ctrl-C:\n\n"+
		"  %[1]s put greeting hello --endpoints %[2]s\n  %[1]s get greeting --endpoints %[2]s\n", invocation(os.Args[0]), cluster.Endpoints()[0])
	select {
	case <-ctx.Done():
	case <-cluster.Stopping():
	}
	return cluster.Close()
}

// builtByGoRun matches the two places from which go run starts a program: its
// temporary directory and its build cache.
var builtByGoRun = regexp.MustCompile(`/(go-build\d+/b\d+/exe|[0-9a-f]{64}-d)/[^/]+$`)

// invocation returns what to type in order to run this program again, given
// the path that it was started by. After go run, no hmetcd is on the PATH.
func invocation(path string) string {
	if builtByGoRun.MatchString(path) {
		return "go run ./cmd/hmetcd"
	}
	return shellWord(path)
}
