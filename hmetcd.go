// Package hmetcd runs a cluster inside a Go program or test, on loopback.
//
// This package and compat/regionpb are the module's API. The other packages are
// the server's own parts, and change from release to release.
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

// Options says what to start. The zero value is one member, on free ports, that keeps nothing.
type Options struct {
	// Members is from 1 to 9. Zero means 1.
	Members int
	// Dir keeps the members' data. If it is empty, they use a temporary directory that Close removes.
	Dir string
	// Port is the first of two for each member: its clients' and then its peers'. Zero picks free ones.
	// Members remember one another's ports, so more than one with a Dir need a Port.
	Port int
	// Settings are further flags of the server, without their dashes, such as "max-txn-ops": "1024".
	// Names, directories, addresses and the log are not among them.
	Settings map[string]string
	// Logger gets the members' logs. If it is nil they are dropped.
	Logger *slog.Logger
}

// Cluster is running members. Any goroutine may use it.
type Cluster struct {
	endpoints []string
	client    *clientv3.Client
	temporary string

	running context.Context
	stop    context.CancelFunc
	members sync.WaitGroup
	// failures has a place for each member.
	failures []error
	close    func() error
}

// Start returns once every member serves, but for any that was removed. ctx bounds
// only that wait: the cluster runs until Close.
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
	o.Members, o.Logger = cmp.Or(o.Members, 1), cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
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

// run starts the member again if it has given up a damaged store.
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

// Stopping is closed when Close is called, or when a member fails and so stops them all. Close then says why.
func (c *Cluster) Stopping() <-chan struct{} { return c.running.Done() }

// Close stops the client and the members, and waits for them. It may be repeated.
func (c *Cluster) Close() error { return c.close() }

func (c *Cluster) release() error {
	if c.client != nil {
		_ = c.client.Close() // It reports only that it has ended, or had.
	}
	c.stop()
	c.members.Wait()
	// Of an empty path, nothing is removed.
	return errors.Join(append(c.failures, os.RemoveAll(c.temporary))...)
}
