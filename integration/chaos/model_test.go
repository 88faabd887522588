package chaos

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

const (
	modelKeys   = 24
	modelPrefix = "model/"
)

func modelKey(n int) string { return fmt.Sprintf("%s%02d", modelPrefix, n) }

func keyNumber(key []byte) (n int, modelled bool) {
	_, err := fmt.Sscanf(string(key), modelPrefix+"%d", &n)
	return n, err == nil
}

// version is zero for a key that does not exist. Writer names the request that made it, and begins its value.
type version struct {
	Writer                     string
	Created, Modified, Version int64
}

func versionOf(kv *mvccpb.KeyValue) version {
	writer, _, _ := strings.Cut(string(kv.Value), " ")
	return version{strings.Clone(writer), kv.CreateRevision, kv.ModRevision, kv.Version}
}

type keys [modelKeys]version

type state struct {
	revision int64
	keys     keys
}

// request is a Txn: if each compared key was last modified at its revision, it puts and deletes. Either way it then reads.
// One that writes always puts, so that the history shows whether it took effect.
type request struct {
	Name                 string
	Compares             map[int]int64
	Puts, Deletes        []int
	ReadFrom, ReadBefore int
}

type response struct {
	// Unknown says that the client got an error. Revision is then the history's.
	Unknown   bool
	Revision  int64
	Succeeded bool
	Read      []version
}

// operation has its times since the start of the run.
type operation struct {
	Request      request
	Response     response
	Call, Return time.Duration
}

// step is the model of etcd. foreign says which revisions change only keys that it does not have.
func step(s state, req request, resp response, foreign func(int64) bool) (bool, state) {
	succeeded := true
	for key, modified := range req.Compares {
		succeeded = succeeded && s.keys[key].Modified == modified
	}
	writes, before := succeeded && len(req.Puts) > 0, resp.Revision
	if writes {
		before--
	}
	for s.revision < before && foreign(s.revision+1) {
		s.revision++
	}
	if s.revision != before {
		return false, s
	}
	if writes {
		s.revision++
		for _, key := range req.Puts {
			old := s.keys[key]
			if old.Version == 0 {
				old.Created = s.revision
			}
			s.keys[key] = version{req.Name, old.Created, s.revision, old.Version + 1}
		}
		for _, key := range req.Deletes {
			s.keys[key] = version{}
		}
	}
	if resp.Unknown {
		return writes, s
	}
	return succeeded == resp.Succeeded && slices.Equal(s.keys[req.ReadFrom:req.ReadBefore], resp.Read), s
}

// linearizes checks the operations that lead from one state to another.
func linearizes(from, to state, operations []operation, foreign func(int64) bool) porcupine.CheckResult {
	// A last read ties the model to the history that the watchers saw.
	const end = time.Duration(1 << 62)
	history := []porcupine.Operation{{
		Input:  request{ReadBefore: modelKeys},
		Output: response{Revision: to.revision, Succeeded: true, Read: to.keys[:]},
		Call:   int64(end + 1), Return: int64(end + 2),
	}}
	for _, op := range operations {
		if op.Response.Unknown {
			op.Return = end
		}
		history = append(history, porcupine.Operation{Input: op.Request, Output: op.Response, Call: int64(op.Call), Return: int64(op.Return)})
	}
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Init: func() any { return from },
		Step: func(s, req, resp any) (bool, any) { return step(s.(state), req.(request), resp.(response), foreign) },
	}, history, 5*time.Minute)
}

func TestTheModelRefusesWhatEtcdWouldNotDo(t *testing.T) {
	written := version{"a", 2, 2, 1}
	put := operation{request{Name: "a", Puts: []int{0}}, response{Revision: 2, Succeeded: true}, 0, 10}
	lostAnswer := operation{put.Request, response{Unknown: true, Revision: 2}, 0, 10}
	read := func(revision int64, v version) operation {
		return operation{request{ReadBefore: 1}, response{Revision: revision, Succeeded: true, Read: []version{v}}, 20, 30}
	}
	swap := operation{request{Name: "b", Compares: map[int]int64{0: 2}, Puts: []int{0}}, response{Revision: 2}, 20, 30}
	for name, c := range map[string]struct {
		operations []operation
		want       porcupine.CheckResult
	}{
		"a read after a write":             {[]operation{put, read(2, written)}, porcupine.Ok},
		"a read past a foreign revision":   {[]operation{put, read(3, written)}, porcupine.Ok},
		"a write that lands after failing": {[]operation{lostAnswer, read(1, version{})}, porcupine.Ok},
		"a stale read":                     {[]operation{put, read(1, version{})}, porcupine.Illegal},
		"a read of another version":        {[]operation{put, read(2, version{"a", 2, 2, 2})}, porcupine.Illegal},
		"a true compare that fails":        {[]operation{put, swap}, porcupine.Illegal},
		"two writes at one revision":       {[]operation{put, put}, porcupine.Illegal},
		"a revision that nobody wrote":     {nil, porcupine.Illegal},
	} {
		if got := linearizes(state{revision: 1}, state{3, keys{written}}, c.operations, func(rev int64) bool { return rev == 3 }); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
