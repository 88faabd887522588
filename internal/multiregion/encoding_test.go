package multiregion

import (
	"encoding/hex"
	"reflect"
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
	"github.com/hmetcd/hmetcd/internal/wire/wiretest"
)

func someRegion() *Descriptor {
	return &Descriptor{
		ID:    7,
		Span:  mvcc.Span{Start: []byte("a"), End: []byte("m")},
		Epoch: Epoch{Version: 3, ConfVer: 4},
		Members: raftimpl.Membership{
			Voters:   []raftimpl.ReplicaID{{Node: 1, Serial: 1}, {Node: 2, Serial: 3}},
			Learners: []raftimpl.ReplicaID{{Node: 5, Serial: 4}},
		},
		Since:   raftimpl.Position{Index: 9, Term: 2},
		SplitAt: 33,
	}
}

type storedCommand struct {
	command Command
	hex     string
}

// storedCommands has each kind of command, with the bytes that existing logs hold for it.
func storedCommands() []storedCommand {
	d := someRegion()
	put := mvcc.Write{KeyValue: mvcc.KeyValue{Key: []byte("b"), Value: mvcc.PlainValue([]byte("v")), Created: 6, Modified: 8, Version: 2}, ReplacedSize: 3}
	return []storedCommand{
		{&Batch{Epoch: d.Epoch, From: []SpanRevision{{d.Span, 5}}, To: Watermark{8, 7, 6}, Writes: []mvcc.Write{put}}, "000304010161016d0a100e0c01016201760c100400000600"},
		{Split{Epoch: d.Epoch, Key: []byte("g"), Child: 8, At: 44}, "01030401670858"},
		{ChangeReplicas{Epoch: d.Epoch, Members: d.Members}, "0203040201010203010504"},
		{PrepareMerge{Merge: 6, Epoch: d.Epoch}, "03060304"},
		{AcceptMerge{Merge: 6, Epoch: Epoch{1, 2}, Source: d}, "04060102070161016d03040201010203010504090242"},
		{CommitMerge{Merge: 6, Source: 7, Prepared: d.Since}, "0506070902"},
		{RollbackMerge{Merge: 6, Epoch: d.Epoch}, "06060304"},
	}
}

func TestCommandsKeepTheirStoredBytes(t *testing.T) {
	for _, c := range storedCommands() {
		data := EncodeCommand(c.command)
		if got := hex.EncodeToString(data); got != c.hex {
			t.Errorf("%T is encoded as %s, want %s", c.command, got, c.hex)
		}
		if got, err := DecodeCommand(data); err != nil || !reflect.DeepEqual(got, c.command) {
			t.Errorf("%+v is decoded as %+v, %v", c.command, got, err)
		}
	}
}

func TestMalformedCommandsAreRefused(t *testing.T) {
	malformed := [][]byte{{byte(KindRollbackMerge) + 1}}
	for _, c := range storedCommands() {
		data := EncodeCommand(c.command)
		for n := range data {
			malformed = append(malformed, data[:n])
		}
		malformed = append(malformed, append(data, 0))
	}
	for _, data := range malformed {
		if c, err := DecodeCommand(data); err == nil {
			t.Errorf("%x is decoded as %+v", data, c)
		}
	}
}

func somePoll() Poll {
	return Poll{
		Term: 3, LastReply: 4,
		Nodes:  []Address{{ID: 1, Name: "m1", PeerURLs: []string{"http://127.0.0.1:1", "http://127.0.0.1:2"}}},
		Orders: []Order{{Kind: OrderTransferLeader, Region: 2, Serial: 3, Proof: raftimpl.Position{Index: 4, Term: 5}, To: 6}},
	}
}

func TestPollRoundTrips(t *testing.T) {
	if got, err := DecodePoll(somePoll().Encode()); err != nil || !reflect.DeepEqual(got, somePoll()) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// Each reply sets one flag, so that two flags which have changed places show.
func TestPollRepliesRoundTrip(t *testing.T) {
	d := someRegion()
	for _, reply := range []PollReply{
		{Sequence: 9, Full: true},
		{ShuttingDown: true},
		{Condition: Condition{Repair: RepairAssessed, Reseeded: true}},
		{Condition: Condition{Disputed: true}},
		{Condition: Condition{HasJournal: true}},
		{Condition: Condition{JournalIndexDamaged: true}},
		{Condition: Condition{OtherCopiesVerified: true}},
		{Reports: []Report{
			{ID: 1},
			{ID: 2, Serial: 3},
			{ID: 7, Serial: 1, Region: d, Applied: 2, Bytes: 3, Keys: 4, Leads: true},
			{ID: 7, Serial: 1, Region: d, Frozen: true},
			{ID: 7, Serial: 1, Region: d, Durable: true},
			{ID: 7, Serial: 1, Region: d, Damaged: true},
		}},
	} {
		if got, err := DecodePollReply(reply.Encode()); err != nil || !reflect.DeepEqual(got, reply) {
			t.Errorf("%+v is decoded as %+v, %v", reply, got, err)
		}
	}
}

func TestNoticesRoundTripAndMayGrow(t *testing.T) {
	for _, notice := range []Notice{
		{Term: 1, Format: 2, MayPause: true},
		{Outlook: Outlook{Share: Share{Known: true, Bytes: 3, Keys: 4}, Compacted: 6, SafePoint: 5, Pending: 7}},
		{Outlook: Outlook{Compacted: mvcc.NeverCompacted, Dispensable: true}},
	} {
		data := notice.Encode()
		if got, ok := DecodeNotice(append(data, "a later field"...)); !ok || got != notice {
			t.Errorf("%+v is decoded as %+v, %v", notice, got, ok)
		}
		if _, ok := DecodeNotice(data[:len(data)-1]); ok {
			t.Errorf("%+v is decoded without its last field", notice)
		}
	}
}

func TestProposalsAndResultsRoundTrip(t *testing.T) {
	proposal := Proposal{Attempt: 1 << 62, Region: 7, Command: []byte{1, 2, 3}}
	if got, err := DecodeProposal(proposal.Encode()); err != nil || !reflect.DeepEqual(got, proposal) {
		t.Errorf("the proposal is decoded as %+v, %v", got, err)
	}
	if _, err := DecodeProposal(Proposal{Attempt: 1, Region: 7}.Encode()); err == nil {
		t.Error("a proposal without a command is decoded")
	}
	res := Result{Code: ResultRefused, Leader: 2, Entry: raftimpl.Position{Index: 4, Term: 3}, Regions: []*Descriptor{someRegion()}}
	if attempt, got, err := DecodeResult(res.Encode(5)); err != nil || attempt != 5 || !reflect.DeepEqual(got, res) {
		t.Errorf("the result is decoded as %d, %+v, %v", attempt, got, err)
	}
}

func TestDecodedDescriptorOutlivesItsMessage(t *testing.T) {
	var w wire.Writer
	someRegion().Encode(&w)
	got := DecodeDescriptor(wire.NewReader(w))
	clear(w)
	if !reflect.DeepEqual(got, someRegion()) {
		t.Errorf("got %+v", got)
	}
}

func FuzzCommand(f *testing.F) {
	var seeds [][]byte
	for _, c := range storedCommands() {
		seeds = append(seeds, EncodeCommand(c.command))
	}
	wiretest.Fuzz(f, func(data []byte) error {
		_, err := DecodeCommand(data)
		return err
	}, seeds...)
}

func FuzzPoll(f *testing.F) {
	wiretest.Fuzz(f, func(data []byte) error {
		_, err := DecodePoll(data)
		return err
	}, somePoll().Encode())
}

func FuzzPollReply(f *testing.F) {
	wiretest.Fuzz(f, func(data []byte) error {
		_, err := DecodePollReply(data)
		return err
	}, PollReply{Sequence: 1, Reports: []Report{{ID: 1}, {ID: 2, Serial: 1, Region: someRegion()}}}.Encode())
}
