package node

import (
	"log/slog"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
)

func TestARestartRevivesNoOldLoginWhateverTheClocksSay(t *testing.T) {
	const ttl, year = time.Minute, 365 * 24 * time.Hour
	for issuedAgo, alive := range map[time.Duration]bool{time.Second: true, -time.Second: true, time.Hour: false, -year: false} {
		tokens, err := auth.NewTokens(auth.Config{Token: "simple", TokenTTL: ttl}, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		clock := simloop.New(nil).NewLoop()
		token, login, err := tokens.Issue("alice", 1, clock.Wall().Add(-issuedAgo))
		if err != nil {
			t.Fatal(err)
		}
		starting := &logins{loop: clock, tokens: tokens}
		starting.note(*login)
		if user := tokens.Identify(auth.Credentials{Token: token, HasToken: true}, clock.Now()).User(); (user == "alice") != alive {
			t.Errorf("a token that was issued %v ago is that of %q", issuedAgo, user)
		}
	}
}
