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

// maxSessions bounds the tokens that a member knows. Near that bound arbitrary ones are
// dropped. A client whose simple token was dropped logs in again, and a signed token is
// verified again.
const maxSessions = 1 << 18

// digest is a token's hash. The log and the table of sessions hold only this, so that neither reveals a token.
type digest [sha256.Size]byte

// Login is the record of a simple token, which goes through the log so that every member accepts the token.
type Login struct {
	token    digest
	user     string
	revision Revision
	// Issued is the time on the clock of the member that checked the password.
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

// session is whom a known token stands for, and until when.
type session struct {
	caller  Caller
	expires time.Time
}

// Tokens issues a member's tokens and finds out who a caller is. With simple tokens it knows
// those of the whole cluster, and forgets each once it has gone unused on this member for its
// TTL. With signed tokens it caches the ones that it has verified. Any goroutine may use it.
type Tokens struct {
	scheme
	ttl time.Duration
	// certificates says that a client certificate's common name stands for a user.
	certificates bool

	// mu guards the fields below.
	mu sync.Mutex
	// sessions has the known tokens. Expired ones stay until the table has sweepAt entries.
	sessions map[digest]session
	sweepAt  int
}

// NewTokens parses --auth-token, and reads the key files that it names.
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

// Issue returns a token for a user whose password was right at a revision. For a simple token
// it also returns a Login, and the token works only on the members that have been given that
// through Note.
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

// Note makes a simple token valid on this member, with a TTL that begins at start.
func (t *Tokens) Note(l Login, start time.Time) {
	if t.kind == tokenSimple {
		t.add(l.token, session{Caller{proofSimpleToken, l.user, l.revision}, start.Add(t.ttl)}, start)
	}
}

// Identify says who has presented these credentials. A token, even a bad one, takes precedence
// over a certificate.
func (t *Tokens) Identify(c Credentials, now time.Time) Caller {
	switch {
	case c.HasToken:
		return t.callerOf(c.Token, now)
	case c.HasCertificate && t.certificates:
		return Caller{proof: proofCertificate, user: c.CommonName}
	default:
		return Caller{proof: proofNone}
	}
}

func (t *Tokens) callerOf(token string, now time.Time) Caller {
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

// use looks up a token that has not expired. For a simple token it also restarts the TTL.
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

// add stores a session. It sweeps out the expired ones each time that the table has doubled,
// which needs no timer and takes constant time for each token on average.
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
