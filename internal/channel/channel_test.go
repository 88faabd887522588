package channel

import (
	"testing"
)

// A node of another version has these numbers built in. docs/internals/formats.md lists them too.
func TestTheChannelsKeepTheirNumbers(t *testing.T) {
	// The compiler rejects this map if two channels have the same number.
	for id, want := range map[ID]byte{
		Raft: 0, Snapshot: 0x81, Space: 2,
		RegionCommand: 0x88, RegionResult: 9, RegionRead: 10, Poll: 0x8b, Report: 0x8c, Digest: 13, VerifySpan: 14, Format: 15, Notice: 0x8f,
		Requests: 0x90, Hint: 17, SafePoint: 18,
		TimeToLive: 20, Admin: 21, AwaitRequests: 22, Introduction: 23, Shortage: 24, Hash: 25, Ping: 26,
	} {
		if byte(id) != want || id.IsBulk() != (want >= 0x80) {
			t.Errorf("channel %#x is now %#x, with IsBulk %v", want, byte(id), id.IsBulk())
		}
	}
}
