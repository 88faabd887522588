package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// listInterval is longer than pollInterval because each look starts a process.
const listInterval = 200 * time.Millisecond

// TinyRegions are flags under which a few KiB of keys split a region, and a small one merges at once.
var TinyRegions = []string{"--region-split-bytes=4096", "--region-merge-bytes=2048", "--region-merge-delay=50ms"}

// Region is an element of what "region list" prints.
type Region struct {
	ID         uint64
	Start, End []byte
	Epoch      struct {
		Version uint64
		ConfVer uint64 `json:"conf_ver"`
	}
	State       string
	Leader      uint64
	Replicas    []uint64
	Bytes, Keys int64
}

// Node is an element of what "store list" prints.
type Node struct {
	ID                       uint64
	Name, Kind, State        string
	PeerURLs                 []string
	Replicas, Leaders, Bytes int64
}

// Reshapes counts what the members have logged of the placement driver's work.
type Reshapes struct{ Splits, Merges, Rollbacks, Moves int }

// Least is the smaller of the numbers of splits and merges.
func (r Reshapes) Least() int { return min(r.Splits, r.Merges) }

// Reshapes counts over all the members' starts.
func (c *Cluster) Reshapes() (r Reshapes) {
	for _, m := range c.Members {
		r.Splits += m.Logged("split a region")
		r.Merges += m.Logged("merged two regions")
		r.Rollbacks += m.Logged("rolled back a merge")
		r.Moves += m.Logged("moved a region")
	}
	return r
}

// Endpoints lists the members' client addresses.
func (c *Cluster) Endpoints() string {
	var addresses []string
	for _, m := range c.Members {
		addresses = append(addresses, m.ClientAddress)
	}
	return strings.Join(addresses, ",")
}

// Try runs one of the server's region or store commands against the cluster, and returns what it
// printed. Any goroutine may call it.
func (c *Cluster) Try(args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := c.program.Command(slices.Concat(args, c.commandFlags, []string{"--endpoints=" + c.Endpoints(), "--command-timeout=" + Timeout.String()})...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, &stderr)
	}
	return string(out), err
}

// Run is Try for a command that must succeed.
func (c *Cluster) Run(args ...string) string {
	c.t.Helper()
	out, err := c.Try(args...)
	Check(c.t, fmt.Sprintf("running %.200q", args), err)
	return out
}

func list[E any](c *Cluster, noun string) (all []E) {
	c.t.Helper()
	Check(c.t, "reading the "+noun+" list", json.Unmarshal([]byte(c.Run(noun, "list", "-w", "json")), &all))
	return all
}

// Nodes lists the members and the stores.
func (c *Cluster) Nodes() []Node {
	c.t.Helper()
	return list[Node](c, "store")
}

// Regions lists the regions, and ends the test unless they tile the key space.
func (c *Cluster) Regions() []Region {
	c.t.Helper()
	regions := list[Region](c, "region")
	var next []byte
	for i, r := range regions {
		last := i == len(regions)-1
		if !bytes.Equal(r.Start, next) || last != (len(r.End) == 0) || (!last && bytes.Compare(r.Start, r.End) >= 0) {
			c.t.Fatalf("region %d, number %d of %d, spans %.80q to %.80q, after one that ends at %.80q", r.ID, i+1, len(regions), r.Start, r.End, next)
		}
		next = r.End
	}
	if len(regions) == 0 {
		c.t.Fatalf("there are no regions")
	}
	return regions
}

// AwaitRegions returns the first list of regions that meets the condition.
func (c *Cluster) AwaitRegions(what string, condition func([]Region) error) (regions []Region) {
	c.t.Helper()
	poll(c.t, what, listInterval, func() error {
		regions = c.Regions()
		return condition(regions)
	})
	return regions
}

// Owner returns the region that holds a key.
func Owner(regions []Region, key string) Region {
	return regions[slices.IndexFunc(regions, func(r Region) bool { return len(r.End) == 0 || key < string(r.End) })]
}

// ConfigureStore gives a store its port and flags. It neither adds nor starts it.
func (c *Cluster) ConfigureStore(name string) *Member {
	s := c.newNode(name)
	s.words = []string{"store", "run"}
	s.Flags = map[string]string{"--join": c.Endpoints(), "--name": name, "--data-dir": s.Dir, "--listen-peer-urls": "http://" + s.PeerAddress}
	c.Stores = append(c.Stores, s)
	return s
}

// StartStore adds a store and runs it, and returns once the cluster has heard from it.
func (c *Cluster) StartStore(name string) *Member {
	c.t.Helper()
	s := c.ConfigureStore(name)
	c.Run("store", "add", name, "--peer-urls", "http://"+s.PeerAddress)
	s.Start()
	c.AwaitState(s, "up")
	return s
}

// AwaitState waits until "store list" shows a node in a state, and returns that entry.
func (c *Cluster) AwaitState(m *Member, state string) (found Node) {
	c.t.Helper()
	poll(c.t, m.Name+" to be "+state, listInterval, func() error {
		nodes := c.Nodes()
		i := slices.IndexFunc(nodes, func(n Node) bool { return n.Name == m.Name && n.State == state })
		if i < 0 {
			return fmt.Errorf("the nodes are %+v", nodes)
		}
		found = nodes[i]
		return nil
	})
	return found
}
