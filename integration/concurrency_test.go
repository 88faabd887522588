package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	contenders = 6
	// mortalTTL is how long a holder that dies keeps the others waiting.
	mortalTTL   = 5
	immortalTTL = 600
)

func newSession(t *testing.T, m *harness.Member, ttl int) *concurrency.Session {
	t.Helper()
	session, err := concurrency.NewSession(m.Client(), concurrency.WithTTL(ttl))
	harness.Check(t, "opening a session", err)
	return session
}

// die leaves the session's lease and keys behind, as a crash would.
func die(session *concurrency.Session) {
	session.Orphan()
	_ = session.Client().Close()
}

// contend runs the contenders, spread over the members. wait returns when all have finished.
func contend(t *testing.T, c *harness.Cluster, work func(ctx context.Context, n int, session *concurrency.Session) error) (wait func()) {
	var group sync.WaitGroup
	t.Cleanup(group.Wait)
	for n := range contenders {
		ctx, session := harness.Context(t), newSession(t, c.Member(n), immortalTTL)
		group.Go(func() {
			if err := work(ctx, n, session); err != nil {
				t.Errorf("contender %d: %v", n, err)
			}
		})
	}
	return group.Wait
}

func requireExpired(ctx context.Context, client *clientv3.Client, dead *concurrency.Session) error {
	response, err := client.TimeToLive(ctx, dead.Lease())
	if err == nil && response.TTL != -1 {
		return fmt.Errorf("took over while the holder's lease had %d s left", response.TTL)
	}
	return err
}

// increment loses updates unless its callers exclude each other.
func increment(ctx context.Context, client *clientv3.Client, key string) error {
	response, err := client.Get(ctx, key)
	if err != nil {
		return err
	}
	count := 0
	if len(response.Kvs) > 0 {
		count = number(string(response.Kvs[0].Value))
	}
	_, err = client.Put(ctx, key, strconv.Itoa(count+1))
	return err
}

// number reads a counter, which is zero until first written.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

// A pause is where a contender lets the regions change under it.
type pause func(context.Context) error

// inBothLayouts runs a test on one region, and again on tiny ones that keep splitting and merging.
func inBothLayouts(t *testing.T, test func(*testing.T, *harness.Cluster, pause)) {
	t.Parallel()
	t.Run("one region", func(t *testing.T) { test(t, start(t, 3), func(context.Context) error { return nil }) })
	t.Run("tiny regions", func(t *testing.T) {
		c := start(t, 3, harness.TinyRegions...)
		churn := startChurn(t, c)
		test(t, c, churn.nextSplit)
		churn.awaitSince(harness.Reshapes{})
	})
}

func TestMutexExcludesAndOutlivesItsHolder(t *testing.T) { inBothLayouts(t, testMutex) }

func testMutex(t *testing.T, c *harness.Cluster, pause pause) {
	const rounds = 15
	doomed := newSession(t, c.Members[0], mortalTTL)
	harness.Check(t, "locking", concurrency.NewMutex(doomed, "lock").Lock(harness.Context(t)))

	var holders atomic.Int32
	wait := contend(t, c, func(ctx context.Context, _ int, session *concurrency.Session) error {
		mutex := concurrency.NewMutex(session, "lock")
		for range rounds {
			if err := mutex.Lock(ctx); err != nil {
				return err
			}
			if holders.Add(1) != 1 {
				return errors.New("got the lock while another held it")
			}
			err := errors.Join(requireExpired(ctx, session.Client(), doomed), pause(ctx), increment(ctx, session.Client(), "count"))
			holders.Add(-1)
			if err := errors.Join(err, mutex.Unlock(ctx)); err != nil {
				return err
			}
		}
		return nil
	})
	awaitKeys(t, c.Members[1], "lock", contenders+1)
	die(doomed)
	wait()
	wantEqual(t, "count", number(string(get(t, c.Members[2], "count").GetValue())), contenders*rounds)
}

func TestElectionPassesLeadershipInOrder(t *testing.T) { inBothLayouts(t, testElection) }

func testElection(t *testing.T, c *harness.Cluster, pause pause) {
	ctx := harness.Context(t)
	doomed := newSession(t, c.Members[0], mortalTTL)
	harness.Check(t, "campaigning", concurrency.NewElection(doomed, "chair").Campaign(ctx, "doomed"))
	observed := concurrency.NewElection(newSession(t, c.Members[1], immortalTTL), "chair").Observe(ctx)
	observe := func(value string) error {
		for response := range observed {
			if string(response.Kvs[0].Value) == value {
				return nil
			}
		}
		return fmt.Errorf("the observer never saw %q", value)
	}
	harness.Check(t, "observing", observe("doomed"))

	campaigns := make(chan int64, contenders)
	wait := contend(t, c, func(ctx context.Context, n int, session *concurrency.Session) error {
		election := concurrency.NewElection(session, "chair")
		if err := election.Campaign(ctx, "candidate"); err != nil {
			return err
		}
		campaigns <- election.Rev()
		speech := fmt.Sprintf("speech %d", n)
		if err := errors.Join(requireExpired(ctx, session.Client(), doomed), pause(ctx), election.Proclaim(ctx, speech)); err != nil {
			return err
		}
		leader, err := election.Leader(ctx)
		if err == nil && string(leader.Kvs[0].Value) != speech {
			err = fmt.Errorf("won, but the leader is %v", leader.Kvs[0])
		}
		return errors.Join(err, observe(speech), election.Resign(ctx))
	})
	awaitKeys(t, c.Members[2], "chair", contenders+1)
	die(doomed)
	wait()

	close(campaigns)
	var order []int64
	for revision := range campaigns {
		order = append(order, revision)
	}
	if len(order) != contenders || !slices.IsSorted(order) {
		t.Errorf("the winners had campaigned at revisions %v, want all %d in order", order, contenders)
	}
}

func TestSTMKeepsItsInvariantUnderContention(t *testing.T) { inBothLayouts(t, testSTM) }

func testSTM(t *testing.T, c *harness.Cluster, pause pause) {
	const accounts, transfers = 4, 20
	account := func(n int) string { return fmt.Sprintf("account/%d", n%accounts) }
	add := func(stm concurrency.STM, key string, amount int) {
		stm.Put(key, strconv.Itoa(number(stm.Get(key))+amount))
	}
	audit := func(ctx context.Context, client *clientv3.Client) error {
		sum := 0
		_, err := concurrency.NewSTM(client, func(stm concurrency.STM) error {
			sum = 0
			for n := range accounts {
				sum += number(stm.Get(account(n)))
			}
			return nil
		}, concurrency.WithAbortContext(ctx))
		if err == nil && sum != 0 {
			return fmt.Errorf("the accounts sum to %d", sum)
		}
		return err
	}

	wait := contend(t, c, func(ctx context.Context, n int, session *concurrency.Session) error {
		for i := range transfers {
			_, err := concurrency.NewSTM(session.Client(), func(stm concurrency.STM) error {
				add(stm, account(n+i), -i-1)
				add(stm, account(n+i+1), i+1)
				add(stm, "transfers", 1)
				return nil
			}, concurrency.WithAbortContext(ctx))
			if err := errors.Join(err, pause(ctx), audit(ctx, session.Client())); err != nil {
				return err
			}
		}
		return nil
	})
	doomed := c.Members[0].Client()
	_, err := concurrency.NewSTM(doomed, func(stm concurrency.STM) error {
		add(stm, account(0), 1000)
		_ = doomed.Close()
		return nil
	}, concurrency.WithAbortContext(harness.Context(t)))
	if err == nil {
		t.Error("a client that died inside its transaction committed it")
	}
	wait()
	harness.Check(t, "auditing", audit(harness.Context(t), c.Members[1].Client()))
	wantEqual(t, "transfers", number(string(get(t, c.Members[2], "transfers").GetValue())), contenders*transfers)
}
