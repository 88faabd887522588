// Command bench measures etcd and HMETCD in turn, in one run, with their default settings.
// "bench regions" measures what thousands of regions cost HMETCD, "bench scale" what millions of keys
// do, and "bench failover" what the loss of a leader costs the clients of each. "bench pods",
// "bench churn", "bench trickle" and "bench history" measure the disk and the memory that a member
// needs for many pods, for steady updates, for a few puts, and for many versions of one key.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func main() {
	var work func(harness.T)
	switch command := append(os.Args, "")[1]; command {
	case "regions":
		s := parseRegionFlags()
		work = func(t harness.T) { measureRegions(t, s) }
	case "scale":
		s := parseScaleFlags()
		work = func(t harness.T) { measureScale(t, s) }
	case "failover":
		rounds := parseFailoverFlags()
		work = func(t harness.T) { measureFailover(t, rounds) }
	case "pods":
		s := parsePodFlags()
		work = func(t harness.T) { measurePods(t, s) }
	case "churn":
		s := parseChurnFlags()
		work = func(t harness.T) { measureChurn(t, s) }
	case "trickle":
		s := parseTrickleFlags()
		work = func(t harness.T) { measureTrickle(t, s) }
	case "history":
		s := parseHistoryFlags()
		work = func(t harness.T) { measureHistory(t, s) }
	default:
		s := parseFlags()
		work = func(t harness.T) { compareAll(t, s) }
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ok := within(ctx, func(t harness.T) {
		t.Cleanup(harness.RemoveBuild)
		work(t)
	})
	stop()
	if !ok {
		os.Exit(1)
	}
}
