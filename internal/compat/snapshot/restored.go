package snapshot

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// ErrNotFresh says that a WAL is not as etcdutl snapshot restore leaves one.
// The database beside it may then lack what only the WAL holds.
var ErrNotFresh = errors.New("not the WAL of a restore")

// A record of etcd's WAL is a kind, a running CRC-32C of the data so far, and its data.
const (
	recordKind, recordSum, recordData = 1, 2, 3

	kindOwner    = 1 // member, cluster
	kindEntry    = 2 // type, term, index, data
	kindVote     = 3 // term, vote, commit
	kindSum      = 4
	kindSnapshot = 5 // index, term

	entryConfChange = 1 // its fourth field is a memberRecord
	// maxRecordBytes is far above any of a restore.
	maxRecordBytes = 1 << 20
)

// RestoredIdentity returns whom etcdutl snapshot restore made a directory for,
// from the first file of its WAL. That holds an entry of term 1 for each
// member, and a snapshot at the last of them. An etcd that runs adds later terms.
func RestoredIdentity(log string) (id datadir.Identity, err error) {
	file, err := os.Open(log)
	if errors.Is(err, fs.ErrNotExist) {
		return id, ErrNotFresh
	}
	if err != nil {
		return id, err
	}
	defer func() { err = cmp.Or(err, file.Close()) }()
	files, err := os.ReadDir(filepath.Dir(log))
	if err != nil {
		return id, err
	}
	if slices.ContainsFunc(files, func(f fs.DirEntry) bool { return filepath.Ext(f.Name()) == ".wal" && f.Name() != filepath.Base(log) }) {
		return id, ErrNotFresh
	}

	var snapshotIndex uint64
	err = readRecords(bufio.NewReader(file), func(kind uint64, m message) error {
		switch {
		case kind == kindOwner:
			id.Node, id.Cluster = raftimpl.NodeID(m[1].number), m[2].number
		case kind == kindEntry && m[1].number == entryConfChange && m[2].number == 1:
			change, err := parseMessage(m[4].bytes)
			var member memberRecord
			if err != nil || json.Unmarshal(change[4].bytes, &member) != nil {
				return ErrNotFresh
			}
			id.Peers = append(id.Peers, datadir.Peer{ID: raftimpl.NodeID(member.ID), Name: member.Name, URLs: member.PeerURLs})
		case kind == kindSnapshot:
			snapshotIndex = m[1].number
		case kind != kindSum && (kind != kindVote || m[1].number != 1):
			return ErrNotFresh
		}
		return nil
	})
	if err != nil {
		return id, fmt.Errorf("reading %q: %w", log, err)
	}
	self := slices.IndexFunc(id.Peers, func(p datadir.Peer) bool { return p.ID == id.Node })
	if self < 0 || snapshotIndex != uint64(len(id.Peers)) {
		return id, ErrNotFresh
	}
	id.Name = id.Peers[self].Name
	slices.SortFunc(id.Peers, func(a, b datadir.Peer) int { return cmp.Compare(a.ID, b.ID) })
	return id, nil
}

// readRecords reads frames up to the zeros that fill the file. A frame is a
// length, whose top byte counts the padding, then a record and that padding.
func readRecords(in io.Reader, visit func(kind uint64, data message) error) error {
	table, sum := crc32.MakeTable(crc32.Castagnoli), uint32(0)
	for {
		var word uint64
		if err := binary.Read(in, binary.LittleEndian, &word); errors.Is(err, io.EOF) || err == nil && word == 0 {
			return nil
		} else if err != nil {
			return err
		}
		size, padding := word<<8>>8, word>>56&7
		if size > maxRecordBytes {
			return ErrNotFresh
		}
		frame := make([]byte, size+padding)
		if _, err := io.ReadFull(in, frame); err != nil {
			return err
		}
		record, err := parseMessage(frame[:size])
		if sum = crc32.Update(sum, table, record[recordData].bytes); err != nil || uint64(sum) != record[recordSum].number {
			return ErrNotFresh
		}
		data, err := parseMessage(record[recordData].bytes)
		if err != nil {
			return ErrNotFresh
		}
		if err := visit(record[recordKind].number, data); err != nil {
			return err
		}
	}
}
