package peer

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	minBackoff = 10 * time.Millisecond
	maxBackoff = 200 * time.Millisecond
	// drainTime is how long a link that is no longer wanted may go on sending.
	drainTime = 250 * time.Millisecond

	// Bitnami's start script waits for one of these two in the log.
	textConnected    = "established TCP streaming connection with remote peer"
	textOtherCluster = "cluster ID mismatch"
)

// link keeps one connection to a peer, and sends its outbox over it. Its goroutine dials the peer's
// URLs in turn, and backs off while none works.
//
// While there is no connection, messages wait for the next attempt, and are dropped only if that
// fails. So the answer to a peer that has just come back is not lost.
type link struct {
	transport *Transport
	to        raftimpl.NodeID
	urls      []string
	outbox    outbox

	// ctx ends at the latest drainTime after stop has closed draining.
	ctx      context.Context
	cancel   context.CancelFunc
	draining chan struct{}

	mu     sync.Mutex
	client *client // nil without a connection
	// pending is set during an attempt to connect that is likely to succeed, and is closed after it.
	// Calls wait for it, and otherwise fail at once if there is no connection.
	pending chan struct{}
	// signalWake cancels untilWake. That interrupts the back-off or the dial that is under way, or
	// else the next one.
	signalWake context.CancelFunc
	untilWake  context.Context
}

func (t *Transport) newLink(to raftimpl.NodeID, urls []string) *link {
	l := &link{
		transport: t,
		to:        to,
		urls:      urls,
		outbox:    outbox{filled: make(chan struct{}, 1)},
		draining:  make(chan struct{}),
		pending:   make(chan struct{}),
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.untilWake, l.signalWake = context.WithCancel(l.ctx)
	t.running.Go(l.run)
	return l
}

// stop ends the link once its outbox is sent, or after drainTime.
func (l *link) stop() {
	close(l.draining)
	time.AfterFunc(drainTime, l.cancel)
}

// wake tells the link that the peer is up. If it has no connection, it tries again at once.
func (l *link) wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client != nil || l.ctx.Err() != nil {
		return
	}
	if l.pending == nil {
		l.pending = make(chan struct{})
	}
	l.signalWake()
}

// armWake returns a context that the next call of wake cancels.
func (l *link) armWake() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.untilWake.Err() != nil {
		l.untilWake, l.signalWake = context.WithCancel(l.ctx)
	}
	return l.untilWake
}

// publish makes a connection available to calls or, with nil, tells them that there is none.
func (l *link) publish(c *client) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.client = c
	// If a wake has come since this attempt began, another attempt follows at once, and calls go on
	// waiting for that.
	woken := l.untilWake.Err() != nil && l.ctx.Err() == nil
	if l.pending != nil && (c != nil || !woken) {
		close(l.pending)
		l.pending = nil
	}
}

func (l *link) call(ctx context.Context, request message) ([]byte, error) {
	l.mu.Lock()
	c, pending := l.client, l.pending
	l.mu.Unlock()
	if pending != nil {
		select {
		case <-pending:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		l.mu.Lock()
		c = l.client
		l.mu.Unlock()
	}
	if c == nil {
		return nil, ErrUnreachable
	}
	return c.call(ctx, methodCall, request)
}

func (l *link) run() {
	defer l.publish(nil)
	defer l.cancel()
	for backoff := minBackoff; ; backoff = min(2*backoff, maxBackoff) {
		untilWake := l.armWake()
		connect := func(url string) bool { return l.connect(untilWake, url) }
		connected := slices.ContainsFunc(l.urls, connect) ||
			slices.ContainsFunc(l.transport.announced.fallbacks(l.to, l.urls), connect)
		if connected {
			backoff = minBackoff
		} else if untilWake.Err() != nil && l.ctx.Err() == nil {
			continue
		}
		l.publish(nil)
		if dropped := l.outbox.take(nil); connected || len(dropped) > 0 {
			l.transport.ReportLoss(l.to)
		}
		select {
		case <-time.After(backoff):
		case <-untilWake.Done():
		case <-l.draining:
		}
		if l.finished() {
			return
		}
	}
}

// finished reports whether the link was stopped, and has sent everything or run out of time.
func (l *link) finished() bool {
	select {
	case <-l.draining:
		return l.outbox.empty() || l.ctx.Err() != nil
	default:
		return false
	}
}

// connect reports whether the peer accepted a connection at url. If so, it
// returns only when that connection has ended.
func (l *link) connect(untilWake context.Context, url string) bool {
	t := l.transport
	socket, err := t.dial.connect(untilWake, url)
	if err != nil {
		if untilWake.Err() == nil {
			l.log(slog.LevelWarn, "cannot reach a peer", url, err)
		}
		return false
	}
	c, err := newClient(socket, t.helloTo(l.to))
	if err != nil {
		l.log(slog.LevelWarn, "cannot reach a peer", url, err)
		return false
	}
	defer c.close()

	ctx, cancel := context.WithCancelCause(l.ctx)
	defer cancel(nil)
	timeout := time.AfterFunc(connectTimeout, func() { cancel(fmt.Errorf("no answer within %v", connectTimeout)) })
	s, err := c.openAccepted(t.attachAnnouncement(ctx))
	timeout.Stop()
	if refusal := status.Convert(err); refusal.Code() == codeExcluded && refusal.Message() == textExcluded+t.self.String() {
		t.ReportExclusion()
		return false
	} else if refusal.Code() == codeRefused {
		l.log(slog.LevelError, "a peer refused this node", url, err)
		return false
	} else if err != nil {
		l.log(slog.LevelWarn, "cannot reach a peer", url, cmp.Or(context.Cause(ctx), err))
		return false
	}

	t.metAPeer.Store(true)
	l.log(slog.LevelInfo, textConnected, url, nil)
	if !slices.Contains(l.urls, url) {
		l.log(slog.LevelWarn, "reached a peer only at a URL that the cluster does not have for it; that peer's log says what to do", url, nil)
	}
	l.publish(c)
	// The server sends no message, so receiving ends with the stream.
	t.running.Go(func() { cancel(s.RecvMsg(new(assembler))) })
	l.pump(ctx, s)
	<-ctx.Done()
	if !l.finished() {
		l.log(slog.LevelWarn, "lost the connection to a peer", url, context.Cause(ctx))
	}
	return true
}

// pump sends the outbox until the stream ends. If the link is stopped, it sends what is left and
// closes its side of the stream.
func (l *link) pump(ctx context.Context, s grpc.ClientStream) {
	var batch []message
	for last := false; !last; clear(batch) {
		select {
		case <-l.outbox.filled:
		case <-l.draining:
			last = true
		case <-ctx.Done():
			return
		}
		batch = l.outbox.take(batch)
		if len(batch) > 0 && sendMessages(s, batch...) != nil {
			return
		}
	}
	_ = s.CloseSend() // always nil
}

func (l *link) log(level slog.Level, text, url string, cause error) {
	if l.ctx.Err() != nil {
		return
	}
	attrs := []slog.Attr{slog.String("peer", l.to.String()), slog.String("url", url)}
	if cause != nil {
		why := status.Convert(cause).Message()
		attrs = append(attrs, slog.String("cause", why))
		if strings.HasPrefix(why, textOtherCluster) {
			attrs = append(attrs, slog.String("error", textOtherCluster))
		}
	}
	// After a line about trouble, the next successful connection must be logged too, however soon it comes.
	if log := &l.transport.linkLog; log.print(level, text, url, attrs...) && cause != nil {
		log.forget(textConnected, url)
	}
}
