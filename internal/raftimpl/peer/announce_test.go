package peer

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/metadata"
	grpcpeer "google.golang.org/grpc/peer"
)

func TestAMovedNodeIsReachedWhereItAnnounces(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "0.0.0.0", "[::]"} {
		a, moved, successor := startNode(t, 1), startNode(t, 2), startNode(t, 3)
		a.know(2, successor.url)
		moved.Announce([]string{strings.Replace(moved.url, "127.0.0.1", host, 1)})
		moved.know(1, a.url)
		moved.Send(1, small, []byte("here"))
		a.expect(t, 2, "here")

		// A call waits for the attempt that the announcement has caused.
		_, err := a.Call(t.Context(), 2, echo, nil)
		check(t, err)
		a.Send(2, bulk, []byte("found"))
		moved.expect(t, 1, "found")
		if len(successor.arrivals) > 0 || a.log.count("only at a URL that the cluster does not have") != 1 {
			t.Errorf("the old URL's new owner got %d messages, and the log is:\n%s", len(successor.arrivals), &a.log.text)
		}
	}
}

func TestAnyAnnouncementLeavesTheConnectionWorking(t *testing.T) {
	a, b := startNode(t, 1), startNode(t, 2)
	odd := []string{"http://" + strings.Repeat("x", maxHeaderListBytes), "unix://sökket:1", "\x00\n", "%"}
	a.Announce(append(odd, slices.Repeat([]string{strings.Repeat("y", maxAnnouncedURLBytes)}, 100)...))
	a.know(2, b.url)
	a.Send(2, small, []byte("heard"))
	b.expect(t, 1, "heard")
}

func streamThatAnnounces(urls ...string) context.Context {
	ctx := metadata.NewIncomingContext(context.Background(), metadata.MD{announcementKey: urls})
	return grpcpeer.NewContext(ctx, &grpcpeer.Peer{Addr: &net.TCPAddr{IP: net.ParseIP("2001:db8::1"), Port: 50000}})
}

func TestFallbacks(t *testing.T) {
	for _, c := range []struct{ recorded, announced, want string }{
		{"http://a:1", "http://a:1 http://b:1", "http://b:1"},
		{"http://a:1", "https://a:1", "https://a:1"},
		{"https://a:1", "http://a:1 unix://b:1 https://b:1", "https://b:1"},
		{"unixs://a:1", "unix://b:1 unixs://b:1", "unixs://b:1"},
		{"http://a:1", "http://0.0.0.0:2", "http://[2001:db8::1]:2"},
		{"http://a:1", "% b:1", ""},
	} {
		var a announcements
		a.add(streamThatAnnounces(strings.Fields(c.announced)...), 1)
		if got := strings.Join(a.fallbacks(1, strings.Fields(c.recorded)), " "); got != c.want {
			t.Errorf("recorded %q and announced %q: got %q, want %q", c.recorded, c.announced, got, c.want)
		}
	}
}

func TestAnAnnouncementLastsAsLongAsItsStream(t *testing.T) {
	var a announcements
	want := func(urls ...string) {
		t.Helper()
		if got := a.fallbacks(1, nil); !slices.Equal(got, urls) {
			t.Fatalf("got %q, want %q", got, urls)
		}
	}
	endOld := a.add(streamThatAnnounces("https://old:1"), 1)
	endNew := a.add(streamThatAnnounces("https://new:1"), 1)
	a.add(streamThatAnnounces("https://other:1"), 2)
	want("https://new:1")
	endOld()
	want("https://new:1")
	endNew()
	want()
}

func TestOnlyAPeerOfTheClusterCountsAsMet(t *testing.T) {
	a, b := startNode(t, 1), startNode(t, 2)
	stranger := newNode(t, testCluster+1, 3, listen(t))
	stranger.start()
	if !a.IsReachableAt(t.Context(), []string{b.url, a.url}) || a.IsReachableAt(t.Context(), []string{"not a URL", b.url, stranger.url}) {
		t.Error("a node is wrong about where it can be reached")
	}
	stranger.know(1, a.url)
	_, err := stranger.Call(t.Context(), 1, echo, nil)
	wantError(t, err, ErrUnreachable.Error())
	if a.HasMetAPeer() || b.HasMetAPeer() || stranger.HasMetAPeer() {
		t.Error("a refusal, or a node's look at itself, counted")
	}

	a.know(2, b.url)
	_, err = a.Call(t.Context(), 2, echo, nil)
	check(t, err)
	if !a.HasMetAPeer() || !b.HasMetAPeer() {
		t.Error("a connection did not count at both ends")
	}
}
