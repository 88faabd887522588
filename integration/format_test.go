package integration

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

var sampleToWrite = flag.String("write-sample", "", "a zip file to keep this build's sample data directory in")

// keepRegions stops the regions of a sample, which were split long ago, from merging.
const keepRegions = "--region-merge-bytes=0"

// sampleCompaction is the sample's compaction point.
const sampleCompaction = 10

// writeSample leaves something of every kind in the tables, the checkpoint and the WAL.
// The stored samples were made by it, so what it writes must not change.
func writeSample(t *testing.T, c *harness.Cluster) {
	m, auth := c.Members[0], pb.NewAuthClient(c.Members[0].Conn)
	for half, name := range []string{"flushed", "logged"} {
		c.Run("region", "split", name+"/5")
		for n := range 20 {
			put(t, m, fmt.Sprint(name, "/", n%10), fmt.Sprint("value ", n))
		}
		put(t, m, name+"/large", strings.Repeat("v", 1200<<10))
		put(t, m, name+strings.Repeat("k", 70_000), "of a long key")
		_, err := m.DeleteRange(harness.Context(t), &pb.DeleteRangeRequest{Key: []byte(name + "/4"), RangeEnd: []byte(name + "/7")})
		harness.Check(t, "deleting", err)
		lease, err := m.LeaseGrant(harness.Context(t), &pb.LeaseGrantRequest{ID: int64(1 + half), TTL: 3600})
		harness.Check(t, "granting a lease", err)
		attach(t, m, lease.ID, name+"/leased")
		_, err = auth.RoleAdd(harness.Context(t), &pb.AuthRoleAddRequest{Name: name})
		harness.Check(t, "adding a role", err)
		_, err = auth.UserAdd(harness.Context(t), &pb.AuthUserAddRequest{Name: name, Password: "secret"})
		harness.Check(t, "adding a user", err)
		_, err = auth.UserGrantRole(harness.Context(t), &pb.AuthUserGrantRoleRequest{User: name, Role: name})
		harness.Check(t, "granting a role", err)
		if half == 0 {
			_, err = m.Compact(harness.Context(t), &pb.CompactionRequest{Revision: sampleCompaction, Physical: true})
			harness.Check(t, "compacting", err)
			harness.Eventually(t, "a checkpoint", func() error {
				_, err := os.Stat(m.CheckpointFile())
				return err
			})
			wantEqual(t, "exit status", m.Terminate(), 0)
			m.Restart()
		}
	}
	m.Kill()
}

// describe stands for a version in comparisons, which are slow on megabytes.
func describe(kv *mvccpb.KeyValue) string {
	return fmt.Sprintf("%.20q %x = %x, created %d, modified %d, version %d, lease %d",
		kv.Key, sha256.Sum256(kv.Key), sha256.Sum256(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease)
}

// sample is all that a client can see of one.
type sample struct {
	Revisions    []string
	Events       []string
	Leased       [][][]byte
	Roles        [][]string
	RegionStarts [][]byte
}

func readSample(t *testing.T, c *harness.Cluster) (s sample) {
	m := c.Members[0]
	m.Restart()
	last := put(t, m, "afterwards", "a write")
	for rev := int64(sampleCompaction); rev <= last; rev++ {
		for _, kv := range read(t, m, &pb.RangeRequest{Key: zero, RangeEnd: zero, Revision: rev}).Kvs {
			s.Revisions = append(s.Revisions, fmt.Sprint("at ", rev, ": ", describe(kv)))
		}
	}
	events, err := m.Watch(harness.Context(t))
	harness.Check(t, "watching", err)
	create := &pb.WatchCreateRequest{Key: zero, RangeEnd: zero, StartRevision: sampleCompaction}
	harness.Check(t, "watching", events.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}))
	for seen := int64(0); seen < last; {
		response, err := events.Recv()
		harness.Check(t, "receiving events", err)
		for _, e := range response.Events {
			s.Events, seen = append(s.Events, fmt.Sprint(e.Type, " ", describe(e.Kv))), e.Kv.ModRevision
		}
	}
	for half, name := range []string{"flushed", "logged"} {
		user, err := pb.NewAuthClient(m.Conn).UserGet(harness.Context(t), &pb.AuthUserGetRequest{Name: name})
		harness.Check(t, "reading a user", err)
		s.Roles, s.Leased = append(s.Roles, user.Roles), append(s.Leased, timeToLive(t, m, int64(1+half)).Keys)
	}
	c.AwaitRegions("three regions", func(regions []harness.Region) error {
		s.RegionStarts = nil
		for _, r := range regions {
			s.RegionStarts = append(s.RegionStarts, r.Start)
		}
		if len(regions) != 3 {
			return fmt.Errorf("there are %d", len(regions))
		}
		return nil
	})
	return s
}

func unpackSample(t *testing.T, name, dir string) {
	t.Helper()
	stored, err := zip.OpenReader(filepath.Join("testdata", name))
	harness.Check(t, "opening "+name, err)
	harness.Check(t, "unpacking "+name, errors.Join(os.CopyFS(dir, stored), stored.Close()))
}

func TestTheDirectoriesOfReleasedFormatsOpenWhole(t *testing.T) {
	fresh := start(t, 1, "--snapshot-count=10", keepRegions)
	if writeSample(t, fresh); *sampleToWrite != "" {
		var zipped bytes.Buffer
		w := zip.NewWriter(&zipped)
		harness.Check(t, "packing the sample", errors.Join(w.AddFS(os.DirFS(fresh.Members[0].Dir)), w.Close()))
		harness.Check(t, "writing the sample", os.WriteFile(*sampleToWrite, zipped.Bytes(), 0o600))
	}
	want := readSample(t, fresh)

	for _, name := range []string{"format-1.zip"} {
		c := harness.Configure(t, harness.Subject(t), 1, keepRegions)
		unpackSample(t, name, c.Members[0].Dir)
		wantEqual(t, name, readSample(t, c), want)
	}
}
