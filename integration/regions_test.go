package integration

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func TestRegionsFollowTheData(t *testing.T) {
	const totalBytes, splitBytes = 16_000_000, 262144
	c := start(t, 3, fmt.Sprint("--region-split-bytes=", splitBytes), "--region-merge-bytes=65536", "--region-merge-delay=1s")
	w := startBystander(t, c, totalBytes)
	w.fill()
	regions := c.AwaitRegions("the keys to be in small regions, led by every member", func(regions []harness.Region) error {
		var total, largest int64
		led := map[uint64]int{}
		for _, r := range regions {
			total, largest = total+r.Bytes, max(largest, r.Bytes)
			led[r.Leader]++
		}
		spread := len(led) == len(c.Members) && led[0] == 0
		if len(regions) < 40 || total < totalBytes || largest > splitBytes || !spread {
			return fmt.Errorf("%d regions hold %d bytes, the largest %d, and have the leaders %v", len(regions), total, largest, led)
		}
		return nil
	})
	w.requireFull("after the splits")

	began := time.Now()
	w.empty()
	c.AwaitRegions("the regions to merge back", func(regions []harness.Region) error {
		if len(regions) > 2 {
			return fmt.Errorf("there are %d", len(regions))
		}
		return nil
	})
	t.Logf("%d regions merged back %v after the first delete: %+v", len(regions), time.Since(began).Round(time.Millisecond), c.Reshapes())
	w.verify()
}

func TestStoresShareTheRegions(t *testing.T) {
	const totalBytes, replicas = 3_000_000, 3
	c := start(t, 3, fmt.Sprint("--region-replicas=", replicas), "--region-split-bytes=65536", "--region-rebuild-delay=3s")
	for _, name := range []string{"s0", "s1", "s2"} {
		c.StartStore(name)
	}
	var ids []uint64
	for _, n := range c.Nodes() {
		ids = append(ids, n.ID)
	}
	members, stores := ids[:3], ids[3:]
	// settle waits until these nodes, and no others, share the regions evenly.
	settle := func(nodes ...uint64) {
		t.Helper()
		c.AwaitRegions("the nodes to hold bytes within 20% of one another", func(regions []harness.Region) error {
			held := make([]int64, len(nodes))
			var total int64
			for _, r := range regions {
				for _, id := range r.Replicas {
					i := slices.Index(nodes, id)
					if i < 0 || len(r.Replicas) != replicas {
						return fmt.Errorf("region %d is %s and on the nodes %x", r.ID, r.State, r.Replicas)
					}
					held[i] += r.Bytes
				}
				total += r.Bytes
			}
			if total < totalBytes || 5*slices.Max(held) > 6*slices.Min(held) {
				return fmt.Errorf("they hold %d", held)
			}
			t.Logf("%d regions put %d bytes on the nodes", len(regions), held)
			return nil
		})
	}

	w := startBystander(t, c, totalBytes)
	w.fill()
	settle(ids...)
	w.requireFull("once balanced")

	mergeStrangers(t, c, members, stores)
	w.requireFull("after merging regions with no node in common")

	killed, drained := c.Stores[0], c.Stores[1]
	killed.Kill()
	w.requireFull("with a store dead")
	settle(slices.Concat(members, stores[1:])...)
	w.requireFull("with its replicas rebuilt")

	killed.Start()
	c.AwaitState(killed, "up")
	c.Run("store", "remove", drained.Name)
	for _, r := range c.Regions() {
		if slices.Contains(r.Replicas, stores[1]) || len(r.Replicas) < replicas {
			t.Errorf("just after store %x was removed, region %d is on the nodes %x", stores[1], r.ID, r.Replicas)
		}
	}
	wantRemoved(t, drained)
	settle(slices.Concat(members, []uint64{stores[0], stores[2]})...)
	w.requireFull("after draining a store")
	w.verify()
	if seen := c.Reshapes(); seen.Moves == 0 || seen.Merges == 0 {
		t.Errorf("the members logged only %+v", seen)
	}
}

// mergeStrangers makes two small neighbours, puts them on the two sets of nodes, and merges them.
func mergeStrangers(t *testing.T, c *harness.Cluster, these, those []uint64) {
	t.Helper()
	// The server chooses no boundary that ends like these, but may have chosen one between them.
	right := string(bulkKey(1000)) + "~"
	for _, key := range []string{string(bulkKey(995)) + "~", right, string(bulkKey(1005)) + "~"} {
		c.Run("region", "split", key)
	}
	left := string(bulkKey(1000)) + "}"
	// Going by way of the other set makes sure of a move, after which balancing leaves a region alone.
	place(t, c, right, those)
	place(t, c, right, these)
	place(t, c, left, these)
	place(t, c, left, those)
	regions := c.Regions()
	source, target := harness.Owner(regions, right), harness.Owner(regions, left)
	if slices.ContainsFunc(source.Replicas, func(id uint64) bool { return slices.Contains(target.Replicas, id) }) {
		t.Fatalf("the regions are on the nodes %x and %x", source.Replicas, target.Replicas)
	}

	c.Run("region", "merge", fmt.Sprint(source.ID), fmt.Sprint(target.ID))
	merged := harness.Owner(c.Regions(), right)
	if merged.ID != target.ID || !slices.Equal(merged.Start, target.Start) || !slices.Equal(merged.End, source.End) {
		t.Fatalf("merging %+v into %+v gave %+v", source, target, merged)
	}
}

// place moves the replicas of the region that holds a key, one by one, until they are on the nodes.
func place(t *testing.T, c *harness.Cluster, key string, nodes []uint64) {
	t.Helper()
	c.AwaitRegions(fmt.Sprintf("a region to be on the nodes %x", nodes), func(regions []harness.Region) error {
		r := harness.Owner(regions, key)
		from := slices.IndexFunc(r.Replicas, func(id uint64) bool { return !slices.Contains(nodes, id) })
		to := slices.IndexFunc(nodes, func(id uint64) bool { return !slices.Contains(r.Replicas, id) })
		if from < 0 && to < 0 {
			return nil
		}
		if from >= 0 && to >= 0 && r.State == "normal" {
			_, err := c.Try("region", "move", fmt.Sprint(r.ID), fmt.Sprintf("--from=%x", r.Replicas[from]), fmt.Sprintf("--to=%x", nodes[to]))
			// Balancing may have moved it since it was listed.
			if err != nil && harness.Owner(c.Regions(), key).Epoch == r.Epoch {
				t.Fatalf("moving %+v: %v", r, err)
			}
		}
		return fmt.Errorf("it was %s and on %x", r.State, r.Replicas)
	})
}
