package backup

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
)

var founder = datadir.Identity{Cluster: 1, Node: 2, Name: "a", Peers: []datadir.Peer{{ID: 2, Name: "a"}, {ID: 3, Name: "b"}}}

type listedSource struct {
	contents Contents
	versions []mvcc.KeyValue
	failure  error
}

func (c *listedSource) Contents() Contents { return c.contents }

func (c *listedSource) Versions(_ context.Context, visit func(*mvcc.KeyValue) error) error {
	for _, kv := range c.versions {
		if err := visit(&kv); err != nil {
			return err
		}
	}
	return c.failure
}

func sampleSource() *listedSource {
	return &listedSource{contents: Contents{Revision: 4, Compacted: 3}, versions: []mvcc.KeyValue{
		{Key: []byte("a"), Created: 2, Modified: 2, Version: 1},
		{Key: []byte("b"), Created: 4, Modified: 4, Version: 1},
	}}
}

func memoryStore(t *testing.T) *mvcc.Store {
	store, err := mvcc.OpenStore(simengine.New(batchBytes))
	must(t, err)
	return store
}

func restoreInMemory(t *testing.T, source Source, id datadir.Identity) (uint64, error) {
	dir, err := disk.OpenDir(t.TempDir())
	must(t, err)
	return writeFounder(t.Context(), source, id, memoryStore(t), dir)
}

func TestTheClusterIDCoversAllThatIsRestored(t *testing.T) {
	same, err := restoreInMemory(t, sampleSource(), founder)
	must(t, err)
	other, source := founder, sampleSource()
	other.Node, other.Name, source.contents.Applied.Index, source.contents.Members = 3, "b", 9, []journal.Member{{ID: 9}}
	if got, err := restoreInMemory(t, source, other); err != nil || got != same {
		t.Fatalf("another founder got cluster %x, error %v, want %x", got, err, same)
	}

	for what, change := range map[string]func(*listedSource, *datadir.Identity){
		"flags":      func(_ *listedSource, id *datadir.Identity) { id.Cluster++ },
		"value":      func(c *listedSource, _ *datadir.Identity) { c.versions[0].Value = mvcc.PlainValue([]byte("x")) },
		"compaction": func(c *listedSource, _ *datadir.Identity) { c.contents.Compacted = 4 },
		"lease":      func(c *listedSource, _ *datadir.Identity) { c.contents.Leases = []Lease{{1, 5}} },
		"alarm":      func(c *listedSource, _ *datadir.Identity) { c.contents.Alarms = []journal.Alarm{{Member: 1, Type: 1}} },
		"auth":       func(c *listedSource, _ *datadir.Identity) { c.contents.Auth.Enabled = true },
		"user": func(c *listedSource, _ *datadir.Identity) {
			c.contents.Auth.Users = []*authpb.User{{Name: []byte("u")}}
		},
		"role": func(c *listedSource, _ *datadir.Identity) {
			c.contents.Auth.Roles = []*authpb.Role{{Name: []byte("r")}}
		},
	} {
		source, id := sampleSource(), founder
		change(source, &id)
		if got, err := restoreInMemory(t, source, id); err != nil || got == same {
			t.Errorf("with another %s: got cluster %x, error %v", what, got, err)
		}
	}
}

func TestAFailedRestoreLeavesNothing(t *testing.T) {
	for want, change := range map[string]func(*listedSource){
		"unplugged":                     func(c *listedSource) { c.failure = errors.New("unplugged") },
		"revision 4 follows revision 2": func(c *listedSource) { c.contents.Compacted = 2 },
		"revision 2 follows revision 4": func(c *listedSource) { slices.Reverse(c.versions) },
		"ends at revision 4, not 5":     func(c *listedSource) { c.contents.Revision = 5 },
		"above the highest":             func(c *listedSource) { c.contents.Revision = MaxRevision + 1 },
	} {
		source, parent := sampleSource(), t.TempDir()
		change(source)
		_, err := Restore(t.Context(), source, Target{DataDir: filepath.Join(parent, "data"), Identity: founder})
		if files, _ := os.ReadDir(parent); err == nil || !strings.Contains(err.Error(), want) || len(files) > 0 {
			t.Errorf("got error %v and files %v, want %q and none", err, files, want)
		}
	}
}

// Some values fill a batch, so that what a write replaces is found now in the store and now in memory.
func TestLoaderFindsWhatEachWriteReplaces(t *testing.T) {
	large := make([]byte, batchBytes)
	for seed := range uint64(10) {
		random, store := rand.New(rand.NewPCG(seed, 0)), memoryStore(t)
		var got, want []string
		line := func(w *mvcc.Write) string {
			return fmt.Sprint(w.Modified, string(w.Key), w.Size(), w.Version, w.ReplacedSize, w.ReplacedLease)
		}
		l := newLoader(store, func(c mvcc.Change) error {
			for i := range c.Writes {
				got = append(got, line(&c.Writes[i]))
			}
			return nil
		})
		live := map[string]mvcc.KeyValue{}
		for rev := mvcc.Revision(2); rev < 100; rev++ {
			var last []mvcc.KeyValue
			for range 1 + random.IntN(4) {
				kv := mvcc.KeyValue{Key: fmt.Append(nil, random.IntN(6)), Modified: rev}
				if random.IntN(3) > 0 {
					kv.Created, kv.Version, kv.Lease, kv.Value = rev, 1, mvcc.LeaseID(random.IntN(3)), mvcc.PlainValue(large[:random.IntN(50)])
					if random.IntN(40) == 0 {
						kv.Value = mvcc.PlainValue(large)
					}
				}
				must(t, l.add(&kv))
				last = append(slices.DeleteFunc(last, func(old mvcc.KeyValue) bool { return string(old.Key) == string(kv.Key) }), kv)
			}
			for _, kv := range last {
				old := live[string(kv.Key)]
				want = append(want, line(&mvcc.Write{KeyValue: kv, ReplacedSize: old.Size(), ReplacedLease: old.Lease}))
				live[string(kv.Key)] = kv
				if kv.Deleted() {
					delete(live, string(kv.Key))
				}
			}
		}
		must(t, l.finish())
		if !slices.Equal(got, want) {
			t.Fatalf("seed %d:\n got %q\nwant %q", seed, got, want)
		}
	}
}
