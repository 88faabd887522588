package differential

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// feed is one stream on each side.
type feed struct {
	*browser
	request string
	lines   [2]harness.Lines
}

func (b *browser) open(path, body string, bySocket bool) *feed {
	f := &feed{browser: b, request: path + " " + body}
	for side, web := range b.sides {
		if bySocket {
			socket := web.Socket(path, b.identity[side]...)
			socket.Send(body)
			f.lines[side] = socket.Lines
		} else {
			f.lines[side] = web.Stream(path, strings.NewReader(body), b.identity[side]...)
		}
	}
	return f
}

// next requires the same next message of both, and returns it.
func (f *feed) next() string {
	f.t.Helper()
	f.requests++
	var messages [2]string
	for side, lines := range f.lines {
		message, err := lines.Next()
		harness.Check(f.t, "reading the answer to "+f.request, err)
		messages[side] = normalize(side, message, ownHeader)
	}
	f.same(f.request, messages[0], messages[1])
	return messages[0]
}

func (f *feed) close() {
	for _, lines := range f.lines {
		lines.Close()
	}
}

func (b *browser) watch() {
	create := &pb.WatchCreateRequest{Key: b.key(), PrevKv: b.percent(50), WatchId: oneOf[int64](b.run, 0, 0, 7)}
	switch n := b.random.IntN(10); {
	case n == 0:
		create.RangeEnd = create.Key
	case n == 1 && b.compacted > 1:
		create.StartRevision = 1
	}
	bySocket := b.percent(50)
	f := b.open(oneOf(b.run, "/v3/watch", "/v3beta/watch"), b.spell(harness.CreateWatch(create)), bySocket)
	defer f.close()
	if strings.Contains(f.next(), `"canceled":true`) {
		return
	}
	if create.StartRevision != 0 {
		f.next()
		return
	}
	b.call("/kv/put", &pb.PutRequest{Key: create.Key, Value: b.value()})
	f.next()
	b.call("/kv/deleterange", &pb.DeleteRangeRequest{Key: create.Key})
	f.next()
	b.seen["a watch by "+map[bool]string{false: "POST", true: "WebSocket"}[bySocket]]++
}

func (b *browser) keepAlive() {
	var body string
	for range b.random.IntN(4) {
		body += b.spell(&pb.LeaseKeepAliveRequest{ID: b.leaseID()})
	}
	if body != "" && b.percent(30) {
		f := b.open("/v3/lease/keepalive", body, true)
		defer f.close()
		f.next()
		return
	}
	if body != "" && b.percent(10) {
		body += "what follows a request is ignored"
	}
	b.ask(ownHeader, http.MethodPost, "/v3/lease/keepalive", body)
}

// queueName is apart from the keys of other steps.
func (b *browser) queueName() []byte {
	return fmt.Appendf(nil, "queue%d%s", b.requests, b.randomBytes(2))
}

func placeOf(name []byte, lease int64) []byte { return fmt.Appendf(nil, "%s/%x", name, lease) }

func (b *browser) lock() {
	name, holder, waiter := b.queueName(), b.leaseID(), b.leaseID()
	if !b.call("/lock/lock", &v3lockpb.LockRequest{Name: name, Lease: holder}) {
		return
	}
	b.call("/lock/lock", &v3lockpb.LockRequest{Name: name, Lease: holder})
	unlock := func(lease int64) { b.call("/lock/unlock", &v3lockpb.UnlockRequest{Key: placeOf(name, lease)}) }
	if waiter != holder && b.findLease(waiter) >= 0 {
		b.queue("/v3/lock/lock", b.spell(&v3lockpb.LockRequest{Name: name, Lease: waiter}), placeOf(name, waiter), func() { unlock(holder) })
		b.seen["a lock that waited"]++
		unlock(waiter)
	}
	unlock(holder)
}

// queue sends a request that makes key and then waits for release.
func (b *browser) queue(path, body string, key []byte, release func()) {
	var pages [2]harness.Page
	errs := make(chan error, len(pages))
	for side, web := range b.sides {
		identity := b.identity[side]
		go func() {
			var err error
			pages[side], err = web.Try(http.MethodPost, path, body, identity...)
			errs <- err
		}()
	}
	lookUp := b.spell(&pb.RangeRequest{Key: key})
	for side, web := range b.sides {
		harness.Eventually(b.t, "a place in the queue", func() error {
			if page := web.Post("/v3/kv/range", lookUp, b.identity[side]...); !strings.Contains(page.Body, `"kvs"`) {
				return errors.New(page.Body)
			}
			return nil
		})
	}
	release()
	harness.Check(b.t, "waiting in a queue", errors.Join(<-errs, <-errs))
	b.agree(ownHeader, path+" "+body, path, pages)
}

func (b *browser) elect() {
	name, first, second := b.queueName(), b.leaseID(), b.leaseID()
	who := &v3electionpb.LeaderRequest{Name: name}
	b.call("/election/leader", who)
	b.call(oneOf(b.run, "/election/proclaim", "/election/resign"), who)
	if !b.call("/election/campaign", &v3electionpb.CampaignRequest{Name: name, Lease: first, Value: b.value()}) {
		return
	}
	leader := &v3electionpb.LeaderKey{Name: name, Key: placeOf(name, first), Rev: b.revision, Lease: first}
	observed := b.open("/v3/election/observe", b.spell(who), false)
	defer observed.close()
	observed.next()

	b.call("/election/proclaim", &v3electionpb.ProclaimRequest{Leader: leader, Value: b.value()})
	observed.next()
	b.call("/election/campaign", &v3electionpb.CampaignRequest{Name: name, Lease: first, Value: slices.Concat(name, name)})
	observed.next()
	b.call("/election/leader", who)

	resign := func() { b.call("/election/resign", &v3electionpb.ResignRequest{Leader: leader}) }
	if second != first && b.findLease(second) >= 0 {
		b.queue("/v3/election/campaign", b.spell(&v3electionpb.CampaignRequest{Name: name, Lease: second, Value: b.value()}), placeOf(name, second), resign)
		observed.next()
	}
	resign()
	b.call("/election/proclaim", &v3electionpb.ProclaimRequest{Leader: leader})
}
