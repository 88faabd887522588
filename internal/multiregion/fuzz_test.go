package multiregion

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
	"github.com/hmetcd/hmetcd/internal/wire/wiretest"
)

func someRegion() *Descriptor {
	d := firstDescriptor([]raftimpl.NodeID{1, 2, 3})
	d.Span = mvcc.Span{Start: []byte("a"), End: []byte("m")}
	return d
}

func FuzzCommand(f *testing.F) {
	d := someRegion()
	var seeds [][]byte
	for _, c := range []command{
		&batch{}, split{d.Epoch, []byte("g"), 2, 3}, changeReplicas{d.Epoch, d.Members},
		prepareMerge{1, d.Epoch}, acceptMerge{1, d.Epoch, d}, commitMerge{1, 2, Origin}, rollbackMerge{1, d.Epoch},
	} {
		seeds = append(seeds, encodeCommand(c))
	}
	wiretest.Fuzz(f, func(data []byte) error {
		_, err := decodeCommand(data)
		return err
	}, seeds...)
}

func FuzzState(f *testing.F) {
	d := someRegion()
	var seed wire.Writer
	(&state{Descriptor: d, serial: 1, applied: Origin, pieces: []*piece{{StoredSpan: mvcc.StoredSpan{Generation: 1, Span: d.Span}, Watermark: firstWatermark}}}).encode(&seed)
	wiretest.Fuzz(f, func(data []byte) error {
		_, err := decodeState(data)
		return err
	}, seed)
}

func FuzzAnswer(f *testing.F) {
	seed := answer{serial: 1, reports: []Report{{ID: 1}, {ID: 2, Serial: 1, Region: someRegion()}}}.encode()
	wiretest.Fuzz(f, func(data []byte) error {
		_, err := decodeAnswer(data)
		return err
	}, seed)
}
