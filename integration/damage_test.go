package integration

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	preciousKeys = 50
	logEmptied   = "emptied this node's damaged store, to refill it from the others"
)

func preciousKey(n int) string   { return fmt.Sprintf("precious/%02d/key", n) }
func preciousValue(n int) string { return fmt.Sprintf("the value of number %02d", n) }

// fillTables leaves m stopped, with the precious keys in its table files.
func fillTables(t *testing.T, m *harness.Member) {
	for n := range preciousKeys {
		put(t, m, preciousKey(n), preciousValue(n))
	}
	// A physical compaction returns once the regions have all before it.
	_, err := m.Compact(harness.Context(t), &pb.CompactionRequest{Revision: 1, Physical: true})
	harness.Check(t, "compacting", err)
	harness.Eventually(t, "the keys to reach a table", func() error {
		_, _, err := tableWith(m, preciousValue(preciousKeys-1))
		return err
	})
	wantEqual(t, "exit status", m.Terminate(), 0)
}

func tableWith(m *harness.Member, text string) (path string, data []byte, err error) {
	paths, err := filepath.Glob(filepath.Join(m.StoreFolder(), "*.sst"))
	for _, path := range paths {
		if data, err := os.ReadFile(path); err == nil && bytes.Contains(data, []byte(text)) {
			return path, data, nil
		}
	}
	return "", nil, errors.Join(err, fmt.Errorf("no table has %q", text))
}

// flipByte changes the byte that at picks, in the table that has the seventh value.
func flipByte(t *testing.T, m *harness.Member, at func(table []byte, value int) int) {
	path, data, err := tableWith(m, preciousValue(7))
	harness.Check(t, "finding a table", err)
	offset := at(data, bytes.Index(data, []byte(preciousValue(7))))
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	harness.Check(t, "opening a table", err)
	_, err = file.WriteAt([]byte{^data[offset]}, int64(offset))
	harness.Check(t, "flipping a byte", errors.Join(err, file.Close()))
}

func inValue(_ []byte, value int) int   { return value + 3 }
func inKey(table []byte, value int) int { return bytes.LastIndex(table[:value], []byte("/key")) + 1 }
func inIndex(table []byte, _ int) int   { return len(table) - 30 }

// readPrecious fails the test over a wrong answer, and returns any error.
func readPrecious(t *testing.T, m *harness.Member, keys ...int) error {
	for _, n := range keys {
		got, err := m.Range(harness.Context(t), &pb.RangeRequest{Key: []byte(preciousKey(n))})
		if err != nil {
			return err
		}
		if len(got.Kvs) != 1 || string(got.Kvs[0].Value) != preciousValue(n) {
			t.Fatalf("%s read %q as %v", m.Name, preciousKey(n), got.Kvs)
		}
	}
	return nil
}

func alarmsOf(t *testing.T, m *harness.Member) []*pb.AlarmMember {
	got, err := m.Alarm(harness.Context(t), &pb.AlarmRequest{})
	harness.Check(t, "listing the alarms", err)
	return got.Alarms
}

func TestAFlippedByteIsRepairedAndNeverRead(t *testing.T) {
	for name, test := range map[string]struct {
		at              func([]byte, int) int
		running, unread bool
	}{
		"a key, while stopped":     {at: inKey},
		"the index, while stopped": {at: inIndex},
		"a value that is read":     {at: inValue, running: true},
		"a value that is not read": {at: inValue, running: true, unread: true},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t, 3, eagerTrimming...)
			victim, other := c.Members[0], c.Members[1]
			fillTables(t, victim)
			if test.unread {
				victim.Flags["--corrupt-check-time"] = "1s"
			}
			if test.running {
				victim.Restart()
			}
			if flipByte(t, victim, test.at); !test.running {
				victim.Start()
			}
			harness.Eventually(t, "a refill", func() error {
				put(t, other, "meanwhile", "writes go on")
				if !test.unread {
					// The member closes its ports while it changes its store.
					if err := readPrecious(t, victim, 6, 7, 8); err != nil && status.Code(err) != codes.Unavailable {
						t.Fatalf("reading: %v", err)
					}
				}
				if victim.Logged(logEmptied) == 0 || victim.Logged("installed a region snapshot") == 0 {
					return errors.New("not yet")
				}
				return nil
			})
			victim.AwaitReady()
			wantEqual(t, "alarms", len(alarmsOf(t, other)), 0)
			_, err := os.Stat(victim.MemberPath("damaged"))
			wantEqual(t, "whether the damaged files were kept", err == nil, strings.Contains(name, "index"))

			// It must now have everything itself, through a restart too.
			victim.Kill()
			victim.Restart()
			want := history(t, other)
			wantEqual(t, "events", len(history(t, victim)), len(want))
			for _, m := range c.Except(victim) {
				m.Kill()
			}
			all := read(t, victim, &pb.RangeRequest{Key: []byte("precious/"), RangeEnd: []byte("precious0"), Serializable: true})
			wantEqual(t, "keys", len(all.Kvs), preciousKeys)
			wantEqual(t, "the damaged value", string(all.Kvs[7].Value), preciousValue(7))
			wantEqual(t, "refills", victim.Logged(logEmptied), 1)
		})
	}
}

func TestADamagedValueIsMendedWithoutARefill(t *testing.T) {
	t.Run("that is read", func(t *testing.T) { wantValueMended(t, true) })
	t.Run("that is not read", func(t *testing.T) { wantValueMended(t, false) })
}

func wantValueMended(t *testing.T, isRead bool) {
	const mended = "mended a damaged value from another replica; check the disk"
	value := harness.Noise("precious", 20_000)
	c := start(t, 3, eagerTrimming...)
	victim := c.Members[0]
	put(t, victim, "precious/large", string(value))
	fillTables(t, victim)
	paths, err := filepath.Glob(filepath.Join(victim.StoreFolder(), "*.val"))
	harness.Check(t, "listing the value files", err)
	wantEqual(t, "value files", len(paths), 1)
	intact, err := os.ReadFile(paths[0])
	harness.Check(t, "reading the value file", err)
	damaged := bytes.Clone(intact)
	clear(damaged[bytes.Index(damaged, value)+5000:][:sectorBytes])
	harness.Check(t, "damaging the value file", os.WriteFile(paths[0], damaged, 0o600))
	if !isRead {
		victim.Flags["--corrupt-check-time"] = "1s"
	}
	victim.Restart()

	wantWhole := func() {
		all := read(t, victim, &pb.RangeRequest{Key: []byte("precious/"), RangeEnd: []byte("precious0"), Serializable: true}).Kvs
		wantEqual(t, "keys", len(all), preciousKeys+1)
		wantEqual(t, "the value is whole", bytes.Equal(all[preciousKeys].Value, value), true)
	}
	if isRead {
		awaitSamples(t, victim.Web(), samples{"hmetcd_tail_bytes": 0})
		wantWhole()
	}
	awaitLogged(t, victim, mended)
	now, err := os.ReadFile(paths[0])
	harness.Check(t, "reading the value file", err)
	wantEqual(t, "the file is as it was", bytes.Equal(now, intact), true)
	wantEqual(t, "alarms", len(alarmsOf(t, victim)), 0)
	for _, m := range c.Except(victim) {
		m.Kill()
	}
	wantWhole()
	wantEqual(t, "refills", victim.Logged(logEmptied), 0)
}

func TestASoleMemberRaisesCorruptAndKeepsItsFiles(t *testing.T) {
	c := start(t, 1, eagerTrimming...)
	m := c.Members[0]
	fillTables(t, m)
	m.Restart()
	// The restart replays the journal into the tail, which has the key undamaged until it is trimmed.
	awaitSamples(t, m.Web(), samples{"hmetcd_tail_bytes": 0})
	flipByte(t, m, inValue)
	wantError(t, "reading the damaged key", readPrecious(t, m, 7), rpctypes.ErrGRPCCorrupt)
	harness.Check(t, "reading other keys", readPrecious(t, m, 0, preciousKeys-1))
	harness.Eventually(t, "the alarm", func() error {
		if !slices.ContainsFunc(alarmsOf(t, m), func(a *pb.AlarmMember) bool { return a.Alarm == pb.AlarmType_CORRUPT }) {
			return errors.New("not yet")
		}
		return nil
	})
	_, err := m.Put(harness.Context(t), &pb.PutRequest{Key: []byte("k")})
	wantError(t, "writing", err, rpctypes.ErrGRPCCorrupt)

	m.Kill()
	path, table, err := tableWith(m, preciousValue(8))
	harness.Check(t, "finding a table", err)
	harness.Check(t, "cutting it short", os.Truncate(path, int64(len(table)-1)))
	refused := m.Attempt()
	wantEqual(t, "exit status", refused.Wait(), 1)
	if said := refused.Stderr.String(); !strings.Contains(said, filepath.Base(path)) {
		t.Errorf("the refusal does not name the table: %s", said)
	}
	_, _, err = tableWith(m, preciousValue(8))
	harness.Check(t, "finding the table again", err)
}
