package main

import (
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"google.golang.org/grpc/grpclog"

	"github.com/hmetcd/hmetcd/compat/logging"
)

// node is a member or a store that has started.
type node interface {
	Run(context.Context) error
}

func serve(level slog.Level, start func(context.Context, *slog.Logger) (node, error)) error {
	defer runtime.KeepAlive(ballast())
	ctx := untilSignal()
	log := logging.New(os.Stderr, level)
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, slog.NewLogLogger(log.Handler(), slog.LevelError).Writer()))

	server, err := start(ctx, log)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return nil
	default:
		return err
	}
	if err := server.Run(ctx); err != nil {
		log.Log(ctx, logging.LevelFatal, "stopped by a failure", "error", err)
		return errLogged
	}
	log.Info("stopped")
	return nil
}

// untilSignal returns a context that the first SIGTERM or SIGINT ends. The
// second ends the process, with the status that a shell would report.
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

// ballast makes the collector wait for at least its size in garbage. The
// collector runs when the heap has doubled, which for a small heap under load
// is many times a second, and Go has no setting for a floor. The ballast is
// never touched and holds no pointers, so it is neither resident nor scanned.
// An operator who tunes the collector gets none.
func ballast() []byte {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	return make([]byte, 64<<20)
}
