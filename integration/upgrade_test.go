package integration

// These tests know nothing of any format. They compare what clients see of the released build and of this one.

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	releasedRegions = 24
	largeValueBytes = 1200 << 10
)

// startReleased runs three members, each with its WAL in another kind of place, and a store that
// holds regions. Auth is on, and the cluster's clients are root.
func startReleased(t *testing.T, flags ...string) *harness.Cluster {
	t.Helper()
	c := harness.Configure(t, harness.Released(t), 3, append(flags, cheapHashes, keepRegions, "--region-replicas=3", "--snapshot-count=100")...)
	c.Members[1].Flags["--wal-dir"] = t.TempDir()
	c.Members[2].Flags["--wal-dir"] = filepath.Join(c.Members[2].Dir, "wal")
	c.StartAll()
	store := c.StartStore("s")
	for n := 1; n < releasedRegions; n++ {
		c.Run("region", "split", regionKey(n, ""))
	}
	for n, r := range c.Regions() {
		if n%2 == 0 {
			c.Run("region", "move", fmt.Sprint(r.ID), "--from", c.Member(n).Name, "--to", store.Name)
		}
	}
	enableAuth(t, c.Members[0])
	c.LogIn("root", authPassword)
	return c
}

func regionKey(region int, name string) string { return fmt.Sprintf("region/%02d/%s", region, name) }

// someValue gives values that compress and values that do not.
func someValue(r *rand.Rand, size int) []byte {
	if r.IntN(2) == 0 {
		return bytes.Repeat(fmt.Appendf(nil, "%016x", r.Uint64()), size/16+1)[:size]
	}
	value := make([]byte, size)
	for i := range value {
		value[i] = byte(r.Uint32())
	}
	return value
}

// writeEverywhere writes, overwrites and deletes in every region, and adds a lease and a user.
func writeEverywhere(t *testing.T, c *harness.Cluster, round int) {
	t.Helper()
	r, m := rand.New(rand.NewPCG(uint64(round), 0)), c.Member(round)
	var leased []string
	for region := range releasedRegions {
		for n, size := range []int{0, 30, 700, 12 << 10, 30, 100 << 10} {
			put(t, c.Member(n), regionKey(region, fmt.Sprint(r.IntN(8))), string(someValue(r, size)))
		}
		if region%8 == round {
			put(t, m, regionKey(region, "large"), string(someValue(r, largeValueBytes)))
		}
		_, err := m.DeleteRange(harness.Context(t), &pb.DeleteRangeRequest{Key: []byte(regionKey(region, fmt.Sprint(r.IntN(8))))})
		harness.Check(t, "deleting", err)
		leased = append(leased, regionKey(region, fmt.Sprint("leased/", round)))
	}
	put(t, m, regionKey(round, strings.Repeat("long", 20_000)), "of a long key")
	attach(t, m, grant(t, m, 3600), leased...)
	auth, name := pb.NewAuthClient(m.Conn), fmt.Sprint("user-", round)
	_, err := auth.UserAdd(harness.Context(t), &pb.AuthUserAddRequest{Name: name, Password: authPassword})
	harness.Check(t, "adding a user", err)
	_, err = auth.UserGrantRole(harness.Context(t), &pb.AuthUserGrantRoleRequest{User: name, Role: "ann"})
	harness.Check(t, "granting a role", err)
}

// arrangement is what holdings leaves out, a line for each thing.
type arrangement struct{ Auth, Regions, Nodes []string }

func arrangementOf(t *testing.T, c *harness.Cluster) (a arrangement) {
	t.Helper()
	ctx, auth := harness.Context(t), pb.NewAuthClient(c.Members[0].Conn)
	status, err := auth.AuthStatus(ctx, &pb.AuthStatusRequest{})
	harness.Check(t, "asking about auth", err)
	a.Auth = []string{fmt.Sprint("enabled ", status.Enabled, " at revision ", status.AuthRevision, " in cluster ", status.Header.ClusterId)}
	users, err := auth.UserList(ctx, &pb.AuthUserListRequest{})
	harness.Check(t, "listing users", err)
	for _, name := range users.Users {
		user, err := auth.UserGet(ctx, &pb.AuthUserGetRequest{Name: name})
		harness.Check(t, "reading a user", err)
		logIn(t, anonymous(t, c.Members[0]), name)
		a.Auth = append(a.Auth, fmt.Sprint("user ", name, user.Roles))
	}
	roles, err := auth.RoleList(ctx, &pb.AuthRoleListRequest{})
	harness.Check(t, "listing roles", err)
	for _, name := range roles.Roles {
		role, err := auth.RoleGet(ctx, &pb.AuthRoleGetRequest{Role: name})
		harness.Check(t, "reading a role", err)
		for _, p := range role.Perm {
			a.Auth = append(a.Auth, fmt.Sprintf("role %s: %v from %q to %q", name, p.PermType, p.Key, p.RangeEnd))
		}
	}
	// Where the replicas are is the placement driver's to change.
	for _, r := range c.Regions() {
		a.Regions = append(a.Regions, fmt.Sprintf("%d from %q to %q", r.ID, r.Start, r.End))
	}
	for _, n := range c.Nodes() {
		a.Nodes = append(a.Nodes, fmt.Sprint(n.ID, " ", n.Name, " ", n.Kind, " ", n.PeerURLs))
	}
	return a
}

// anonymous returns a way to call a member without root's token.
func anonymous(t *testing.T, m *harness.Member) *harness.Member {
	return &harness.Member{Name: m.Name, Stubs: harness.Dial(t, m.ClientAddress)}
}

// wantNoDamage keeps a node that lost its files, and took them again from the others, from passing for one that opened them.
func wantNoDamage(t *testing.T, c *harness.Cluster) {
	t.Helper()
	for _, node := range slices.Concat(c.Members, c.Stores) {
		for _, line := range node.LogLines() {
			if strings.Contains(line, "damage") || strings.Contains(line, "refill") {
				t.Errorf("%s logged %s", node.Name, line)
			}
		}
	}
}

func TestDirectoriesThatTheReleasedBuildWasKilledInOpenWhole(t *testing.T) {
	t.Parallel()
	c := startReleased(t)
	store, nodes := c.Stores[0], slices.Concat(c.Members, c.Stores)

	// A clean stop puts the first writes in the tables. The last ones are only in the logs.
	writeEverywhere(t, c, 0)
	compacted := revisionOf(t, c.Members[0]) - 40
	compact(t, c.Members[0], compacted)
	for _, node := range nodes {
		wantEqual(t, "exit status of "+node.Name, node.Terminate(), 0)
		node.Start()
		c.StartAll()
	}
	writeEverywhere(t, c, 1)
	writeEverywhere(t, c, 2)
	wantArranged, want := arrangementOf(t, c), holdingsOf(t, c.Members[0], compacted)
	last := put(t, c.Leader(), regionKey(0, "last"), "acknowledged just before the kill")
	c.KillAll()
	store.Kill()

	// One migration stops half way, at a file where it needs a folder.
	stopped := c.Members[0]
	harness.Check(t, "obstructing", errors.Join(os.MkdirAll(filepath.Join(stopped.Dir, "damaged", "1"), 0o700),
		os.Mkdir(stopped.MemberPath(), 0o700), os.WriteFile(stopped.MemberPath("damaged"), nil, 0o600)))
	stopped.Use(harness.Subject(t))
	wantFailure(t, stopped, "nothing is lost")
	t.Log("half way, the released build says:", wantRefusedBy(t, harness.Released(t), stopped))
	wantRefusedBy(t, harness.Etcd(t), configure(t, "--data-dir="+stopped.Dir))
	harness.Check(t, "making way", os.Remove(stopped.MemberPath("damaged")))

	c.Use(harness.Subject(t))
	for _, node := range nodes {
		node.Use(harness.Subject(t))
	}
	wantWhole := func(when, logged string) {
		t.Helper()
		store.Start()
		c.StartAll()
		c.AwaitState(store, "up")
		for _, node := range nodes {
			awaitLogged(t, node, logged)
		}
		for _, m := range c.Members {
			got := holdingsOf(t, m, compacted)
			kv := get(t, m, regionKey(0, "last"))
			wantEqual(t, "the last write", fmt.Sprint(kv.GetModRevision(), string(kv.GetValue())), fmt.Sprint(last, "acknowledged just before the kill"))
			got.Revision, got.Events = got.Revision-1, got.Events[:len(got.Events)-1]
			got.Latest = slices.DeleteFunc(got.Latest, func(line string) bool { return line == describeVersion(kv) })
			wantHoldings(t, "on "+m.Name+" "+when, got, want)
		}
		wantEqual(t, "users, regions and nodes "+when, arrangementOf(t, c), wantArranged)
		c.KillAll()
		store.Kill()
	}
	// Each node converts one region a second, so the second kill comes in the middle of that.
	wantWhole("after the migration", "converting the data that an earlier release stored")
	for _, node := range nodes {
		t.Log("of", node.Name, "the released build says:", wantRefusedBy(t, harness.Released(t), node))
	}
	wantWhole("after a second kill and the rest of the conversion", "converted the data that an earlier release stored")
	wantWhole("after a third kill", "")

	// Without its first member, the cluster needs the store's replicas for a quorum.
	store.Start()
	c.StartAll()
	c.Members[0].Kill()
	survivor := c.Leader()
	ann := anonymous(t, survivor)
	wantAnnsRights(logIn(t, ann, "user-2"), t, ann)
	leases, err := survivor.LeaseLeases(harness.Context(t), &pb.LeaseLeasesRequest{})
	harness.Check(t, "listing leases", err)
	before := len(keysAt(t, survivor, 0))
	for _, lease := range leases.Leases {
		_, err := survivor.LeaseRevoke(harness.Context(t), &pb.LeaseRevokeRequest{ID: lease.ID})
		harness.Check(t, "revoking a lease", err)
	}
	wantEqual(t, "keys that went with the leases", before-len(keysAt(t, survivor, 0)), 3*releasedRegions)
	// A physical compaction waits for every region.
	compact(t, survivor, revisionOf(t, survivor))
	wantNoDamage(t, c)
}

// clusterFormat is 1 on the released build, which has no such gauge.
func clusterFormat(t *testing.T, m *harness.Member) string {
	t.Helper()
	_, rest, _ := strings.Cut(m.Web().Get("/metrics").Body, "\nhmetcd_cluster_format ")
	value, _, _ := strings.Cut(rest, "\n")
	return cmp.Or(value, "1")
}

func TestAClusterUpgradesOneNodeAtATimeUnderLoad(t *testing.T) {
	t.Parallel()
	for _, storeFirst := range []bool{false, true} {
		t.Run(fmt.Sprint("store first ", storeFirst), func(t *testing.T) {
			c := startReleased(t)
			writeEverywhere(t, c, 0)
			arranged, load := arrangementOf(t, c), startUpgradeLoad(t, c)

			// With the leader first, the released build leads this one. With the leader last, a follower is the last to lag.
			leader := c.Leader()
			order := slices.Concat([]*harness.Member{leader}, c.Except(leader), c.Stores)
			if storeFirst {
				slices.Reverse(order)
			}
			for i, node := range order {
				load.awaitProgress()
				for _, m := range c.Members {
					wantEqual(t, fmt.Sprintf("the cluster's format on %s, before %s is upgraded", m.Name, node.Name), clusterFormat(t, m), "1")
				}
				if i%2 == 0 {
					wantEqual(t, "exit status of "+node.Name, node.Terminate(), 0)
				} else {
					node.Kill()
				}
				// The node misses writes, which it must then take from both builds.
				load.awaitProgress()
				node.Use(harness.Subject(t))
				node.Start()
				c.StartAll()
				c.AwaitState(node, "up")
				// Each member leads the others once, whatever their builds.
				for _, m := range c.Members {
					moveLeader(t, c, m)
					load.awaitProgress()
				}
			}
			c.Use(harness.Subject(t))
			for _, m := range c.Members {
				harness.Eventually(t, "the cluster's format to rise", func() error {
					if clusterFormat(t, m) == "1" {
						return fmt.Errorf("it is 1 on %s", m.Name)
					}
					return nil
				})
			}
			load.awaitProgress()
			wantReleasedKeptOut(t, c)
			load.awaitProgress()
			load.verify()
			wantEqual(t, "users, regions and nodes", arrangementOf(t, c), arranged)
			wantNoDamage(t, c)
		})
	}
}

// wantReleasedKeptOut adds a store and a learner that run the released build, and removes them again.
func wantReleasedKeptOut(t *testing.T, c *harness.Cluster) {
	t.Helper()
	awaitRefusal := func(node *harness.Member) {
		t.Helper()
		harness.Eventually(t, node.Name+" to refuse the cluster's protocol", func() error {
			for _, line := range node.LogLines() {
				if strings.Contains(line, "upgrade the receiver") {
					t.Log(node.Name, "says:", line)
					return nil
				}
			}
			return errors.New("it has not said so")
		})
	}
	store := c.ConfigureStore("late-store")
	c.Run("store", "add", store.Name, "--peer-urls", store.PeerURL())
	store.Use(harness.Released(t))
	store.Flags["--user"] = "root:" + authPassword
	store.Start()
	awaitRefusal(store)
	for _, n := range c.Nodes() {
		if n.Name == store.Name && (n.State == "up" || n.Replicas > 0) {
			t.Errorf("the cluster has taken it in: %+v", n)
		}
	}
	store.Abandon()
	c.Run("store", "remove", store.Name)

	learner := c.ConfigureJoiner("late-learner")
	var added *pb.MemberAddResponse
	var err error
	// As in etcd, nobody is added until the members have been connected for five seconds.
	harness.Eventually(t, "the cluster to count as healthy", func() error {
		added, err = c.Leader().MemberAdd(harness.Context(t), &pb.MemberAddRequest{PeerURLs: []string{learner.PeerURL()}, IsLearner: true})
		if errors.Is(err, rpctypes.ErrGRPCUnhealthy) {
			return err
		}
		return nil
	})
	harness.Check(t, "adding a learner", err)
	learner.Use(harness.Released(t))
	c.StartJoiner(learner)
	c.Drop(learner)
	awaitRefusal(learner)
	_, err = c.Leader().MemberPromote(harness.Context(t), &pb.MemberPromoteRequest{ID: added.Member.ID})
	wantError(t, "promoting it", err, rpctypes.ErrGRPCLearnerNotReady)
	learner.Abandon()
	_, err = c.Leader().MemberRemove(harness.Context(t), &pb.MemberRemoveRequest{ID: added.Member.ID})
	harness.Check(t, "removing it", err)
}

func moveLeader(t *testing.T, c *harness.Cluster, to *harness.Member) {
	t.Helper()
	harness.Eventually(t, to.Name+" to lead", func() error {
		leader := c.Leader()
		if leader == to {
			return nil
		}
		_, err := leader.MoveLeader(harness.Context(t), &pb.MoveLeaderRequest{TargetID: to.ID()})
		return err
	})
}
