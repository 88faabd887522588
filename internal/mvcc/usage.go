package mvcc

import (
	"bytes"
	"cmp"
	"errors"
	"hash/crc32"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// Usage describes the versions of a span that are not yet compacted.
type Usage struct {
	// Bytes is the logical size of the versions, deletions included.
	Bytes int64
	// Keys counts the keys that exist at the latest revision.
	Keys int64
	// Dead is the part of Bytes that a compaction at the latest revision would free.
	Dead int64
	// Garbage is the lowest revision at which a compaction frees anything, or zero if there is none.
	Garbage Revision
}

// Add includes the usage of another span.
func (u *Usage) Add(other Usage) {
	u.Bytes += other.Bytes
	u.Keys += other.Keys
	u.Dead += other.Dead
	if other.Garbage != 0 && (u.Garbage == 0 || other.Garbage < u.Garbage) {
		u.Garbage = other.Garbage
	}
}

// Less returns the usage without a part of it. Garbage stays, and so may be lower than it need be.
func (u Usage) Less(part Usage) Usage {
	return Usage{u.Bytes - part.Bytes, u.Keys - part.Keys, u.Dead - part.Dead, u.Garbage}
}

// Note includes a write.
func (u *Usage) Note(w *Write) {
	added := Usage{Bytes: w.Size(), Keys: w.keyDelta(), Dead: w.Garbage()}
	if added.Dead > 0 {
		added.Garbage = w.Modified
	}
	u.Add(added)
}

// Encode appends the usage to w.
func (u Usage) Encode(w *wire.Writer) {
	w.Int(u.Bytes)
	w.Int(u.Keys)
	w.Int(u.Dead)
	u.Garbage.Encode(w)
}

// DecodeUsage reads what Usage.Encode wrote.
func DecodeUsage(r *wire.Reader) Usage {
	return Usage{Bytes: r.Int(), Keys: r.Int(), Dead: r.Int(), Garbage: DecodeRevision(r)}
}

// Measure returns the usage of x's versions up to through, as a compaction at compacted leaves
// them. It reads them all, without their values.
func (s *Store) Measure(x StoredSpan, compacted, through Revision) (total Usage, err error) {
	err = s.MeasureKeys(x, compacted, through, func(_ []byte, u Usage) bool {
		total.Add(u)
		return true
	})
	return total, err
}

// MeasureCompaction is Measure for an earlier and a later compaction point, in one scan.
func (s *Store) MeasureCompaction(x StoredSpan, earlier, later, through Revision) (before, after Usage, err error) {
	err = s.keptVersions(x, earlier, through, func(_ *storedVersion, version Usage) (bool, error) {
		before.Add(version)
		if version.survives(later) {
			after.Add(version)
		}
		return true, nil
	})
	return before, after, err
}

// survives reports whether a compaction leaves the one version that u describes.
func (u Usage) survives(compacted Revision) bool { return u.Garbage == 0 || u.Garbage > compacted }

// MeasureKeys is Measure for each key that has any such version, until visit returns false. A
// key's bytes are valid only during its visit.
func (s *Store) MeasureKeys(x StoredSpan, compacted, through Revision, visit func(key []byte, u Usage) bool) error {
	var (
		key    []byte
		usage  Usage
		wanted = true
	)
	err := s.keptVersions(x, compacted, through, func(kv *storedVersion, version Usage) (bool, error) {
		if !bytes.Equal(kv.Key, key) {
			wanted = len(key) == 0 || visit(key, usage)
			key, usage = append(key[:0], kv.Key...), Usage{}
		}
		usage.Add(version)
		return wanted, nil
	})
	if err == nil && wanted && len(key) > 0 {
		visit(key, usage)
	}
	return err
}

// Checksum is the checksum of a set of versions. That of two disjoint sets together is the sum
// of theirs, so it does not depend on how a span is divided.
type Checksum uint64

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Digest is Measure with a checksum of the same versions, and so reads their values too.
// It goes on past a DamagedValue, so that one call finds them all, and then returns the last.
func (s *Store) Digest(x StoredSpan, compacted, through Revision) (total Usage, sum Checksum, err error) {
	var w wire.Writer
	var damage error
	err = s.keptVersions(x, compacted, through, func(kv *storedVersion, version Usage) (bool, error) {
		total.Add(version)
		err := s.load(kv)
		if _, isDamage := errors.AsType[*DamagedValue](err); isDamage {
			damage = err
			return true, nil
		}
		if w = w[:0]; err == nil {
			err = kv.EncodePlain(&w)
		}
		sum += Checksum(crc32.Checksum(w, castagnoli))
		return true, err
	})
	return total, sum, cmp.Or(err, damage)
}

// keptVersions visits the versions that a compaction leaves. The result is the same however
// many of the others the engine has discarded so far.
func (s *Store) keptVersions(x StoredSpan, compacted, through Revision, visit func(*storedVersion, Usage) (more bool, err error)) error {
	scan := UsageScan{Compacted: compacted}
	return versions(s.engine.History, x, through, func(kv *storedVersion) (bool, error) {
		if version, kept := scan.Take(&kv.KeyValue); kept {
			return visit(kv, version)
		}
		return true, nil
	})
}

// UsageScan works out the usage of each version in a scan of history. The versions must come
// by key, and each key's from the newest.
type UsageScan struct {
	// Compacted is the compaction point.
	Compacted Revision

	key []byte
	// replaced is the revision of the version of key that came last, which replaced the one that comes next.
	replaced Revision
}

// Take returns the next version's usage, and whether the compaction leaves it.
func (g *UsageScan) Take(kv *KeyValue) (version Usage, kept bool) {
	if !bytes.Equal(kv.Key, g.key) {
		g.key, g.replaced = append(g.key[:0], kv.Key...), 0
	}
	version = Usage{Bytes: kv.Size(), Garbage: g.replaced}
	g.replaced = kv.Modified
	if kv.Deleted() {
		version.Garbage = kv.Modified
	}
	if version.Garbage == 0 {
		version.Keys = 1
	} else {
		version.Dead = version.Bytes
	}
	return version, version.survives(g.Compacted)
}
