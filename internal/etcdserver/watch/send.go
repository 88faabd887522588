package watch

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// A response takes in further revisions only within these bounds. The second is
// well under the 4 MiB that gRPC clients accept by default.
const (
	maxResponseRevisions = 1000
	maxResponseBytes     = 1 << 20
)

// send ends the stream if it fails, and does nothing from then on, so no
// response can follow a lost one.
func (s *stream) send(header mvcc.Revision, response *pb.WatchResponse) {
	if s.ctx.Err() != nil {
		return
	}
	response.Header = s.hub.config.Header(header)
	if err := s.conn.Send(response); err != nil {
		s.fail(err)
	}
}

// sendEvents sends whole revisions, and reports whether it got through them all
// without w being interrupted.
func (s *stream) sendEvents(w *watcher, header mvcc.Revision, events []*event) bool {
	var batch []*mvccpb.Event
	var batchBytes, revisions int
	for len(events) > 0 && s.ctx.Err() == nil {
		rendered, size, err := s.renderRevision(w, events)
		if err != nil {
			s.sendBatch(w, header, batch)
			s.interrupt(w, events[0].revision(), err)
			return false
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
		batchBytes, revisions, events = batchBytes+size, revisions+1, events[len(rendered):]
	}
	s.sendBatch(w, header, batch)
	return true
}

// renderRevision returns the events of the first revision, and the size of their keys and values.
func (s *stream) renderRevision(w *watcher, events []*event) (rendered []*mvccpb.Event, size int, err error) {
	for _, e := range events {
		if e.revision() != events[0].revision() {
			break
		}
		p, err := e.proto(s.ctx, s.hub.config.History, w)
		if err != nil {
			return nil, 0, err
		}
		rendered = append(rendered, p)
		size += len(p.Kv.Key) + len(p.Kv.Value) + len(p.PrevKv.GetKey()) + len(p.PrevKv.GetValue())
	}
	return rendered, size, nil
}

func (s *stream) sendBatch(w *watcher, header mvcc.Revision, events []*mvccpb.Event) {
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

// fragmentLengths counts the events in each fragment but the last. It cuts where
// etcd does: a fragment stays below the limit unless it is a single event.
func (s *stream) fragmentLengths(w *watcher, header mvcc.Revision, events []*mvccpb.Event) (lengths []int) {
	response := &pb.WatchResponse{Header: s.hub.config.Header(header), WatchId: w.id, Events: events}
	if proto.Size(response) < s.options.FragmentBytes {
		return nil
	}
	response.Events, response.Fragment = nil, true
	empty := proto.Size(response)
	size, n := empty, 0
	for i := range events {
		eventBytes := proto.Size(&pb.WatchResponse{Events: events[i : i+1]})
		if n > 0 && size+eventBytes >= s.options.FragmentBytes {
			lengths, size, n = append(lengths, n), empty, 0
		}
		size, n = size+eventBytes, n+1
	}
	return lengths
}
