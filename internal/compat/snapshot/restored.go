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

// ErrNotFresh says that a WAL is not as etcdutl snapshot restore leaves one. An etcd may have run
// on it, so the database beside it may lack writes that only the WAL holds.
var ErrNotFresh = errors.New("not the WAL of a restore")

// A record of etcd's WAL has a kind, a running CRC-32C of the data so far, and its data. The
// comment beside each kind lists the fields of that data.
const (
	recordKind = 1
	recordSum  = 2
	recordData = 3

	kindOwner    = 1 // member, cluster
	kindEntry    = 2 // type, term, index, data
	kindVote     = 3 // term, vote, commit
	kindSum      = 4
	kindSnapshot = 5 // index, term

	entryConfChange = 1 // its fourth field is a memberRecord
	// maxRecordBytes is far above the size of any record that a restore writes.
	maxRecordBytes = 1 << 20
)

// RestoredIdentity returns the member and the cluster that etcdutl snapshot restore made a
// directory for, given the path of the first file of its WAL.
//
// A restore writes an entry of term 1 for each member, and a snapshot record at the last of them.
// Anything else, such as the later terms that a running etcd adds, gives ErrNotFresh.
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
			id.Node = raftimpl.NodeID(m[1].number)
			id.Cluster = m[2].number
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

// readRecords visits a WAL file's records, up to the zeros that fill the rest of it. Each is framed
// by a 64-bit word, whose top byte counts the padding after the record and whose other bytes are
// the record's length.
func readRecords(in io.Reader, visit func(kind uint64, data message) error) error {
	table := crc32.MakeTable(crc32.Castagnoli)
	sum := uint32(0)
	for {
		var word uint64
		if err := binary.Read(in, binary.LittleEndian, &word); errors.Is(err, io.EOF) || err == nil && word == 0 {
			return nil
		} else if err != nil {
			return err
		}
		size := word << 8 >> 8
		padding := word >> 56 & 7
		if size > maxRecordBytes {
			return ErrNotFresh
		}
		frame := make([]byte, size+padding)
		if _, err := io.ReadFull(in, frame); err != nil {
			return err
		}
		record, err := parseMessage(frame[:size])
		sum = crc32.Update(sum, table, record[recordData].bytes)
		if err != nil || uint64(sum) != record[recordSum].number {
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
