package watch

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// A response takes in a further revision only within these limits. The second is
// well under the 4 MiB that gRPC clients accept by default.
const (
	maxResponseRevisions = 1000
	maxResponseBytes     = 1 << 20
)

// sender makes a stream's responses and writes them to its Conn. Only the stream's
// goroutine uses it. In its methods, header is the revision for the response's header.
type sender struct {
	ctx           context.Context
	fail          context.CancelCauseFunc
	conn          Conn
	config        Config
	fragmentBytes int
}

// send writes one response. If that fails it ends the stream, and it sends nothing
// from then on, so no response can follow a lost one.
func (s *sender) send(header mvcc.Revision, response *pb.WatchResponse) {
	if s.ctx.Err() != nil {
		return
	}
	response.Header = s.config.Header(header)
	if err := s.conn.Send(response); err != nil {
		s.fail(err)
	}
}

// sendEvents sends events, which are whole revisions in order, in as few responses
// as the limits allow. If a previous value cannot be read, it sends the revisions
// before that one, and returns the error with the first revision that it did not send.
func (s *sender) sendEvents(w *watcher, header mvcc.Revision, events []*event) (unsent mvcc.Revision, err error) {
	var batch []*mvccpb.Event
	var batchBytes, revisions int
	for len(events) > 0 && s.ctx.Err() == nil {
		rendered, size, err := s.renderRevision(w, events)
		if err != nil {
			s.sendBatch(w, header, batch)
			return events[0].revision(), err
		}
		if revisions == maxResponseRevisions || batchBytes+size > maxResponseBytes {
			s.sendBatch(w, header, batch)
			batch, batchBytes, revisions = nil, 0, 0
		}
		if batch == nil {
			batch = rendered
		} else {
			batch = append(batch, rendered...)
		}
		batchBytes += size
		revisions++
		events = events[len(rendered):]
	}
	s.sendBatch(w, header, batch)
	return 0, nil
}

// renderRevision returns the events of the first revision as w asked for them, and
// the size of their keys and values.
func (s *sender) renderRevision(w *watcher, events []*event) (rendered []*mvccpb.Event, size int, err error) {
	for _, e := range events {
		if e.revision() != events[0].revision() {
			break
		}
		p, err := e.proto(s.ctx, s.config.History, w)
		if err != nil {
			return nil, 0, err
		}
		rendered = append(rendered, p)
		size += len(p.Kv.Key) + len(p.Kv.Value) + len(p.PrevKv.GetKey()) + len(p.PrevKv.GetValue())
	}
	return rendered, size, nil
}

// sendBatch sends events as one response, in fragments if it is large and w allows them.
func (s *sender) sendBatch(w *watcher, header mvcc.Revision, events []*mvccpb.Event) {
	if len(events) == 0 {
		return
	}
	w.sentEvents = true
	if w.fragment && len(events) > 1 {
		for _, n := range s.fragmentLengths(w, header, events) {
			s.send(header, &pb.WatchResponse{WatchId: w.id, Events: events[:n:n], Fragment: true})
			events = events[n:]
		}
	}
	s.send(header, &pb.WatchResponse{WatchId: w.id, Events: events})
}

// fragmentLengths counts the events in each fragment but the last. It splits where
// etcd does: a fragment stays below the limit unless it is a single event.
func (s *sender) fragmentLengths(w *watcher, header mvcc.Revision, events []*mvccpb.Event) (lengths []int) {
	response := &pb.WatchResponse{Header: s.config.Header(header), WatchId: w.id, Events: events}
	if proto.Size(response) < s.fragmentBytes {
		return nil
	}
	response.Events, response.Fragment = nil, true
	empty := proto.Size(response)
	size, n := empty, 0
	for i := range events {
		eventBytes := proto.Size(&pb.WatchResponse{Events: events[i : i+1]})
		if n > 0 && size+eventBytes >= s.fragmentBytes {
			lengths = append(lengths, n)
			size, n = empty, 0
		}
		size += eventBytes
		n++
	}
	return lengths
}
