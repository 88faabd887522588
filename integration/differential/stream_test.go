package differential

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	noWatchID = -1
	// streamBuffer is more responses than come between two settlements.
	streamBuffer     = 1 << 16
	progressInterval = 10 * time.Millisecond
)

var progressRequest = &pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}

// stream is one side's watch stream. How events are grouped into responses depends on timing, so
// it checks the grouping against the protocol's rules and keeps the bare events for comparison.
type stream struct {
	run    *run
	server server
	client pb.Watch_WatchClient
	close  context.CancelFunc

	responses chan *pb.WatchResponse
	// err is why responses was closed.
	err error

	watches map[int64]*watch
	// creating is the request that the next "created" answers.
	creating *pb.WatchCreateRequest
	// notices are the responses that created or cancelled a watch and are not yet compared.
	notices []*pb.WatchResponse
	// progress is the revision of the last progress response.
	progress int64
	// fragmenting is the watch whose fragments are under way, or nil.
	fragmenting *watch
}

type watch struct {
	request *pb.WatchCreateRequest
	// created is the revision at which the watch was made.
	created int64
	// events have been received and not yet compared.
	events []*mvccpb.Event
	// complete is the last revision that a whole response has ended with.
	complete int64
}

func (r *run) openStream(s server) *stream {
	ctx, cancel := context.WithCancel(r.t.Context())
	client, err := s.Watch(ctx)
	harness.Check(r.t, "opening a watch stream to "+s.name, err)
	st := &stream{
		run: r, server: s, client: client, close: cancel,
		responses: make(chan *pb.WatchResponse, streamBuffer),
		watches:   map[int64]*watch{},
	}
	go func() {
		defer close(st.responses)
		for {
			var response *pb.WatchResponse
			if response, st.err = client.Recv(); st.err != nil {
				return
			}
			select {
			case st.responses <- response:
			case <-ctx.Done():
				return
			}
		}
	}()
	return st
}

func (s *stream) send(request *pb.WatchRequest) {
	if create := request.GetCreateRequest(); create != nil {
		s.creating = create
	}
	harness.Check(s.run.t, "sending on a watch stream to "+s.server.name, s.client.Send(request))
}

// await takes responses until done. If repeat is not nil it is sent until then, because a server
// drops a progress request that it cannot yet answer.
func (s *stream) await(what string, about proto.Message, repeat *pb.WatchRequest, done func() bool) {
	deadline := time.After(harness.Timeout)
	var again <-chan time.Time
	if repeat != nil {
		s.send(repeat)
		again = time.Tick(progressInterval)
	}
	for !done() {
		select {
		case response, open := <-s.responses:
			if !open {
				s.run.fail(about, "%s ended the stream while %s was due: %v", s.server.name, what, s.err)
			}
			s.take(response)
		case <-again:
			s.send(repeat)
		case <-deadline:
			s.run.fail(about, "%s never sent %s", s.server.name, what)
		}
	}
}

func (s *stream) nextNotice(about proto.Message) *pb.WatchResponse {
	s.await("a created or cancelled response", about, nil, func() bool { return len(s.notices) > 0 })
	notice := s.notices[0]
	s.notices = s.notices[1:]
	return notice
}

func (s *stream) take(response *pb.WatchResponse) {
	s.run.anonymize(s.server, response, response)
	w := s.watches[response.WatchId]
	s.require(s.fragmenting == nil || s.fragmenting == w && len(response.Events) > 0, response, "interrupted a series of fragments")
	switch {
	case response.Created || response.Canceled:
		s.notices = append(s.notices, response)
		if response.Canceled {
			s.require(w == nil || len(w.events) == 0, response, "cancelled a watch after events that etcd did not send")
			delete(s.watches, response.WatchId)
		} else {
			s.watches[response.WatchId] = &watch{request: s.creating, created: response.Header.Revision}
		}
	case len(response.Events) == 0:
		bare := &pb.WatchResponse{Header: response.Header, WatchId: noWatchID}
		s.require(proto.Equal(response, bare), response, "sent an empty response that is not the answer to a progress request")
		s.require(response.Header.Revision >= s.progress, response, "reported less progress than before")
		s.progress = response.Header.Revision
	default:
		s.require(w != nil, response, "sent events for a watch that does not exist")
		s.takeEvents(w, response)
	}
}

func (s *stream) takeEvents(w *watch, response *pb.WatchResponse) {
	events := response.Events
	last := events[len(events)-1].Kv.GetModRevision()
	s.require(events[0].Kv.GetModRevision() > w.complete, response, "split or repeated a revision")
	s.require(response.Header.Revision >= last, response, "sent a header older than its events")
	s.require(response.CompactRevision == 0 && response.CancelReason == "", response, "sent events with a reason to cancel")
	if w.request.Fragment {
		s.require(len(events) == 1 || proto.Size(response) < maxMessageBytes, response, "did not fragment a large response")
	} else {
		s.require(!response.Fragment, response, "sent a fragment unasked")
	}
	if response.Fragment {
		s.fragmenting = w
		s.run.outcomes.note("Watch: fragments")
	} else {
		s.fragmenting, w.complete = nil, last
	}
	w.events = append(w.events, events...)
}

func (s *stream) require(holds bool, response *pb.WatchResponse, fault string) {
	if !holds {
		s.run.fail(response, "%s %s", s.server.name, fault)
	}
}

// drainEvents returns a watch's events since the last call.
func (s *stream) drainEvents(id int64) []*mvccpb.Event {
	w := s.watches[id]
	events := w.events
	w.events = nil
	return events
}
