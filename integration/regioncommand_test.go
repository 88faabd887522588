package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// wantCommandRefused requires a command to fail with one line that matches the pattern.
func wantCommandRefused(t *testing.T, c *harness.Cluster, status int, pattern string, args ...string) {
	t.Helper()
	args = append([]string{"--endpoints=" + c.Endpoints(), "--command-timeout=" + harness.Timeout.String()}, args...)
	wantOneLine(t, harness.Spawn(t, harness.Subject(t).Command(args...)), status, pattern)
}

// shape is what no refusal may change.
func shape(c *harness.Cluster) (lines []string) {
	for _, r := range c.Regions() {
		lines = append(lines, fmt.Sprintf("%d %q %v %x", r.ID, r.Start, r.Epoch, r.Replicas))
	}
	for _, n := range c.Nodes() {
		lines = append(lines, fmt.Sprintf("%x %q %v", n.ID, n.Name, n.State == "draining"))
	}
	return lines
}

func TestRegionCommands(t *testing.T) {
	c := start(t, 3, "--region-split-bytes=20000")
	long := "l/" + strings.Repeat("é", 20000) + "/end"
	wantEqual(t, "output", c.Run("region", "split", "g"), "A new region starts at g\n")
	wantEqual(t, "output", c.Run("region", "split", "--hex", "7000ff0a1b", "-w", "json"), `{"key":"cAD/Chs="}`+"\n")
	c.Run("region", "split", long)
	put(t, c.Members[0], "a", strings.Repeat("v", 12000))
	put(t, c.Members[1], "h", strings.Repeat("v", 12000))
	put(t, c.Members[2], "i", "v")
	regions := c.AwaitRegions("the sizes to show", func(regions []harness.Region) error {
		if len(regions) != 4 || regions[0].Keys != 1 || regions[1].Keys != 2 || regions[1].Bytes < 12000 {
			return fmt.Errorf("the first two of %d are %.200v", len(regions), fmt.Sprint(regions))
		}
		return nil
	})
	wantEqual(t, "starts", []string{string(regions[1].Start), string(regions[2].Start), string(regions[3].Start)}, []string{"g", long, "p\x00\xff\n\x1b"})
	id := func(i int) string { return fmt.Sprint(regions[i].ID) }

	var objects []map[string]json.RawMessage
	harness.Check(t, "reading the list", json.Unmarshal([]byte(c.Run("region", "list", "-w", "json")), &objects))
	for _, object := range objects {
		wantEqual(t, "fields", slices.Sorted(maps.Keys(object)), strings.Fields("bytes end epoch id keys leader replicas start state"))
		match(t, string(object["replicas"]), `^\[\d+,\d+,\d+\]$`)
	}
	wantEqual(t, "the first region's bounds", string(objects[0]["start"])+string(objects[0]["end"]), `"""Zw=="`)
	table := c.Run("region", "list")
	match(t, table, `^ID +START +END +EPOCH +STATE +LEADER +REPLICAS +BYTES +KEYS\n`+id(0)+` +- +g +\d+/\d+ +normal +(m\d|-) +m\d,m\d,m\d +\d+ +1\n`)
	match(t, table, `\n`+id(2)+` +"l/é+"\.\.\."é+/end"\(40006 bytes\) +"p\\x00\\xff\\n\\x1b" `)

	before := shape(c)
	for line, reason := range map[string]string{
		"region split g":                                  "region " + id(1) + " already starts at that key",
		"region merge " + id(0) + " " + id(2):             "are not neighbours",
		"region merge " + id(0) + " " + id(0):             "cannot merge into itself",
		"region merge " + id(0) + " " + id(1):             "would split again",
		"region merge " + id(0) + " 999999":               "there is no region 999999",
		"region move " + id(0) + " --from m0 --to m1":     "every member holds every region",
		"region move " + id(0) + " --from m0 --to nobody": `no node has the name or ID "nobody"`,
		"store add s --peer-urls http://127.0.0.1:1":      "--region-replicas",
		"store remove m1":                                 "is a member, not a store",
	} {
		wantCommandRefused(t, c, exitRefused, reason, strings.Fields(line)...)
	}
	wantCommandRefused(t, c, exitRefused, "is empty", "region", "split", "")
	wantEqual(t, "the cluster after the refusals", shape(c), before)

	wantEqual(t, "output", c.Run("region", "merge", id(2), id(3)), "Merged region "+id(2)+" into region "+id(3)+"\n")
	c.Run("region", "merge", id(3), id(1))
	merged := c.Regions()
	if len(merged) != 2 || merged[1].ID != regions[1].ID || merged[1].Epoch.Version <= regions[1].Epoch.Version {
		t.Errorf("after merging to the right and then to the left, got %.400s", fmt.Sprint(merged))
	}

	// A frozen endpoint must not hold up a command that has others.
	leader := c.Leader()
	leader.Pause()
	c.Leader()
	c.Run("region", "split", "x")
	leader.Resume()
	c.KillAll()
	wantCommandRefused(t, c, exitRefused, "no member answers.*"+leader.ClientAddress+".*refused.*--endpoints", "region", "list")
}

func TestRegionCommandsKnowEtcdWhenTheySeeIt(t *testing.T) {
	t.Parallel()
	wantCommandRefused(t, harness.Start(t, harness.Etcd(t), 1), exitRefused, "not the client port of an hmetcd member", "region", "list")
}
