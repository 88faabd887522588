package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// maxSessions bounds the tokens that a member knows. Beyond it some are dropped, and their clients log in again.
const maxSessions = 1 << 18

// digest stands for a token in the log and in memory, so that neither gives it away.
type digest [sha256.Size]byte

// Login tells every member of a simple token.
type Login struct {
	token    digest
	user     string
	revision Revision
	// Issued is by the clock of the member that checked the password.
	Issued time.Time
}

// Encode appends the login to w.
func (l Login) Encode(w *wire.Writer) {
	w.Bytes(l.token[:])
	w.Text(l.user)
	w.Uint(uint64(l.revision))
	w.Int(l.Issued.UnixMilli())
}

// DecodeLogin reads what Login.Encode wrote.
func DecodeLogin(r *wire.Reader) (l Login) {
	if copy(l.token[:], r.Bytes()) != len(l.token) {
		r.Fail()
	}
	l.user, l.revision, l.Issued = r.Text(), Revision(r.Uint()), time.UnixMilli(r.Int())
	return l
}

type session struct {
	caller  Caller
	expires time.Time
}

// Tokens is one member's means to tell callers apart, for any goroutine. It has
// the simple tokens of the whole cluster, each until it has gone unused here
// for its TTL, or else the signed tokens that it has verified.
type Tokens struct {
	scheme
	ttl          time.Duration
	certificates bool

	mu       sync.Mutex
	sessions map[digest]session // guarded by mu, as is sweepAt
	sweepAt  int
}

// NewTokens reads the keys that c names.
func NewTokens(c Config, log *slog.Logger) (*Tokens, error) {
	s, err := parseScheme(c.Token)
	if err != nil {
		return nil, fmt.Errorf("--auth-token: %w", err)
	}
	if len(s.ignored) > 0 {
		log.Warn("ignoring unknown options of --auth-token", "options", slices.Sorted(maps.Keys(s.ignored)))
	}
	if c.TokenTTL <= 0 {
		c.TokenTTL = defaultTTL
	}
	return &Tokens{scheme: s, ttl: c.TokenTTL, certificates: c.ClientCertAuth, sessions: map[digest]session{}}, nil
}

// Issue returns a token for a user whose password is right at a revision. If
// there is a Login too, the token works on the members that have noted it.
func (t *Tokens) Issue(user string, revision Revision, now time.Time) (token string, _ *Login, err error) {
	switch t.kind {
	case tokenSimple:
		token = rand.Text()
		return token, &Login{sha256.Sum256([]byte(token)), user, revision, now}, nil
	case tokenJWT:
		token, err = t.signer.sign(user, revision, now)
		return token, nil, err
	default:
		return "", nil, ErrLoginFailed
	}
}

// Note starts a simple token's TTL at a given time.
func (t *Tokens) Note(l Login, start time.Time) {
	if t.kind == tokenSimple {
		t.add(l.token, session{Caller{proofSimpleToken, l.user, l.revision}, start.Add(t.ttl)}, start)
	}
}

// Identify says who has shown these credentials. A token, even a bad one, outranks a certificate.
func (t *Tokens) Identify(c Credentials, now time.Time) Caller {
	switch {
	case c.HasToken:
		return t.holder(c.Token, now)
	case c.HasCertificate && t.certificates:
		return Caller{proof: proofCertificate, user: c.CommonName}
	default:
		return Caller{proof: proofNone}
	}
}

func (t *Tokens) holder(token string, now time.Time) Caller {
	d := digest(sha256.Sum256([]byte(token)))
	if c, found := t.use(d, now); found {
		return c
	}
	if t.signer != nil {
		if s, valid := t.signer.verify(token, now); valid {
			t.add(d, s, now)
			return s.caller
		}
	}
	return Caller{proof: proofBadToken}
}

func (t *Tokens) use(d digest, now time.Time) (Caller, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s, found := t.sessions[d]
	if !found || !now.Before(s.expires) {
		return Caller{}, false
	}
	if t.kind == tokenSimple {
		t.sessions[d] = session{s.caller, now.Add(t.ttl)}
	}
	return s.caller, true
}

// add sweeps each time that the table has doubled, which needs no timer and costs each token a constant.
func (t *Tokens) add(d digest, s session, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.sessions) >= t.sweepAt {
		maps.DeleteFunc(t.sessions, func(_ digest, s session) bool { return !now.Before(s.expires) })
		for d := range t.sessions {
			if len(t.sessions) <= maxSessions*3/4 {
				break
			}
			delete(t.sessions, d)
		}
		t.sweepAt = min(2*len(t.sessions), maxSessions)
	}
	t.sessions[d] = s
}
