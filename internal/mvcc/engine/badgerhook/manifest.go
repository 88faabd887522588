package badgerhook

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"

	"github.com/dgraph-io/badger/v4/pb"
	"google.golang.org/protobuf/proto"
)

// Badger's manifest is a header and records: a length, a CRC-32C and a change set.
const (
	// scratchVersion marks a manifest that only follows a table list, and is never to be trusted without it.
	scratchVersion = 1
	// manifestHeader is Badger's magic, scratchVersion and Badger's own version.
	manifestHeader    = "Bdgr\x00\x01\x00\x08"
	changeHeaderBytes = 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Levels gives the level of each table, by its ID.
type Levels map[uint64]uint32

// Change is one flush, which removes no table, or one compaction.
type Change struct {
	Added, Removed []uint64
	// Tables are all that there are afterwards. The map is valid during the call that it is given to.
	Tables Levels
}

// manifestReader follows what Badger does to its manifest.
type manifestReader struct {
	// seen and tables are the file and its meaning as of the last change.
	seen   fs.FileInfo
	tables Levels
}

// writeManifest tells Badger of the tables. Nothing depends on it after a crash.
func writeManifest(path string, tables Levels) (m manifestReader, err error) {
	m.tables = Levels{}
	maps.Copy(m.tables, tables)
	var set pb.ManifestChangeSet
	for id, level := range tables {
		set.Changes = append(set.Changes, &pb.ManifestChange{Id: id, Op: pb.ManifestChange_CREATE, Level: level})
	}
	body, err := proto.Marshal(&set)
	if err != nil {
		return m, err
	}
	data := binary.BigEndian.AppendUint32([]byte(manifestHeader), uint32(len(body)))
	data = binary.BigEndian.AppendUint32(data, crc32.Checksum(body, castagnoli))
	if err := os.WriteFile(path, append(data, body...), 0o600); err != nil {
		return m, err
	}
	m.seen, err = os.Stat(path)
	return m, err
}

// follow returns the one change that Badger has made since the last call. Now and
// then Badger does not append that, but writes its outcome to a new file.
func (m *manifestReader) follow(file *os.File) (Change, error) {
	info, err := file.Stat()
	if err != nil {
		return Change{}, err
	}
	from, rewritten := m.seen.Size(), !os.SameFile(info, m.seen)
	if m.seen = info; rewritten {
		from = int64(len(manifestHeader))
	}
	set, err := readChangeSet(file, from, info.Size())
	if err != nil {
		return Change{}, err
	}
	c, named := Change{Tables: m.tables}, map[uint64]bool{}
	for _, change := range set.Changes {
		if change.Op == pb.ManifestChange_DELETE {
			c.Removed = append(c.Removed, change.Id)
			continue
		}
		if _, known := m.tables[change.Id]; !known {
			c.Added = append(c.Added, change.Id)
		}
		m.tables[change.Id], named[change.Id] = change.Level, true
	}
	if rewritten {
		for id := range m.tables {
			if !named[id] {
				c.Removed = append(c.Removed, id)
			}
		}
	}
	for _, id := range c.Removed {
		delete(m.tables, id)
	}
	return c, nil
}

func readChangeSet(file *os.File, from, to int64) (*pb.ManifestChangeSet, error) {
	data := make([]byte, max(to-from, changeHeaderBytes))
	if _, err := file.ReadAt(data, from); err != nil {
		return nil, fmt.Errorf("reading %s: %w", file.Name(), err)
	}
	body, set := data[changeHeaderBytes:], &pb.ManifestChangeSet{}
	if int(binary.BigEndian.Uint32(data)) != len(body) || binary.BigEndian.Uint32(data[4:]) != crc32.Checksum(body, castagnoli) {
		return nil, fmt.Errorf("%s does not end in one whole change", file.Name())
	}
	return set, proto.Unmarshal(body, set)
}
