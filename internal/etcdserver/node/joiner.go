package node

import (
	"log/slog"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// joiner takes a member that has just started to the point where it can serve clients. It lives on the loop.
type joiner struct {
	self      raftimpl.NodeID
	loop      loop.Loop
	log       *slog.Logger
	view      func() *journal.View
	forwarder request.Forwarder
	// catchUp keeps a member that is short of space from pausing, until release is called.
	catchUp func() (release func())
	logins  *logins
}

// publish writes the member's name and client URLs to the journal, and tries until that
// succeeds. Once the write is applied, so is all that was committed before this run.
func (j *joiner) publish(self *pb.Member, ready func()) {
	// A member that is short of space at its start must not pause before that, or it would never open its ports.
	release := j.catchUp()
	j.forwarder.Submit(&forwarder.Write{
		Body:     self,
		Size:     proto.Size(self),
		Deadline: j.loop.Now().Add(request.LongestWait),
		Done: func(o journal.Outcome, _ *journal.View) {
			release()
			if o.Err == nil {
				j.logins.caughtUp = true
				j.awaitRegions(ready)
				return
			}
			j.log.Warn("still waiting for a quorum of members")
			j.loop.Post(func() { j.publish(self, ready) })
		},
	})
}

// awaitRegions runs ready once the member has the replicas that it should have.
func (j *joiner) awaitRegions(ready func()) {
	if self, _ := j.view().Member(j.self); self.Stage == multiregion.Joining {
		j.loop.After(request.RetryPause, func() { j.awaitRegions(ready) })
	} else {
		ready()
	}
}
