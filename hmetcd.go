// Package hmetcd runs a cluster inside a Go program or test, on loopback.
//
// This package and compat/regionpb are the module's API. The other packages are
// the server's own parts, and change from release to release.
//
// It leaves the garbage collector's settings to the program. Each member sizes
// its limits from Go's memory limit, as if it had the process to itself.
//
// It adds nothing to http.DefaultServeMux, but its libraries do: Badger and
// Prometheus import expvar, which adds /debug/vars, and gRPC adds /debug/requests
// and /debug/events. A program that serves HTTP should use a mux of its own.
package hmetcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/hmetcd/hmetcd/internal/server"
)

// Options says what to start. The zero value is one member on free ports, whose data is removed by
// Close.
type Options struct {
	// Members is from 1 to 9. Zero means 1.
	Members int
	// Dir keeps the members' data. If it is empty, they use a temporary directory that Close removes.
	Dir string
	// Port is the first of the consecutive ports to use, two for each member: one for clients and
	// then one for peers. Zero picks free ports. Members store one another's ports, so several
	// members with a Dir need a Port.
	Port int
	// Settings are further flags of the server, without their dashes, such as "max-txn-ops":
	// "1024". Those for names, directories, addresses and the log are refused, since the cluster
	// sets them itself.
	Settings map[string]string
	// Logger gets the members' logs. If it is nil they are dropped.
	Logger *slog.Logger
}

// Cluster is a running cluster. Any goroutine may use it.
type Cluster struct {
	endpoints []string
	client    *clientv3.Client
	// temporary is the directory that Close removes, or empty if Options gave one.
	temporary string

	// running ends when the members are to stop.
	running context.Context
	stop    context.CancelFunc
	members sync.WaitGroup
	// failures has an element for each member, which only that member's goroutine writes. It is
	// read after they have all ended.
	failures []error
	close    func() error
}

// Start starts a cluster, and returns once every member serves clients, apart from any that has
// been removed from it. ctx bounds only that wait: the cluster runs until Close.
func Start(ctx context.Context, o Options) (*Cluster, error) {
	c := new(Cluster)
	c.running, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	c.close = sync.OnceValue(c.release)
	if err := c.start(ctx, o); err != nil {
		return nil, fmt.Errorf("starting a cluster: %w", cmp.Or(c.Close(), err))
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, o Options) (err error) {
	o.Members = cmp.Or(o.Members, 1)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if err := o.check(); err != nil {
		return err
	}
	if o.Dir == "" {
		if c.temporary, err = os.MkdirTemp("", "hmetcd-"); err != nil {
			return err
		}
	}
	plans, err := o.plan(cmp.Or(o.Dir, c.temporary))
	if err != nil {
		return err
	}

	c.failures = make([]error, len(plans))
	ready := make(chan struct{}, len(plans))
	for i, p := range plans {
		c.endpoints = append(c.endpoints, p.config.AdvertiseClientURLs.String())
		c.members.Go(func() {
			c.failures[i] = p.run(c.running, o.Logger, sync.OnceFunc(func() { ready <- struct{}{} }))
			if c.failures[i] != nil {
				c.stop()
			}
		})
	}
	for range plans {
		select {
		case <-ready:
		case <-c.running.Done():
			return c.running.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	c.client, err = clientv3.New(clientv3.Config{Endpoints: c.endpoints, Logger: zap.NewNop()})
	return err
}

// run runs one member until ctx ends. If the member discards a damaged database, run starts it
// again so that it reseeds. It then binds its ports anew.
func (p plan) run(ctx context.Context, log *slog.Logger, ready func()) error {
	defer closeAll(p.listeners)
	log = log.With("member", p.config.Name)
	for _, n := range p.config.Notices {
		log.Warn(n.Message, "setting", n.Setting, "reason", n.Reason)
	}
	for bound := p.listeners; ; bound = nil {
		member, err := server.Start(ctx, p.config, log, bound...)
		if err == nil {
			err = member.Run(ctx, ready)
		}
		switch {
		case errors.Is(err, server.ErrStartAgain):
			closeAll(bound)
		case err == nil && ctx.Err() == nil:
			ready() // It has been removed from the cluster, and Start must not wait for it.
			return nil
		case err == nil || errors.Is(err, context.Canceled):
			return nil
		default:
			return fmt.Errorf("member %s: %w", p.config.Name, err)
		}
	}
}

// Client returns a client of all the members, the same one each time. Close closes it.
func (c *Cluster) Client() *clientv3.Client { return c.client }

// Endpoints lists the members' client URLs, such as http://127.0.0.1:2379.
func (c *Cluster) Endpoints() []string { return slices.Clone(c.endpoints) }

// Stopping returns a channel that is closed when Close is called, or when a member fails, which
// stops them all. Close then returns that failure.
func (c *Cluster) Stopping() <-chan struct{} { return c.running.Done() }

// Close stops the client and the members, and waits for them. It may be repeated.
func (c *Cluster) Close() error { return c.close() }

func (c *Cluster) release() error {
	if c.client != nil {
		_ = c.client.Close() // Its error says only that the client's context has ended.
	}
	c.stop()
	c.members.Wait()
	// RemoveAll does nothing if the path is empty.
	return errors.Join(append(c.failures, os.RemoveAll(c.temporary))...)
}
