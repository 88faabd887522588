package bench

import (
	"context"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// oldQuota is the default quota of etcd 3.4 and 3.5, which do not report theirs.
	oldQuota = 2 << 30
	// A run stops at this share of the quota, because reaching the quota would stop everybody's
	// writes.
	quotaPercent = 70
	quotaPause   = 250 * time.Millisecond
	// deleteBatch keeps a deletion from holding up the cluster's other clients.
	deleteBatch = 10_000
)

// guardQuota polls the database's size until the run ends, and fails if it nears the quota.
func (r *run) guardQuota(ctx context.Context) error {
	c := r.connection(0)
	for running := true; running; running = pause(ctx, quotaPause) {
		s, err := c.Status(ctx, c.Endpoints()[0])
		if err != nil {
			// With auth on, some versions of etcd show their status only to root.
			continue
		}
		quota := s.DbSizeQuota
		if strings.HasPrefix(s.Version, "3.4.") || strings.HasPrefix(s.Version, "3.5.") {
			quota = oldQuota
		}
		if quota > 0 && s.DbSize > quota/100*quotaPercent {
			return fmt.Errorf("stopped, since the store has %d bytes of its quota of %d: compact and defragment it, or shorten the run", s.DbSize, quota)
		}
	}
	return nil
}

// cleanUp deletes the run's keys. It does not compact, since that would discard the history of
// other clients' keys too.
func (r *run) cleanUp(ctx context.Context) error {
	end := clientv3.GetPrefixRangeEnd(r.prefix)
	// Each batch starts after the last, or the server would step over all the deleted keys again.
	for from, total := r.prefix, int64(0); from != end; {
		next, found, err := r.deleteSome(ctx, from, end)
		if err != nil {
			return fmt.Errorf("removing the keys under %q: %w", r.prefix, err)
		}
		from = next
		total = max(total, found)
		r.progress("cleaning up", int(total-max(found-deleteBatch, 0)), int(total))
	}
	return nil
}

// deleteSome deletes the keys in [from, next), and returns how many there were in [from, end).
func (r *run) deleteSome(ctx context.Context, from, end string) (next string, found int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	c := r.connection(0)
	page, err := c.Get(ctx, from, clientv3.WithRange(end), clientv3.WithKeysOnly(), clientv3.WithLimit(deleteBatch))
	if err != nil {
		return "", 0, err
	}
	if page.More {
		end = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
	}
	_, err = c.Delete(ctx, from, clientv3.WithRange(end))
	return end, page.Count, err
}
