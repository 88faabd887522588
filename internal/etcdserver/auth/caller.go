package auth

import "github.com/hmetcd/hmetcd/internal/wire"

// Credentials is what a client has presented. Nothing in it has been checked, except that TLS
// has verified the certificate that CommonName is from.
type Credentials struct {
	Token, CommonName        string
	HasToken, HasCertificate bool
}

// Caller is who made a request, as far as the member that received it could tell. It travels
// with the request. Whether the user still exists, and its token is still valid, is judged by
// Store.Rights where the request is decided. The zero Caller is the server itself, which may
// do anything.
type Caller struct {
	proof proof
	user  string
	// revision is the auth revision at which the token was issued.
	revision Revision
}

// proof is how a caller has shown who it is. The values are part of the peer protocol.
type proof byte

const (
	proofServer proof = iota
	proofNone
	proofBadToken
	proofSimpleToken
	proofSignedToken
	proofCertificate
)

// User returns the user's name, which is empty unless the caller has shown who it is.
func (c Caller) User() string { return c.user }

// Encode appends the caller to w.
func (c Caller) Encode(w *wire.Writer) {
	w.Byte(byte(c.proof))
	w.Text(c.user)
	w.Uint(uint64(c.revision))
}

// DecodeCaller reads what Caller.Encode wrote.
func DecodeCaller(r *wire.Reader) Caller {
	c := Caller{proof(r.Byte()), r.Text(), Revision(r.Uint())}
	if c.proof > proofCertificate {
		r.Fail()
	}
	return c
}
