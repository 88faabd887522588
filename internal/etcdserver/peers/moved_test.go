package peers

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
)

// newCheck returns the check of node 1, which answers only at the URL listening, and its log.
func newCheck(listening string) (URLCheck, *strings.Builder) {
	log := new(strings.Builder)
	return URLCheck{
		Self: 1, ElectionTimeout: time.Second, Logger: slog.New(slog.NewTextHandler(log, nil)),
		IsReachableAt: func(_ context.Context, urls []string) bool { return slices.Contains(urls, listening) },
	}, log
}

func TestWhenAMemberWarnsOfItsPeerURLs(t *testing.T) {
	const update, listen = "etcdctl member update 1 --peer-urls=new", "check them against --listen-peer-urls"
	const soon, late, never = time.Second, time.Minute, 2 * time.Hour
	for name, test := range map[string]struct {
		// The member advertises the URL "new". Its journal has the first of recorded until it is ready, and then the second.
		recorded   [2]string
		listening  string
		readyAfter time.Duration
		want       string
	}{
		"it has not moved":                 {[2]string{"new", "new"}, "new", late, ""},
		"it has moved":                     {[2]string{"old", "old"}, "new", soon, update},
		"it has moved and is slow to join": {[2]string{"old", "old"}, "new", late, update},
		"it has moved and cannot join":     {[2]string{"old", "old"}, "new", never, update},
		"it was updated while it was down": {[2]string{"old", "new"}, "new", soon, ""},
		"it was updated to another URL":    {[2]string{"new", "other"}, "new", late, update},
		"the recorded URL still works":     {[2]string{"old", "old"}, "old", soon, ""},
		"it joins from behind a proxy":     {[2]string{"new", "new"}, "inner", soon, ""},
		"it listens elsewhere":             {[2]string{"new", "new"}, "inner", never, listen},
		"its journal does not list it":     {[2]string{"", ""}, "new", never, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				ready, began := make(chan struct{}), time.Now()
				time.AfterFunc(test.readyAfter, func() { close(ready) })
				check, log := newCheck(test.listening)
				check.CheckMember(ctx, []string{"new"}, func() *journal.View {
					if time.Since(began) < test.readyAfter {
						return viewAt(1, test.recorded[0])
					}
					return viewAt(2, test.recorded[1])
				}, ready)
				if got := log.String(); !strings.Contains(got, test.want) || strings.Count(got, "\n") != min(len(test.want), 1) {
					t.Errorf("logged %q, want %q", got, test.want)
				}
			})
		})
	}
}

func TestWhenAStoreTakesItselfForMoved(t *testing.T) {
	for name, test := range map[string]struct {
		recorded    multiregion.Address
		reachable   string
		polledAfter time.Duration
		moved       bool
	}{
		"it has not moved":             {address(1, "new"), "", time.Hour, false},
		"it is not listed":             {address(2, "old"), "new", time.Hour, false},
		"the recorded URL still works": {address(1, "old"), "old", time.Hour, false},
		"a poll comes in time":         {address(1, "old"), "new", 2 * time.Second, false},
		"it has moved":                 {address(1, "old"), "new", time.Hour, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				check, log := newCheck(test.reachable)
				began := time.Now()
				moved := check.CheckStore(t.Context(), []string{"new"}, []multiregion.Address{test.recorded}, func() bool { return time.Since(began) > test.polledAfter })
				if moved != test.moved || strings.Contains(log.String(), "hmetcd store remove 1") != test.moved {
					t.Errorf("got %v and logged %q", moved, log)
				}
			})
		})
	}
}

func TestURLsAreQuotedForAShellOnlyIfNeedBe(t *testing.T) {
	for urls, want := range map[string]string{
		"http://a:1,https://b-c.d:2": "http://a:1,https://b-c.d:2",
		"http://a:1,http://[::1]:2":  "'http://a:1,http://[::1]:2'",
		"unix://it's":                `'unix://it'\''s'`,
		"unix://{a}":                 "'unix://{a}'",
	} {
		if got := urlArgument(strings.Split(urls, ",")); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
