package peer

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// pipes connects transports in memory, so that they can run on synctest's clock.
type pipes struct {
	t *testing.T

	mu        sync.Mutex
	listeners map[string]*bufconn.Listener
	dials     map[string]int
	cut       bool // connections swallow what is written, and dials hang
}

func withPipes(t *testing.T, test func(t *testing.T, p *pipes)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &pipes{t: t, listeners: map[string]*bufconn.Listener{}, dials: map[string]int{}})
	})
}

// node makes a node that knows the other of nodes 1 and 2. A node's URL is its ID.
func (p *pipes) node(cluster uint64, id raftimpl.NodeID) *node {
	l := bufconn.Listen(64 << 10)
	p.mu.Lock()
	p.listeners[id.String()] = l
	p.mu.Unlock()
	n := newNode(p.t, cluster, id, l)
	n.dial = p.dial
	n.know(3-id, (3 - id).String())
	return n
}

func (p *pipes) start(id raftimpl.NodeID) *node {
	n := p.node(testCluster, id)
	n.start()
	synctest.Wait()
	return n
}

func (p *pipes) dial(ctx context.Context, url string) (net.Conn, error) {
	p.mu.Lock()
	l, cut := p.listeners[url], p.cut
	p.dials[url]++
	p.mu.Unlock()
	if cut {
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if l == nil {
		return nil, errors.New("connection refused")
	}
	conn, err := l.DialContext(ctx)
	closed, cancel := context.WithCancel(context.Background())
	return cuttable{conn, p, closed.Done(), cancel}, err
}

func (p *pipes) setCut(cut bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = cut
}

func (p *pipes) isCut() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cut
}

func (p *pipes) dialsOf(url string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dials[url]
}

type cuttable struct {
	net.Conn
	pipes  *pipes
	closed <-chan struct{}
	cancel func()
}

func (c cuttable) Close() error {
	c.cancel()
	return c.Conn.Close()
}

func (c cuttable) Write(data []byte) (int, error) {
	if c.pipes.isCut() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func (c cuttable) Read(data []byte) (int, error) {
	for {
		n, err := c.Conn.Read(data)
		if !c.pipes.isCut() {
			return n, err
		}
		if err != nil {
			<-c.closed // not even the server's hanging up gets through
			return 0, err
		}
	}
}

func TestAbsentPeer(t *testing.T) {
	withPipes(t, func(t *testing.T, p *pipes) {
		a := p.start(1)
		time.Sleep(10 * time.Second)
		if got, want := p.dialsOf("2"), 2*int(10*time.Second/maxBackoff); got < want || got > want+20 {
			t.Errorf("%d dials, want about %d", got, want)
		}
		if lines := a.log.count("cannot reach a peer"); lines != 1 || len(a.losses) != 0 {
			t.Errorf("%d log lines and %d losses, want 1 and 0", lines, len(a.losses))
		}

		start := time.Now()
		if _, err := a.Call(t.Context(), 2, echo, nil); !errors.Is(err, ErrUnreachable) || time.Since(start) > 0 {
			t.Errorf("a call ended after %v with %v", time.Since(start), err)
		}
		for range 100 {
			a.Send(2, small, []byte("dropped"))
		}
		time.Sleep(maxBackoff + 2*lossDelay)
		if len(a.losses) != 1 {
			t.Errorf("%d reports of loss, want 1", len(a.losses))
		}

		start = time.Now()
		b := p.start(2)
		a.Send(2, small, []byte("welcome"))
		b.expect(t, 1, "welcome")
		_, err := a.Call(t.Context(), 2, echo, nil)
		check(t, err)
		if waited := time.Since(start); waited > 0 {
			t.Errorf("waited %v for a peer that had connected", waited)
		}
	})
}

func TestRestart(t *testing.T) {
	withPipes(t, func(t *testing.T, p *pipes) {
		b, a := p.start(2), p.start(1)
		b.Close()
		a.expectLoss(t, 2)
		b = p.start(2)
		a.Send(2, bulk, []byte("again"))
		b.expect(t, 1, "again")
		if lost, connected := a.log.count("lost the connection"), a.log.count(textConnected); lost != 1 || connected != 2 {
			t.Errorf("logged %d losses and %d connections, want 1 and 2", lost, connected)
		}
	})
}

func TestKeepalives(t *testing.T) {
	withPipes(t, func(t *testing.T, p *pipes) {
		b, a := p.start(2), p.start(1)
		for range 100 {
			time.Sleep(time.Second)
			a.Send(2, small, []byte("one way only"))
			b.expect(t, 1, "one way only")
		}
		if len(a.losses)+len(b.losses) > 0 {
			t.Fatal("a healthy connection broke")
		}

		p.setCut(true)
		start := time.Now()
		if _, err := a.Call(t.Context(), 2, echo, nil); err == nil || time.Since(start) > clientPingInterval+pingTimeout {
			t.Errorf("a call ended after %v with %v", time.Since(start), err)
		}
		time.Sleep(time.Until(start.Add(clientPingInterval + pingTimeout + time.Second)))
		if len(a.losses) == 0 || len(b.losses) == 0 {
			t.Error("a dead link went unnoticed")
		}

		p.setCut(false)
		time.Sleep(connectTimeout + maxBackoff)
		a.Send(2, small, []byte("healed"))
		b.expect(t, 1, "healed")
	})
}

func TestRefusalIsLoggedOnceOnBothSides(t *testing.T) {
	withPipes(t, func(t *testing.T, p *pipes) {
		b := p.node(testCluster+1, 2)
		b.start()
		a := p.start(1)
		a.Send(2, small, nil)
		a.expectLoss(t, 2)
		time.Sleep(3 * time.Second)
		const cause = "sender 1 is of cluster c1 and receiver 2 of cluster c2"
		if sender, receiver := a.log.count(cause), b.log.count(cause); sender != 1 || receiver != 1 {
			t.Errorf("the sender logged %d lines and the receiver %d", sender, receiver)
		}
		if len(b.arrivals) > 0 {
			t.Error("a message crossed between clusters")
		}
	})
}

func TestStalledLoopPushesBack(t *testing.T) {
	withPipes(t, func(t *testing.T, p *pipes) {
		b := p.node(testCluster, 2)
		b.Start()
		a := p.start(1)
		payload := make([]byte, 1<<20)
		accepted := 0
		for ; len(a.losses) == 0; accepted++ {
			if accepted<<20 > outboxBytes+2*(streamWindowBytes+inboxBytes) {
				t.Fatalf("%d MiB were accepted for a loop that does not run", accepted)
			}
			a.Send(2, bulk, payload)
			time.Sleep(2 * lossDelay)
		}
		a.Send(2, small, []byte("overtakes"))
		synctest.Wait()

		b.steps.Start()
		for i := range accepted {
			if got := next(t, b.arrivals); got.channel == small && i > inboxBytes>>20 {
				t.Errorf("the small message came behind %d large ones", i)
			}
		}
		synctest.Wait()
		if len(b.arrivals) > 0 {
			t.Error("the message that overflowed came too")
		}
	})
}

func TestCloseSendsWhatIsQueued(t *testing.T) {
	withPipes(t, func(t *testing.T, p *pipes) {
		b, a := p.start(2), p.node(testCluster, 1)
		for i := range 1000 {
			a.Send(2, small, []byte(strconv.Itoa(i)))
		}
		a.Close()
		for i := range 1000 {
			b.expect(t, 1, strconv.Itoa(i))
		}
	})
}

func TestCloseGivesUpOnAStuckPeer(t *testing.T) {
	withPipes(t, func(t *testing.T, p *pipes) {
		p.node(testCluster, 2).Start()
		a := p.start(1)
		for range 30 {
			a.Send(2, bulk, make([]byte, 1<<20))
		}
		start := time.Now()
		a.Close()
		if took := time.Since(start); took != drainTime {
			t.Errorf("Close took %v, want %v", took, drainTime)
		}
	})
}

func TestAnExcludedNodeIsNotHeardAndLearnsWhy(t *testing.T) {
	withPipes(t, func(t *testing.T, p *pipes) {
		told := make(chan bool, 1024)
		a := p.node(testCluster, 1)
		a.OnExcluded(func() { told <- true })
		a.start()
		b := p.start(2)
		a.Send(2, small, []byte("before"))
		b.expect(t, 1, "before")

		b.Exclude([]raftimpl.NodeID{7, 1, 3})
		a.Send(2, small, []byte("over the open connection"))
		next(t, told)
		_, err := a.Call(t.Context(), 2, echo, nil)
		wantError(t, err, textExcluded)
		if time.Sleep(time.Second); len(b.arrivals) > 0 {
			t.Errorf("got %q from an excluded node", next(t, b.arrivals).payload)
		}
	})
}
