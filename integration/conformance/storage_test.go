//go:build linux

package conformance

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// podSizedRegions hold two or three of the tests' objects, which would not fill harness.TinyRegions.
var podSizedRegions = []string{"--region-split-bytes=512", "--region-merge-bytes=256", "--region-merge-delay=50ms"}

// clusterLine is printed by the testserver package.
var clusterLine = regexp.MustCompile(`a cluster ended after (\d+) splits and (\d+) merges`)

// TestStorage runs the tests of Kubernetes' etcd3 store.
func TestStorage(t *testing.T) {
	runStorageSuite(t, suite{
		binary: installed(t, "etcd3.test"),
		// It gives a synced write 100 ms, which no server meets while others load the disk.
		alone: "TestCompact",
		want:  tally{Passed: 509},
	})
}

// TestWatchCache runs the tests of the cache that kube-apiserver keeps in front of that store.
func TestWatchCache(t *testing.T) {
	runStorageSuite(t, suite{
		binary: installed(t, "cacher.test"),
		// It uses no server, and passes only after an earlier test in its process has set a global.
		omit: "TestWatchListIsSynchronisedWhenNoEventsFromStoreReceived",
		want: tally{Passed: 644, Skipped: 4},
	})
}

func runStorageSuite(t *testing.T, s suite) {
	for _, shape := range []struct {
		name    string
		members int
		tiny    bool
	}{{"one", 1, false}, {"one-tiny", 1, true}, {"three-tiny", 3, true}} {
		t.Run(shape.name, func(t *testing.T) {
			subject := harness.Subject(t)
			tiny := shape.tiny && !subject.IsEtcd()
			// The tests start hundreds of clusters, and most of that time is the first election.
			flags := []string{"--heartbeat-interval=50", "--election-timeout=500"}
			if tiny {
				flags = append(flags, podSizedRegions...)
			}
			s.env = []string{
				"HMETCD_BINARY=" + string(subject),
				fmt.Sprint("HMETCD_MEMBERS=", shape.members),
				"HMETCD_FLAGS=" + strings.Join(flags, " "),
			}
			printed := s.run(t)
			t.Run("clusters", func(t *testing.T) { checkClusters(t, printed, tiny) })
		})
	}
}

// checkClusters fails if the tests passed without our server, or without its regions splitting.
func checkClusters(t *testing.T, printed string, tiny bool) {
	const enough = 50
	clusters := clusterLine.FindAllStringSubmatch(printed, -1)
	var splits, merges int
	for _, match := range clusters {
		s, _ := strconv.Atoi(match[1])
		m, _ := strconv.Atoi(match[2])
		splits, merges = splits+s, merges+m
	}
	t.Logf("%d clusters, %d splits, %d merges", len(clusters), splits, merges)
	if len(clusters) < enough || (tiny && splits < enough) {
		t.Errorf("want at least %d clusters, and as many splits with tiny regions", enough)
	}
}
