package auth

import (
	"crypto"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// signer issues and verifies JSON Web Tokens. Their claims are etcd's, so each of the two
// servers accepts the other's tokens, and those of an outside issuer.
type signer struct {
	method  jwt.SigningMethod
	private crypto.PrivateKey // nil if it only verifies
	public  crypto.PublicKey
	ttl     time.Duration
}

type claims struct {
	Username *string  `json:"username"`
	Revision *float64 `json:"revision"`
	jwt.RegisteredClaims
}

// newSigner reads the options of --auth-token, and the key files that they name.
func newSigner(option func(name string) string) (s *signer, err error) {
	s = &signer{ttl: defaultTTL}
	if ttl := option("ttl"); ttl != "" {
		if s.ttl, err = time.ParseDuration(ttl); err != nil {
			return nil, fmt.Errorf("ttl: %w", err)
		}
	}
	name, private, public := option("sign-method"), option("priv-key"), option("pub-key")
	switch s.method = jwt.GetSigningMethod(name); s.method.(type) {
	case *jwt.SigningMethodRSA, *jwt.SigningMethodRSAPSS:
		err = readPair(s, private, public, jwt.ParseRSAPrivateKeyFromPEM, jwt.ParseRSAPublicKeyFromPEM)
	case *jwt.SigningMethodECDSA:
		err = readPair(s, private, public, jwt.ParseECPrivateKeyFromPEM, jwt.ParseECPublicKeyFromPEM)
	case *jwt.SigningMethodEd25519:
		err = readPair(s, private, public, jwt.ParseEdPrivateKeyFromPEM, jwt.ParseEdPublicKeyFromPEM)
	case *jwt.SigningMethodHMAC:
		s.private, err = readKey("priv-key", private, parseSecret)
		s.public = s.private
	default:
		known := slices.DeleteFunc(jwt.GetAlgorithms(), func(name string) bool { return name == "none" })
		slices.Sort(known)
		err = fmt.Errorf("sign-method is %q, and must be one of %s", name, strings.Join(known, ", "))
	}
	if err == nil && s.private != nil {
		// A key on the wrong curve for the method parses without error, and would fail every
		// login. Signing once finds that out at the start.
		if _, err = s.sign(root, 1, time.Time{}); err != nil {
			err = fmt.Errorf("priv-key does not suit %s: %w", name, err)
		}
	}
	return s, err
}

func parseSecret(data []byte) ([]byte, error) {
	if len(data) == 0 {
		return nil, errors.New("the file is empty")
	}
	return data, nil
}

func readKey[Key any](option, path string, parse func([]byte) (Key, error)) (key Key, err error) {
	if path == "" {
		return key, fmt.Errorf("%s must name a file", option)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return key, fmt.Errorf("%s: %w", option, err)
	}
	if key, err = parse(data); err != nil {
		return key, fmt.Errorf("%s %s: %w", option, path, err)
	}
	return key, nil
}

// readPair reads the private key, the public key or both into s. If both are named, they must belong together.
func readPair[Private, Public any](s *signer, private, public string, parsePrivate func([]byte) (Private, error), parsePublic func([]byte) (Public, error)) (err error) {
	if public != "" {
		if s.public, err = readKey("pub-key", public, parsePublic); err != nil || private == "" {
			return err
		}
	}
	if s.private, err = readKey("priv-key", private, parsePrivate); err != nil {
		return err
	}
	own := s.private.(crypto.Signer).Public()
	if public != "" && !own.(interface{ Equal(crypto.PublicKey) bool }).Equal(s.public) {
		return fmt.Errorf("pub-key %s does not belong to priv-key %s", public, private)
	}
	s.public = own
	return nil
}

func (s *signer) sign(user string, revision Revision, now time.Time) (string, error) {
	if s.private == nil {
		return "", ErrCannotSign
	}
	expiry := jwt.RegisteredClaims{ExpiresAt: jwt.NewNumericDate(now.Add(s.ttl))}
	return jwt.NewWithClaims(s.method, claims{&user, new(float64(revision)), expiry}).SignedString(s.private)
}

func (s *signer) verify(token string, now time.Time) (session, bool) {
	var c claims
	_, err := jwt.ParseWithClaims(token, &c, func(*jwt.Token) (any, error) { return s.public, nil },
		jwt.WithValidMethods([]string{s.method.Alg()}), jwt.WithTimeFunc(func() time.Time { return now }))
	if err != nil || c.Username == nil || c.Revision == nil {
		return session{}, false
	}
	verified := session{Caller{proofSignedToken, *c.Username, Revision(min(max(*c.Revision, 0), 1<<63))}, now.Add(s.ttl)}
	if c.ExpiresAt != nil {
		verified.expires = c.ExpiresAt.Time
	}
	return verified, true
}
