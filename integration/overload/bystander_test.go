//go:build overload && linux

package overload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	// bystanderVariable makes the test binary a bystander of the address in it.
	bystanderVariable = "HMETCD_BYSTANDER"
	bystanderReady    = "ready\n"
	bystanderKey      = "bystander"
	bystanderTTL      = 5 // seconds
	bystanderPause    = 50 * time.Millisecond
	bystanderTimeout  = 20 * time.Second
)

// startBystander gives it a process of its own. In this one it would wait for
// seconds behind the flood's goroutines, whatever the member did.
func startBystander(t *testing.T, m *harness.Member) (finish func() (figures string)) {
	self, err := os.Executable()
	harness.Check(t, "finding the test binary", err)
	cmd := harness.Program(self).Command()
	cmd.Env = append(cmd.Env, bystanderVariable+"="+m.ClientAddress)
	p := harness.Spawn(t, cmd)
	p.AwaitOutput(bystanderReady)
	return func() string {
		if p.Signal(syscall.SIGTERM); p.Wait() != 0 {
			t.Errorf("the bystander failed: %s", &p.Stderr)
		}
		return strings.TrimPrefix(p.Stdout.String(), bystanderReady)
	}
}

// bystander is an ordinary clientv3 client of the flooded member. It holds a
// lease, and writes, reads and watches a small key. None of that may fail.
type bystander struct {
	*clientv3.Client
	lease clientv3.LeaseID

	worstPut, worstGet time.Duration
	written            int64 // a revision
}

// standBy runs a bystander until SIGTERM, and prints its figures.
func standBy(address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{address}, Logger: zap.NewNop()})
	if err != nil {
		return err
	}
	granted, err := client.Grant(ctx, bystanderTTL)
	if err != nil {
		return err
	}
	b := &bystander{Client: client, lease: granted.ID}
	renewals, err := b.KeepAlive(b.Ctx(), b.lease)
	if err != nil {
		return err
	}
	events := b.Watch(b.Ctx(), bystanderKey, clientv3.WithCreatedNotify(), clientv3.WithFilterDelete())
	<-renewals
	<-events
	fmt.Print(bystanderReady)

	var running errgroup.Group
	running.Go(func() error { return awaitLoss(ctx, renewals) })
	running.Go(func() error { return repeat(ctx, "put", &b.worstPut, b.put) })
	running.Go(func() error { return repeat(ctx, "get", &b.worstGet, b.get) })
	err = running.Wait()
	fmt.Printf("slowest put %v, slowest get %v", b.worstPut, b.worstGet)
	return errors.Join(err, b.revoke(), b.catchUp(events))
}

func awaitLoss(ctx context.Context, renewals <-chan *clientv3.LeaseKeepAliveResponse) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case _, open := <-renewals:
			if !open {
				return errors.New("its client gave up its lease")
			}
		}
	}
}

func repeat(ctx context.Context, name string, worst *time.Duration, call func(context.Context) error) error {
	for ; ctx.Err() == nil; time.Sleep(bystanderPause) {
		began := time.Now()
		attempt, cancel := context.WithTimeout(context.WithoutCancel(ctx), bystanderTimeout)
		err := call(attempt)
		if cancel(); err != nil {
			return fmt.Errorf("its %s: %w", name, err)
		}
		*worst = max(*worst, time.Since(began).Round(time.Millisecond))
	}
	return nil
}

func (b *bystander) put(ctx context.Context) error {
	put, err := b.Put(ctx, bystanderKey, "here", clientv3.WithLease(b.lease))
	if err == nil {
		b.written = put.Header.Revision
	}
	return err
}

func (b *bystander) get(ctx context.Context) error {
	_, err := b.Get(ctx, bystanderKey)
	return err
}

func (b *bystander) revoke() error {
	if _, err := pb.NewLeaseClient(b.ActiveConnection()).LeaseRevoke(b.Ctx(), &pb.LeaseRevokeRequest{ID: int64(b.lease)}); err != nil {
		return fmt.Errorf("its lease did not last: %w", err)
	}
	return nil
}

func (b *bystander) catchUp(events clientv3.WatchChan) error {
	for watched := int64(0); watched < b.written; {
		select {
		case response, open := <-events:
			if !open || response.Err() != nil {
				return errors.Join(errors.New("its watch ended"), response.Err())
			}
			for _, e := range response.Events {
				watched = e.Kv.ModRevision
			}
		case <-time.After(bystanderTimeout):
			return fmt.Errorf("its watch stopped at revision %d of %d", watched, b.written)
		}
	}
	return nil
}
