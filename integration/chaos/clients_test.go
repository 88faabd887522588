package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	// requestTime is short enough that faults leave outcomes unknown.
	requestTime = 1500 * time.Millisecond
	leaseTTL    = 2
	leasePrefix = "lease/"
	lockPrefix  = "lock"
	fencedKey   = "fenced"
)

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// client sends the requests that the model knows.
type client struct {
	*clientv3.Client
	name  string
	rand  *rand.Rand
	began time.Time
	sent  int
	seen  keys
	// done is what it has done in this round.
	done []operation
}

func (c *client) anyRequest() request {
	order := c.rand.Perm(modelKeys)
	switch c.rand.IntN(5) {
	case 0:
		return request{ReadFrom: order[0], ReadBefore: order[0] + 1}
	case 1:
		return request{ReadBefore: modelKeys}
	case 2:
		return request{Puts: order[:1]}
	}
	req := request{Compares: map[int]int64{}, Puts: order[:1+c.rand.IntN(3)], Deletes: order[3 : 3+c.rand.IntN(6)]}
	for range c.rand.IntN(3) {
		key := c.rand.IntN(modelKeys)
		req.Compares[key] = c.seen[key].Modified
	}
	req.ReadFrom = c.rand.IntN(modelKeys)
	req.ReadBefore = req.ReadFrom + 1 + c.rand.IntN(modelKeys-req.ReadFrom)
	return req
}

// send returns zero unless it got an answer.
func (c *client) send(ctx context.Context, req request) (revision int64) {
	c.sent++
	req.Name = fmt.Sprint(c.name, "#", c.sent)
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	op := operation{Request: req, Call: time.Since(c.began)}
	op.Response = c.exchange(ctx, req)
	op.Return = time.Since(c.began)
	c.done = append(c.done, op)
	return op.Response.Revision
}

func (c *client) exchange(ctx context.Context, req request) response {
	var compares []clientv3.Cmp
	for key, modified := range req.Compares {
		compares = append(compares, clientv3.Compare(clientv3.ModRevision(modelKey(key)), "=", modified))
	}
	var writes []clientv3.Op
	for _, key := range req.Puts {
		// The longer paddings of spaces are compressed, and those of noise go to value files.
		padding := strings.Repeat(" ", c.rand.IntN(600))
		if c.rand.IntN(4) == 0 {
			padding = string(harness.Noise(req.Name, 512+c.rand.IntN(100)))
		}
		writes = append(writes, clientv3.OpPut(modelKey(key), req.Name+" "+padding))
	}
	for _, key := range req.Deletes {
		writes = append(writes, clientv3.OpDelete(modelKey(key)))
	}
	read := clientv3.OpGet(modelKey(req.ReadFrom), clientv3.WithRange(modelKey(req.ReadBefore)))

	resp := response{Succeeded: true}
	var found *clientv3.GetResponse
	var err error
	switch {
	case len(writes) == 0:
		var got clientv3.OpResponse
		if got, err = c.Do(ctx, read); err == nil {
			found, resp.Revision = got.Get(), got.Get().Header.Revision
		}
	case req.ReadBefore == 0:
		var got clientv3.OpResponse
		if got, err = c.Do(ctx, writes[0]); err == nil {
			return response{Succeeded: true, Revision: got.Put().Header.Revision}
		}
	default:
		var got *clientv3.TxnResponse
		if got, err = c.Txn(ctx).If(compares...).Then(append(writes, read)...).Else(read).Commit(); err == nil {
			found = (*clientv3.GetResponse)(got.Responses[len(got.Responses)-1].GetResponseRange())
			resp.Revision, resp.Succeeded = got.Header.Revision, got.Succeeded
		}
	}
	if err != nil {
		return response{Unknown: true}
	}
	var all keys
	for _, kv := range found.Kvs {
		n, _ := keyNumber(kv.Key)
		all[n] = versionOf(kv)
	}
	resp.Read = all[req.ReadFrom:req.ReadBefore]
	copy(c.seen[req.ReadFrom:], resp.Read)
	return resp
}

// holdLeases attaches keys to leases and lets them expire. It returns, by key, the earliest that each may have.
func holdLeases(ctx context.Context, c *clientv3.Client, r *rand.Rand) map[string]time.Time {
	earliest := map[string]time.Time{}
	for pause(ctx, 200*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 2*requestTime)
		asked := time.Now()
		if lease, err := c.Grant(attempt, leaseTTL); err == nil {
			key := fmt.Sprint(leasePrefix, lease.ID)
			earliest[key] = asked.Add(leaseTTL * time.Second)
			_, _ = c.Put(attempt, key, "", clientv3.WithLease(lease.ID))
			for r.IntN(2) == 0 && pause(attempt, time.Duration(r.IntN(1000))*time.Millisecond) {
				asked = time.Now()
				if _, err := c.KeepAliveOnce(attempt, lease.ID); err == nil {
					earliest[key] = asked.Add(leaseTTL * time.Second)
				}
			}
		}
		cancel()
	}
	return earliest
}

// contend writes its lock's key to fencedKey while it believes that it has the lock. Now and then
// it stops renewing, and goes on writing as a holder would that had stalled.
func contend(ctx context.Context, c *clientv3.Client, r *rand.Rand) {
	for pause(ctx, 50*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 6*time.Second)
		if session, err := concurrency.NewSession(c, concurrency.WithTTL(leaseTTL), concurrency.WithContext(attempt)); err == nil {
			mutex := concurrency.NewMutex(session, lockPrefix)
			if mutex.Lock(attempt) == nil {
				stalls := r.IntN(4) == 0
				if stalls {
					session.Orphan()
				}
				for n := 0; (stalls || n < 3) && pause(attempt, 100*time.Millisecond); n++ {
					_, _ = c.Txn(attempt).If(mutex.IsOwner()).Then(clientv3.OpPut(fencedKey, mutex.Key())).Commit()
				}
			}
			_ = session.Close()
		}
		cancel()
	}
}
