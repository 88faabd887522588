package journal

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func randomEffect(r *rand.Rand) Effect {
	node := raftimpl.NodeID(1 + r.IntN(3))
	effects := []Effect{
		nil,
		Renew{mvcc.LeaseID(r.IntN(3) + 1), r.Int64N(99)},
		Revoke{4},
		Compact{mvcc.Revision(r.IntN(99)), r.Int64N(99), r.IntN(2) == 0},
		AdvanceSafePoint{mvcc.Revision(r.IntN(99))},
		ForgetRetries{Until: r.Int64N(50)},
		ForgetRetries{100_000 * r.Int64N(9), 100_000*r.Int64N(9) + 1},
		SetAlarm{Alarm{node, pb.AlarmType(1 + r.IntN(2))}, r.IntN(3) > 0},
		Member{node, fmt.Sprint(r.Int()), []string{"http://peer"}, []string{"http://a", "http://b"}, r.IntN(2) == 0, multiregion.Stage(r.IntN(4))},
		RemoveMember{node + 100},
		Upgrade{wire.Format2},
		RaiseShortage{node},
		ChangeAuth{auth.Load(auth.Tables{
			Enabled: r.IntN(2) == 0, Revision: r.Uint64N(99),
			Users: []*authpb.User{{Name: fmt.Append(nil, r.IntN(9)), Password: []byte("hash"), Roles: []string{"a", "b"}}},
			Roles: []*authpb.Role{{Name: fmt.Append(nil, r.IntN(9)), KeyPermission: []*authpb.Permission{{Key: []byte("k")}}}},
		}).Whole()},
	}
	return effects[r.IntN(len(effects))]
}

// randomRecords can be applied in order to new contents. Each write makes a key with valueBytes.
func randomRecords(r *rand.Rand, n, valueBytes int) []Record {
	records := []Record{{Effect: Renew{-1, 5}}}
	rev := mvcc.FirstRevision
	for i := 1; i < n; i++ {
		rec := Record{Effect: randomEffect(r), Writes: []mvcc.Write{}}
		if r.IntN(4) > 0 {
			rec.Request = RequestID{Sender{raftimpl.NodeID(1 + r.IntN(3)), Boot(1 + i/20)}, Sequence(i)}
			rec.OldestPending = Sequence(max(1, i-r.IntN(12)))
			rec.Outcome = Outcome{
				Err: storedErrors[r.IntN(len(storedErrors))], Revision: rev, Changed: r.IntN(2) == 0,
				Branches: mvcc.Branches{true, false, true}[r.IntN(4):], Lease: mvcc.LeaseID(r.Uint64()), TTL: r.Int64(),
			}
			if r.IntN(2) == 0 {
				rec.Retry = &Retry{r.Int64N(99), Hash{byte(i)}, Hash{15: byte(i)}}
			}
		}
		for k := range r.IntN(3) {
			kv := mvcc.KeyValue{Key: fmt.Append(nil, i, k), Value: mvcc.PlainValue(make([]byte, valueBytes)), Version: 1, Lease: mvcc.LeaseID(-k)}
			kv.Created, kv.Modified = rev+1, rev+1
			rec.Writes = append(rec.Writes, mvcc.Write{KeyValue: kv, ReplacedSize: r.Int64N(9)})
		}
		rev += mvcc.Revision(min(len(rec.Writes), 1))
		records = append(records, rec)
	}
	records[0].Writes = []mvcc.Write{}
	return records
}

func encodeRecords(records []Record) (entry wire.Writer) {
	for i := range records {
		records[i].Encode(&entry)
	}
	return entry
}

func applyAll(content contents, records []Record) contents {
	for i := range records {
		content.state.Apply(&records[i])
		for j := range records[i].Writes {
			content.ledger.Tail.Add(&records[i].Writes[j])
		}
		content.applied.Index++
	}
	return content
}

func foundedContents() contents { return newContents([]Member{{ID: 2, Name: "b"}, {ID: 1, Name: "a"}}) }

// describe spells out contents without using their encoder.
func describe(content contents) string {
	s := content.state
	summary := s.Summary
	summary.Auth = nil
	out := fmt.Appendf(nil, "%v %+v %v %v\n", content.applied, summary, s.Retries.forgotten, s.Auth.Tables())
	for l := range s.Leases.All() {
		out = fmt.Appendln(out, l.ID, l.TTL, l.Keys, slices.Collect(s.Leases.Keys(l.ID)))
	}
	for member := range raftimpl.NodeID(4) {
		out = fmt.Appendln(out, s.Dedup.sessions[member])
	}
	for r := range s.Retries.known.Scan {
		out = fmt.Appendln(out, *r)
	}
	for w := range content.ledger.Tail.Writes(mvcc.Span{}) {
		out = fmt.Appendln(out, w.Key, w.Size(), w.Modified, w.Lease, w.ReplacedSize)
	}
	return string(out)
}

func sameContents(t *testing.T, got, want contents) {
	t.Helper()
	if got, want := describe(got), describe(want); got != want {
		t.Fatalf("got\n%s\nwant\n%s", got, want)
	}
}

func TestRecordsSurviveEncoding(t *testing.T) {
	want := randomRecords(rand.New(rand.NewPCG(1, 0)), 500, 3)
	got, err := appendRecords(nil, encodeRecords(want))
	check(t, err)
	if len(got) != len(want) {
		t.Fatalf("got %d records, want %d", len(got), len(want))
	}
	for i := range want {
		if !reflect.DeepEqual(got[i], want[i]) {
			t.Fatalf("got %+v, want %+v", got[i], want[i])
		}
	}
}

func TestACutRecordIsRefused(t *testing.T) {
	for _, rec := range randomRecords(rand.New(rand.NewPCG(1, 0)), 100, 3) {
		entry := encodeRecords([]Record{rec})
		for n := 1; n < len(entry); n++ {
			if _, err := appendRecords(nil, entry[:n]); err == nil {
				t.Fatalf("%d of the %d bytes of %+v decoded", n, len(entry), rec)
			}
		}
	}
}

func TestUnknownKindsAreRefused(t *testing.T) {
	for name, entry := range map[string][]byte{
		"part":    {0x80, 0},
		"effect":  {hasEffect, 0, 0x7f},
		"update":  {hasEffect, 0, effectRegions, 0x7f},
		"failure": {hasRequest, 1, 1, 1, 0, byte(len(storedErrors)), 0, 0, 0, 0, 0, 0},
	} {
		if _, err := appendRecords(nil, entry); err == nil {
			t.Errorf("an unknown %s decoded", name)
		}
	}
	if content := newContents(nil); content.decode([]byte{0x7f}) == nil {
		t.Error("an unknown part of the contents decoded")
	}
}

// Bytes that are damaged may still decode. Checksums catch those; the decoders must only survive them.
func TestDamagedBytesNeverPanic(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	records := randomRecords(r, 20, 3)
	for name, c := range map[string]struct {
		data   []byte
		decode func([]byte) error
	}{
		"entry":      {encodeRecords(records), func(data []byte) error { _, err := appendRecords(nil, data); return err }},
		"checkpoint": {applyAll(foundedContents(), records).encode()[0], func(data []byte) error { return new(newContents(nil)).decode(data) }},
	} {
		refused := 0
		for i := range c.data {
			for _, damage := range [][]byte{{0}, {c.data[i] + 1}, {0xff}, append(bytes.Repeat([]byte{0xff}, 8), 0x7f)} {
				if c.decode(slices.Concat(c.data[:i], damage, c.data[i+1:])) != nil {
					refused++
				}
			}
		}
		if refused < len(c.data) {
			t.Errorf("only %d damaged copies of the %s of %d bytes were refused", refused, name, len(c.data))
		}
	}
}

func TestDecodedContentsGoOnAsTheOriginalDoes(t *testing.T) {
	for seed := range uint64(40) {
		r, valueBytes := rand.New(rand.NewPCG(seed, 0)), 3
		if seed == 0 {
			valueBytes = chunkBytes / 10
		}
		records, half := randomRecords(r, 100, valueBytes), 40+r.IntN(20)
		original := applyAll(foundedContents(), records[:half])
		frozen := original.clone()
		original = applyAll(original, records[half:])

		chunks, decoded := frozen.encode(), newContents(nil)
		if seed == 0 && len(chunks) < 2 {
			t.Fatal("large contents are one chunk")
		}
		for _, chunk := range chunks {
			check(t, decoded.decode(chunk))
		}
		sameContents(t, decoded, applyAll(foundedContents(), records[:half]))
		if !slices.EqualFunc(decoded.encode(), chunks, bytes.Equal) {
			t.Fatalf("seed %d: the decoded contents encode differently", seed)
		}
		sameContents(t, applyAll(decoded, records[half:]), original)
	}
}
