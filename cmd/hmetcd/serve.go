package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"google.golang.org/grpc/grpclog"

	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/compat/logging"
	"github.com/hmetcd/hmetcd/internal/server"
)

// node is a member or a store that has started.
type node interface {
	Run(ctx context.Context, ready func()) error
}

// starter starts a member or a store.
type starter func(context.Context, *slog.Logger) (node, error)

// serve runs a node as the whole process, until a signal or a failure stops it. If the node has
// discarded a damaged database, serve starts it again so that it reseeds.
func serve(c *config.Config, start starter) error {
	defer paceCollector()()
	ctx := untilSignal()
	log, err := logging.Open(c.Log, c.LogLevel)
	if err != nil {
		return err
	}
	for _, n := range c.Notices {
		log.Warn(n.Message, "setting", n.Setting, "reason", n.Reason)
	}
	limitMemory(log)
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, slog.NewLogLogger(log.Handler(), slog.LevelError).Writer()))

	for {
		switch err := runOnce(ctx, c, log, start); {
		case !errors.Is(err, server.ErrStartAgain):
			return err
		case c.ForceNewCluster:
			return errors.New("this member's store was damaged: start it again, without --force-new-cluster")
		}
	}
}

// runOnce starts a node and runs it until it stops.
func runOnce(ctx context.Context, c *config.Config, log *slog.Logger, start starter) error {
	started, err := start(ctx, log)
	switch {
	case err == nil:
	case interrupted(ctx):
		return nil
	case errors.Is(err, server.ErrStartAgain):
		return err
	default:
		// main prints the error on stderr. If the log goes elsewhere, its reader needs the error
		// too.
		if !c.Log.OnStderr() {
			log.Log(ctx, logging.LevelFatal, "failed to start", "error", err)
		}
		return err
	}
	switch err := started.Run(ctx, func() { notifyReady(log) }); {
	case errors.Is(err, server.ErrStartAgain):
		return err
	case err != nil:
		log.Log(ctx, logging.LevelFatal, "stopped by a failure", "error", err)
		return errLogged
	}
	log.Info("stopped")
	return nil
}

func interrupted(ctx context.Context) bool { return ctx.Err() != nil }

// notifyReady tells systemd that the node is ready, if it runs in a unit of Type=notify.
func notifyReady(log *slog.Logger) {
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		log.Error("failed to notify systemd", "error", err)
	}
}

// untilSignal returns a context that ends at the first SIGTERM or SIGINT. A second signal ends the
// process at once, with the status that a shell would report.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	go func() {
		<-signals
		cancel()
		os.Exit(128 + int((<-signals).(syscall.Signal)))
	}()
	return ctx
}
