package auth

import "github.com/hmetcd/hmetcd/internal/wire"

// Credentials is what a client has shown, unchecked but for the certificate's signature.
type Credentials struct {
	Token, CommonName        string
	HasToken, HasCertificate bool
}

// Caller is who made a request, as far as the member that got it could tell.
// Whether that still holds is for a Store to say, where the request is decided.
// The zero Caller is the server itself, which may do anything.
type Caller struct {
	proof proof
	user  string
	// revision is the store's when the token was issued.
	revision Revision
}

// proof is how a caller is known. The values are part of the peer protocol.
type proof byte

const (
	proofServer proof = iota
	proofNone
	proofBadToken
	proofSimpleToken
	proofSignedToken
	proofCertificate
)

// User is empty unless the caller has shown who it is.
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
