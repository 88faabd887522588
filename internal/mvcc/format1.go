package mvcc

import (
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Format 1 stored each value uncompressed, in the engine's index. Such versions are read as they
// are. None can be changed in place, so a replica converts them by copying itself to a fresh generation.

// parseFormat1 is parse for a version with no Meta, whose numbers and plain bytes were stored together.
func (v *storedVersion) parseFormat1(stored []byte) error {
	r := wire.NewReader(stored)
	v.Created, v.Version, v.Lease, v.Value = DecodeRevision(r), r.Int(), LeaseID(r.Int()), PlainValue(r.Rest())
	if r.Finish() != nil {
		return v.malformed()
	}
	return nil
}

// recallFormat1 finds out which generations format 1 wrote. The first open that finds no record
// of that makes one, and a crash keeps no later write without it. Format 1 wrote nothing unless
// the store has some other record by then.
func (s *Store) recallFormat1() error {
	records, err := s.Records(format1Record)
	if err != nil {
		return err
	}
	if len(records) > 0 {
		r := wire.NewReader(records[0].Value)
		s.lastOfFormat1 = Generation(r.Uint())
		return r.Finish()
	}
	err = s.engine.Scan(engine.Range{Space: recordSpace}, engine.Latest, func(engine.Entry) bool {
		s.lastOfFormat1 = s.lastGeneration
		return false
	})
	if err != nil {
		return err
	}
	var w wire.Writer
	w.Uint(uint64(s.lastOfFormat1))
	_, err = s.SetRecords(Record{format1Record, w})
	return err
}

// IsFormat1 reports whether a generation may hold versions that format 1 wrote.
func (s *Store) IsFormat1(g Generation) bool { return g <= s.lastOfFormat1 }
