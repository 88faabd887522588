package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/hmetcd/hmetcd/internal/wire"
)

var (
	start    = time.Unix(1_800_000_000, 0)
	stranger = Caller{proof: proofBadToken}
)

func newTokens(t *testing.T, flag string) *Tokens {
	t.Helper()
	tokens, err := NewTokens(Config{Token: flag, TokenTTL: time.Minute}, slog.New(slog.DiscardHandler))
	wantError(t, err, nil)
	return tokens
}

func wantCaller(t *testing.T, tokens *Tokens, token string, after time.Duration, want Caller) {
	t.Helper()
	if got := tokens.Identify(Credentials{Token: token, HasToken: true}, start.Add(after)); got != want {
		t.Fatalf("after %v the token is that of %+v, want %+v", after, got, want)
	}
}

func TestASimpleTokenLivesWhileItIsUsed(t *testing.T) {
	issuer, other := newTokens(t, "simple"), newTokens(t, "simple")
	token, login, err := issuer.Issue("ann", 7, start)
	wantError(t, err, nil)
	var w wire.Writer
	if login.Encode(&w); strings.Contains(string(w), token) {
		t.Fatal("the log would hold the token itself")
	}
	wantCaller(t, other, token, 0, stranger)
	other.Note(DecodeLogin(wire.NewReader(w)), start)
	for i := range time.Duration(4) {
		wantCaller(t, other, token, i*59*time.Second, Caller{proofSimpleToken, "ann", 7})
	}
	wantCaller(t, other, token, (3*59+60)*time.Second, stranger)
}

func TestTokensTakeBoundedMemory(t *testing.T) {
	tokens := newTokens(t, "simple")
	note := func(n int, apart time.Duration) {
		for i := range n {
			tokens.Note(Login{token: digest{byte(i), byte(i >> 8), byte(i >> 16)}}, start.Add(time.Duration(i)*apart))
		}
	}
	if note(1000, time.Second); len(tokens.sessions) > 2*60 {
		t.Fatalf("%d tokens are kept, of which 60 are alive", len(tokens.sessions))
	}
	if note(maxSessions+1000, 0); len(tokens.sessions) > maxSessions {
		t.Fatalf("%d tokens are kept", len(tokens.sessions))
	}
}

func TestACertificateCountsOnlyIfAskedForAndAlone(t *testing.T) {
	shown, tokens := Credentials{CommonName: "ann", HasCertificate: true}, newTokens(t, "simple")
	if got := tokens.Identify(shown, start); got.proof != proofNone {
		t.Fatalf("without --client-cert-auth the caller is %+v", got)
	}
	tokens.certificates = true
	if got := tokens.Identify(shown, start); got != ann {
		t.Fatalf("the caller is %+v", got)
	}
	shown.HasToken = true
	if got := tokens.Identify(shown, start); got != stranger {
		t.Fatalf("with a bad token the caller is %+v", got)
	}
}

func writeFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "key")
	wantError(t, os.WriteFile(path, data, 0o600), nil)
	return path
}

// writePair saves the keys with Windows line ends.
func writePair(t *testing.T, key crypto.Signer) (private, public string) {
	write := func(kind string, der []byte, err error) string {
		wantError(t, err, nil)
		return writeFile(t, []byte(strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})), "\n", "\r\n")))
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	private = write("PRIVATE KEY", der, err)
	der, err = x509.MarshalPKIXPublicKey(key.Public())
	return private, write("PUBLIC KEY", der, err)
}

func ecKey(t *testing.T) crypto.Signer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	wantError(t, err, nil)
	return key
}

func TestSignedTokens(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	wantError(t, err, nil)
	for method, key := range map[string]crypto.Signer{
		"RS256": rsaKey, "PS384": rsaKey, "ES256": ecKey(t), "EdDSA": ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)),
	} {
		private, public := writePair(t, key)
		issuer := newTokens(t, " JWT, sign-method = "+method+", ttl=10s, priv-key="+private+", pub-key="+public+",")
		verifier := newTokens(t, "jwt,sign-method="+method+",pub-key="+public)
		token, login, err := issuer.Issue("ann", 7, start)
		if err != nil || login != nil {
			t.Fatalf("%s: got %v, %v", method, login, err)
		}
		for _, tokens := range []*Tokens{issuer, verifier} {
			wantCaller(t, tokens, token, 9*time.Second, Caller{proofSignedToken, "ann", 7})
			wantCaller(t, tokens, token, 10*time.Second, stranger)
			wantCaller(t, tokens, token[:len(token)-4], 0, stranger)
		}
		_, _, err = verifier.Issue("ann", 7, start)
		wantError(t, err, ErrCannotSign)
	}
}

func TestTokensOfAnOutsideIssuer(t *testing.T) {
	secret := []byte("shared")
	tokens := newTokens(t, "jwt,sign-method=HS256,priv-key="+writeFile(t, secret))
	whole := jwt.MapClaims{"username": "ann", "revision": 7}
	for _, c := range []struct {
		method jwt.SigningMethod
		key    crypto.PrivateKey
		claims jwt.MapClaims
		want   Caller
	}{
		{jwt.SigningMethodHS256, secret, whole, Caller{proofSignedToken, "ann", 7}},
		{jwt.SigningMethodHS256, []byte("other"), whole, stranger},
		{jwt.SigningMethodHS512, secret, whole, stranger},
		{jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, whole, stranger},
		{jwt.SigningMethodHS256, secret, jwt.MapClaims{"username": "ann"}, stranger},
		{jwt.SigningMethodHS256, secret, jwt.MapClaims{"revision": 7}, stranger},
		{jwt.SigningMethodHS256, secret, jwt.MapClaims{"username": "ann", "revision": 7, "nbf": start.Unix() + 5}, stranger},
	} {
		token, err := jwt.NewWithClaims(c.method, c.claims).SignedString(c.key)
		wantError(t, err, nil)
		wantCaller(t, tokens, token, 0, c.want)
	}
}

func TestABadFlagNamesItsCause(t *testing.T) {
	private, public := writePair(t, ecKey(t))
	_, foreign := writePair(t, ecKey(t))
	for flag, want := range map[string]string{
		"kerberos":                        "must be simple or jwt",
		"jwt":                             "sign-method is",
		"jwt,sign-method=none":            "must be one of ES256,",
		"jwt,ttl":                         "name=value",
		"jwt,ttl=1s,ttl=2s":               "given twice",
		"jwt,ttl=300":                     "missing unit",
		"jwt,sign-method=ES256":           "priv-key must name a file",
		"jwt,sign-method=ES256,pub-key=?": "no such file",

		"jwt,sign-method=HS256,priv-key=" + writeFile(t, nil):               "the file is empty",
		"jwt,sign-method=ES256,priv-key=" + public:                          "priv-key " + public,
		"jwt,sign-method=ES384,priv-key=" + private:                         "does not suit ES384",
		"jwt,sign-method=ES256,priv-key=" + private + ",pub-key=" + foreign: "does not belong",
	} {
		if err := (Config{Token: flag}).Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", flag, err, want)
		}
	}
}
