package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// wantRemoved requires a store to stop by itself, cleanly, saying why.
func wantRemoved(t *testing.T, store *harness.Member) {
	t.Helper()
	wantEqual(t, "exit status of a removed store", store.AwaitExit(), 0)
	match(t, strings.Join(store.LogLines(), ""), "this store has been removed from its cluster")
}

// wantRefusalWith is wantRefusal with one flag changed.
func wantRefusalWith(t *testing.T, m *harness.Member, flag, value string, patterns ...string) {
	t.Helper()
	was := m.Flags[flag]
	m.Flags[flag] = value
	wantRefusal(t, m, exitRefused, patterns...)
	m.Flags[flag] = was
}

// putInRegion puts a cluster's first key and waits for its region to take it. Until then the
// members could answer for it without any replica.
func putInRegion(t *testing.T, c *harness.Cluster, key, value string) {
	t.Helper()
	put(t, c.Members[0], key, value)
	c.AwaitRegions("the region to take "+key, func(regions []harness.Region) error {
		if r := harness.Owner(regions, key); r.Keys != 1 {
			return fmt.Errorf("it has %d keys", r.Keys)
		}
		return nil
	})
}

func TestAStoreFromAddToRemove(t *testing.T) {
	c := start(t, 1, "--region-replicas=1")
	member, store := c.Members[0], c.ConfigureStore("s")
	url := "http://" + store.PeerAddress
	wantRefusal(t, store, exitRefused, `no store named "s"`, "hmetcd store add")
	wantRefusalWith(t, store, "--name", member.Name, "is a member")

	printed := match(t, c.Run("store", "add", "s", "--peer-urls", url), `^Added store s with ID (\w+)\. Start it with:\n\n(.*)\n$`)
	wantEqual(t, "the command", printed[2], "hmetcd store run --join http://"+member.ClientAddress+" --name s --listen-peer-urls "+url)
	match(t, c.Run("store", "list"), `\n\w+ +m0 +member +up .*\n`+printed[1]+` +s +store +unstarted +`+url+` +0 +0 +0\n$`)
	region := fmt.Sprint(c.Regions()[0].ID)
	before := shape(c)
	for line, reason := range map[string]string{
		"store add s --peer-urls http://127.0.0.1:1":                                `already named "s"`,
		"store add t --peer-urls " + url:                                            "already has the peer URL",
		"store add t --peer-urls http://" + member.PeerAddress:                      "already has the peer URL",
		"store add " + strings.Repeat("n", 300) + " --peer-urls http://127.0.0.1:1": "from 1 to 200 bytes",
		"region move " + region + " --from m0 --to s":                               "is not running",
		"region move " + region + " --from s --to m0":                               "has no replica on",
		"region move " + region + " --from m0 --to m0":                              "already has a replica on",
	} {
		wantCommandRefused(t, c, exitRefused, reason, strings.Fields(line)...)
	}
	wantEqual(t, "the cluster after the refusals", shape(c), before)

	store.Start()
	id := c.AwaitState(store, "up").ID
	putInRegion(t, c, "key", "first")
	wantEqual(t, "output", c.Run("region", "move", region, "--from", "m0", "--to", printed[1]), "Moved region "+region+" from m0 to s\n")
	wantEqual(t, "replicas", c.Regions()[0].Replicas, []uint64{id})
	wantEqual(t, "exit status after SIGTERM", store.Terminate(), 0)
	c.AwaitState(store, "down")
	wantRefusalWith(t, store, "--data-dir", t.TempDir(), "has run before", "add it anew")
	wantRefusalWith(t, store, "--name", "other", `belongs to store "s"`)

	wantEqual(t, "exit status after SIGTERM", member.Terminate(), 0)
	wantRefusalWith(t, store, "--data-dir", t.TempDir(), "no member answers", "--join")
	wantRefusalWith(t, store, "--data-dir", member.Dir, "belongs to a member")
	wantRefusalWith(t, member, "--data-dir", store.Dir, "belongs to .*store")

	// The store has the only replica, and starts while no member is up.
	store.Start()
	harness.Eventually(t, "the store to start", func() error {
		if got := store.Logged("started a store"); got != 2 {
			return fmt.Errorf("it has started %d times", got)
		}
		return nil
	})
	member.Restart()
	wantEqual(t, "value on the store", string(get(t, member, "key").GetValue()), "first")

	wantEqual(t, "output", c.Run("store", "remove", "s"), "Removed store s\n")
	wantRemoved(t, store)
	wantEqual(t, "value after the removal", string(get(t, member, "key").GetValue()), "first")
	wantEqual(t, "number of nodes", len(c.Nodes()), 1)
}

func TestAStoreRemovedWhileDownLearnsOfIt(t *testing.T) {
	c := start(t, 3, "--region-replicas=3")
	store := c.StartStore("s")
	putInRegion(t, c, "key", "value")
	c.Run("region", "move", fmt.Sprint(c.Regions()[0].ID), "--from", "m0", "--to", "s")
	store.Kill()
	c.Run("store", "remove", "s")

	// The name is free again, and does not make the old directory the new store.
	c.Run("store", "add", "s", "--peer-urls", "http://"+store.PeerAddress)
	store.Start()
	wantRemoved(t, store)
	store.Flags["--data-dir"] = t.TempDir()
	store.Start()
	c.AwaitState(store, "up")
	wantEqual(t, "value", string(get(t, c.Members[0], "key").GetValue()), "value")
}

func TestDrainingOutlivesItsCommandAndTheLeader(t *testing.T) {
	c := start(t, 3, "--region-replicas=1")
	store := c.StartStore("s")
	putInRegion(t, c, "key", "value")
	place(t, c, "key", []uint64{c.AwaitState(store, "up").ID})

	// The only replica cannot be copied while its store is frozen.
	store.Pause()
	command := harness.Spawn(t, harness.Subject(t).Command("store", "remove", "s", "--endpoints", c.Endpoints()))
	c.AwaitState(store, "draining")
	command.Kill()
	leader := c.Leader()
	leader.Kill()
	c.Leader()
	store.Resume()
	leader.Restart()
	wantRemoved(t, store)
	for _, m := range c.Members {
		wantEqual(t, "value on "+m.Name, string(get(t, m, "key").GetValue()), "value")
	}
}

func TestSigtermOfALeadingStoreDisturbsNobody(t *testing.T) {
	c := start(t, 3, "--region-replicas=3", "--region-split-bytes=16384")
	store := c.StartStore("s")
	id := c.AwaitState(store, "up").ID
	w := startBystander(t, c, 300_000)
	w.fill()
	c.AwaitRegions("the store to lead a region", func(regions []harness.Region) error {
		if !slices.ContainsFunc(regions, func(r harness.Region) bool { return r.Leader == id }) {
			return fmt.Errorf("it leads none of %d", len(regions))
		}
		return nil
	})
	wantEqual(t, "exit status after SIGTERM", store.Terminate(), 0)
	w.requireFull("without the store")
	w.verify()
}
