package snapshot

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type listedCut struct {
	contents backup.Contents
	versions []mvcc.KeyValue
}

func (c listedCut) Contents() backup.Contents { return c.contents }

func (c listedCut) Versions(_ context.Context, visit func(*mvcc.KeyValue) error) error {
	for _, kv := range c.versions {
		if err := visit(&kv); err != nil {
			return err
		}
	}
	return nil
}

func randomCut(random *rand.Rand, revisions int) (c listedCut) {
	c.contents = backup.Contents{
		Revision: 1 + mvcc.Revision(revisions), Compacted: mvcc.Revision(random.IntN(revisions+3) - 1),
		Members: []journal.Member{{ID: 1, Name: "a"}, {ID: 1 << 63, Learner: true}},
		Alarms:  []journal.Alarm{{Member: 1 << 63, Type: pb.AlarmType_NOSPACE}},
		Leases:  []backup.Lease{{ID: 5, TTL: 60}, {ID: -5, TTL: 9_000_000_000}},
		Auth: auth.Tables{
			Enabled: random.IntN(2) == 0, Revision: 1 + random.Uint64N(9),
			Users: []*authpb.User{{Name: []byte("root"), Password: []byte("hash"), Roles: []string{"r"}}},
			Roles: []*authpb.Role{{Name: []byte("r"), KeyPermission: []*authpb.Permission{{Key: []byte("a"), RangeEnd: []byte{0}}}}},
		},
	}
	for rev := mvcc.Revision(2); rev <= c.contents.Revision; rev++ {
		writes := 1 + random.IntN(3)
		if rev <= c.contents.Compacted {
			writes--
		}
		for _, key := range random.Perm(20)[:writes] {
			kv := mvcc.KeyValue{Key: []byte{byte(key)}, Modified: rev}
			if random.IntN(4) > 0 {
				kv.Created, kv.Version, kv.Lease = 2, 1+random.Int64N(5), mvcc.LeaseID(5*(random.IntN(3)-1))
				kv.Value = mvcc.PlainValue(bytes.Repeat([]byte{byte(rev)}, []int{0, 300, 2 * pageBytes}[random.IntN(21)/10]))
			}
			c.versions = append(c.versions, kv)
		}
	}
	return c
}

func encode(t *testing.T, source backup.Source) (file []byte) {
	t.Helper()
	draft, err := Build(t.Context(), source, &backup.Scratch{Dir: t.TempDir()})
	must(t, err)
	must(t, draft.Send(func(chunk []byte, _ int64) error {
		file = append(file, chunk...)
		return nil
	}))
	must(t, draft.Close())
	return file
}

func store(t *testing.T, file []byte) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "snapshot.db")
	must(t, os.WriteFile(path, file, 0o600))
	return path
}

// describe lists everything in a source that a restore keeps.
func describe(source backup.Source) (lines []string, err error) {
	c := source.Contents()
	lines = []string{fmt.Sprint(c.Revision, c.Compacted, c.Alarms, c.Leases, c.Auth)}
	err = source.Versions(context.Background(), func(kv *mvcc.KeyValue) error {
		lines = append(lines, fmt.Sprintf("%q=%s %d/%d v%d %d", kv.Key, expect.Must(kv.Value.Bytes()), kv.Created, kv.Modified, kv.Version, kv.Lease))
		return nil
	})
	return lines, err
}

func load(t *testing.T, path string, checksum Checksum, bump uint64) ([]string, error) {
	f, err := Open(t.Context(), path, Options{Checksum: checksum, LockTimeout: time.Millisecond})
	if err != nil {
		return nil, err
	}
	defer func() { must(t, f.Close()) }()
	if _, err := f.Status(t.Context()); err != nil {
		return nil, err
	}
	source, err := f.Source(t.Context(), bump)
	if err != nil {
		return nil, err
	}
	lines, err := describe(source)
	if err != nil {
		t.Fatalf("a source that passed its checks failed with %v", err)
	}
	return lines, nil
}

func TestACutComesBackFromItsFile(t *testing.T) {
	for seed := range uint64(60) {
		source := randomCut(rand.New(rand.NewPCG(seed, 0)), int(seed%20*seed%200))
		if seed == 1 {
			source = randomCut(rand.New(rand.NewPCG(seed, 0)), 3*commitBytes/1000)
		}
		want, _ := describe(source)
		got, err := load(t, store(t, encode(t, source)), ChecksumRequired, 0)
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("seed %d: error %v\n got %.80q\nwant %.80q", seed, err, got[:min(len(got), 20)], want[:min(len(want), 20)])
		}
	}
}

// Without the checksum not all damage can be noticed, but none may crash or hang the reader.
func TestDamageIsSurvived(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	whole := encode(t, randomCut(random, 40))
	path, refused := store(t, nil), 0
	const rounds = 2000
	for round := range rounds {
		file := slices.Clone(whole)
		// The start of a page has its header and its elements.
		at := random.IntN(len(file)/pageBytes)*pageBytes + random.IntN([]int{16, 64, 1024}[random.IntN(3)])
		switch round % 4 {
		case 0:
			file = file[:at]
		case 1:
			binary.NativeEndian.PutUint64(file[at&^7:], random.Uint64N(uint64(len(file)/pageBytes)))
		default:
			file[at] ^= 1 << random.IntN(8)
		}
		must(t, os.WriteFile(path, file, 0o600))
		if _, err := load(t, path, ChecksumRequired, 0); err == nil && !bytes.Equal(file, whole) {
			t.Fatalf("round %d: damage at byte %d passed the checksum", round, at)
		}
		if _, err := load(t, path, ChecksumIgnored, 0); err != nil {
			refused++
		} else if round%4 == 0 {
			t.Fatalf("round %d: a file cut at byte %d was taken", round, at)
		}
	}
	if refused < rounds/3 {
		t.Errorf("only %d of %d damaged files were refused", refused, rounds)
	}
}

func TestWhatEtcdMayLeaveInAFile(t *testing.T) {
	source := listedCut{contents: backup.Contents{Revision: 6, Compacted: 3}}
	for rev := mvcc.Revision(2); rev <= 6; rev++ {
		source.versions = append(source.versions, mvcc.KeyValue{Key: []byte("k"), Created: 2, Modified: rev, Version: int64(rev - 1)})
	}
	whole := encode(t, source)
	entry := func(rev mvcc.Revision) string { return string(revisionKey(rev, 0, false)) }
	const gone = "gone"
	for _, c := range []struct {
		name, bucket, key, value string
		bump                     uint64
		want                     string // the revision and the compaction point, or an error
	}{
		{"an unfinished compaction", bucketMeta, metaScheduled, entry(5), 0, "6 5 "},
		{"a compacted deletion at the last revision", bucketMeta, metaFinished, entry(7), 0, "7 7 "},
		{"a bump after compacted deletions", bucketMeta, metaFinished, entry(20), 10, "30 30 "},
		{"nothing at the compaction point", bucketKeys, entry(3), gone, 0, "6 3 "},
		{"a gap", bucketKeys, entry(5), gone, 0, "lacks revision 5"},
		{"an empty entry in the history", bucketKeys, entry(6), "", 0, "lacks revision 6"},
		{"a gap that a bump covers", bucketKeys, entry(5), gone, 10, "16 16 "},
		{"no version", bucketMeta, metaVersion, gone, 0, "6 3 "},
		{"a newer version", bucketMeta, metaVersion, "3.8.0", 0, "newer than this build"},
		{"a bad key", bucketKeys, "x", "", 0, "malformed"},
		{"a bad value", bucketKeys, entry(4), "\xff", 0, "revision 4 is malformed"},
		{"a bad lease", bucketLeases, "x", "", 0, "lease is malformed"},
		{"a bad switch for auth", bucketAuth, authEnabled, "\x03", 0, "auth is malformed"},
		{"too high a revision", bucketMeta, metaFinished, entry(backup.MaxRevision + 1), 0, "above the highest"},
	} {
		path := store(t, whole)
		db, err := bbolt.Open(path, 0, &bbolt.Options{NoSync: true})
		must(t, err)
		must(t, db.Update(func(tx *bbolt.Tx) error {
			if c.value == gone {
				return tx.Bucket([]byte(c.bucket)).Delete([]byte(c.key))
			}
			return tx.Bucket([]byte(c.bucket)).Put([]byte(c.key), []byte(c.value))
		}))
		if _, err := load(t, path, ChecksumIgnored, 0); err == nil || !strings.Contains(err.Error(), "in use") {
			t.Fatalf("while the file is being written: got error %v", err)
		}
		must(t, db.Close())
		got, err := load(t, path, ChecksumIgnored, c.bump)
		if err == nil && !strings.HasPrefix(got[0], c.want) || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %q, error %v, want %q", c.name, got, err, c.want)
		}
	}
}

func TestEveryNameThatAuthTakesFitsInAFile(t *testing.T) {
	var users *auth.Store
	for _, length := range []int{bbolt.MaxKeySize, bbolt.MaxKeySize + 1} {
		name := strings.Repeat("n", length)
		for _, req := range []*pb.InternalRaftRequest{
			{AuthUserAdd: &pb.AuthUserAddRequest{Name: name}}, {AuthRoleAdd: &pb.AuthRoleAddRequest{Name: name}},
		} {
			if change, err := users.Decide(req); err == nil {
				users = users.Apply(change)
			}
		}
	}
	encode(t, listedCut{contents: backup.Contents{Revision: 1, Auth: users.Tables()}})
	if u, r := len(users.Users()), len(users.Roles()); u != 1 || r != 1 {
		t.Errorf("there are %d users and %d roles, want one of each", u, r)
	}
}
