package sequencer

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// loginBody holds an encoded auth.Login.
type loginBody = wrapperspb.BytesValue

// LoginBody is the Body of a Write that tells every member of a simple token.
func LoginBody(l auth.Login) proto.Message {
	var w wire.Writer
	l.Encode(&w)
	return &loginBody{Value: w}
}

// login needs no check: a token is void wherever its user's password is newer.
func login(body *loginBody) journal.Record {
	r := wire.NewReader(body.Value)
	l := auth.DecodeLogin(r)
	if r.Finish() != nil {
		return refuse(auth.ErrInvalidChange)
	}
	return journal.Record{Effect: journal.Login{Login: l}}
}

// denial judges a request in the state that it would change, so no revocation can be raced.
func (d *decider) denial(t *task) error {
	return d.state.Auth.Rights(t.caller, d.state.Leases).Request(t.body)
}

// allowsUnfetched reports whether a task that was denied its fetch has been given the right since.
func (d *decider) allowsUnfetched(t *task) bool { return t.denied && d.denial(t) == nil }

func (d *decider) changeAuth(req *pb.InternalRaftRequest) journal.Record {
	change, err := d.state.Auth.Decide(req)
	if err != nil {
		return refuse(err)
	}
	return journal.Record{Effect: journal.ChangeAuth{Change: change}}
}
