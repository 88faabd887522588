package watch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
)

var errDenied = errors.New("denied")

// permits allows every watcher, until the test revokes it by its key.
type permits struct {
	mu   sync.Mutex
	held map[string]auth.Call
	// atOnce revokes a watcher before its stream has heard that it is allowed.
	atOnce bool
}

func (p *permits) options() Options {
	p.held = map[string]auth.Call{}
	return Options{Permit: p.permit, Translate: func(err error) error { return err }}
}

func (p *permits) permit(_ context.Context, call auth.Call) (auth.Permission, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held[string(call.(*watcher).span.Start)] = call; p.atOnce {
		call.Revoke(errDenied)
	}
	return p, nil
}

func (p *permits) Release(call auth.Call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.held, string(call.(*watcher).span.Start))
}

func (p *permits) revoke(keys ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, key := range keys {
		p.held[key].Revoke(errDenied)
	}
}

func (p *permits) wantHeld(t testing.TB, want int) {
	t.Helper()
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.held) != want {
		t.Fatalf("%d permissions are held, want %d", len(p.held), want)
	}
}

// watchBoth returns a client with the watchers #0 of a and #1 of b.
func (m *member) watchBoth(o Options) *client {
	c := m.connect(o)
	c.create(&create{Key: []byte("a")})
	c.create(&create{Key: []byte("b")})
	c.expect("#0 @1 created", "#1 @1 created")
	return c
}

func TestARevokedWatcherGetsWhatCameBeforeAndNothingAfter(t *testing.T) {
	scripted(t, func(m *member) {
		var p permits
		c := m.watchBoth(p.options())
		m.write("a=1")
		synctest.Wait() // The stream now waits for its client, and the rest for the stream.
		m.write("a=2")
		p.revoke("a")
		m.write("a=3", "b=3")
		c.expect("#0 @2 2:a=1", "#0 @3 3:a=2", "#1 @4 4:b=3", "#0 @4 canceled denied")
		m.write("a=4", "b=4")
		c.expect("#1 @5 5:b=4")
		c.askProgress()
		c.expect("#-1 @5")
		p.wantHeld(m.t, 1)
		c.cancel(nil)
		p.wantHeld(m.t, 0)
	})
}

func TestARevokedWatcherStopsItsReplay(t *testing.T) {
	for name, publish := range map[string]func(*member){
		"a write":    func(m *member) { m.write("a=new") },
		"a snapshot": func(m *member) { m.hub.Reset(m.record("a=new").Revision, 0) },
	} {
		// The stream chooses at random between its next batch and its queue.
		for range 20 {
			t.Run(name, func(t *testing.T) {
				scripted(t, func(m *member) {
					m.write("a=1")
					m.write("a=2")
					m.batchRevisions = 1
					var p permits
					c := m.connect(p.options())
					c.create(&create{Key: []byte("a"), StartRevision: 2})
					<-c.responses
					synctest.Wait()
					p.revoke("a")
					publish(m)
					c.expect("#0 @3 2:a=1", "#0 @4 canceled denied")
				})
			})
		}
	}
}

func TestAWatcherRevokedWhileItIsCreatedIsRefused(t *testing.T) {
	scripted(t, func(m *member) {
		p := permits{atOnce: true}
		c := m.connect(p.options())
		c.create(&create{Key: []byte("a")})
		c.expect("#-1 @1 created canceled denied")
		p.wantHeld(m.t, 0)
	})
}

func TestARevocationCanEndTheStream(t *testing.T) {
	for _, test := range []struct {
		revoked, responses []string
		want               string
	}{
		{[]string{"a"}, []string{"#1 @2"}, "denied, others remain: true"},
		{[]string{"a", "b"}, nil, "denied, others remain: false"},
	} {
		scripted(t, func(m *member) {
			var p permits
			o := p.options()
			o.EndOnDenial = func(denial error, othersRemain bool) error {
				return fmt.Errorf("%w, others remain: %v", denial, othersRemain)
			}
			c := m.watchBoth(o)
			m.write("c=1")
			p.revoke(test.revoked...)
			c.expect(test.responses...)
			if err := <-c.served; err.Error() != test.want {
				m.t.Fatalf("the stream ended with %q, want %q", err, test.want)
			}
			p.wantHeld(m.t, 0)
		})
	}
}
