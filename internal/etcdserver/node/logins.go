package node

import (
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/loop"
)

// logins gives the member's table of simple tokens the logins that the journal applies. It lives on the loop.
type logins struct {
	loop   loop.Loop
	tokens *auth.Tokens
	// caughtUp says that the journal has applied all that was committed before this run.
	caughtUp bool
}

// note gives a token its whole TTL, whatever the issuer's clock says. But a member
// that is starting replays old logins, which must not come back to life, so it counts their age.
func (l *logins) note(login auth.Login) {
	start := l.loop.Now()
	if !l.caughtUp {
		// A login that lies in the future was dated by a wrong clock, and may be just as old.
		start = start.Add(-l.loop.Wall().Sub(login.Issued).Abs())
	}
	l.tokens.Note(login, start)
}
