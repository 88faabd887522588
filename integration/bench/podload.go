package main

import (
	"fmt"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	podOpenFiles = 4096
	// These are the disk space that a member is taken to need for each byte of pods.
	ourDiskShare, etcdDiskShare = 0.5, 2.0
	// batchesBeforeKill, which are 120 MB, give the logs something to replay.
	batchesBeforeKill = 100
)

type podSettings struct {
	gigabytes  float64
	members    int
	besideEtcd bool
}

func parsePodFlags() (s podSettings) {
	pflag.Float64Var(&s.gigabytes, "gigabytes", 3, "size of the pods to load")
	pflag.IntVar(&s.members, "members", 1, "size of the cluster")
	pflag.BoolVar(&s.besideEtcd, "beside-etcd", false, "measure etcd first")
	pflag.Parse()
	requireFlags(s.gigabytes > 0 && s.members > 0, "which must be positive")
	return s
}

func checkRoomForPods(t harness.T, gigabytes float64, besideEtcd bool) {
	share := ourDiskShare
	if besideEtcd {
		share = etcdDiskShare
	}
	harness.Check(t, "making sure of room for --gigabytes", checkFreeSpace(uint64(gigabytes*1e9*share)))
}

func measurePods(t harness.T, s podSettings) {
	checkRoomForPods(t, s.gigabytes*float64(s.members), s.besideEtcd)
	servers := chooseServers(t, s.besideEtcd)
	// The members inherit this limit, so it holds from the first moment of each of their starts.
	harness.Check(t, "limiting open files", syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: podOpenFiles, Max: podOpenFiles}))
	fmt.Printf("%d CPUs, a cluster of %d, at most %d open files. The figures are for each member.\n", runtime.NumCPU(), s.members, podOpenFiles)
	for _, server := range servers {
		fmt.Printf("\n%s\n", server.name)
		server.withCluster(t, s.members, func(t harness.T, c *harness.Cluster) {
			set, batches := &podSet{t: t, cluster: c}, podBatches(s.gigabytes)
			measurePodLoad(t, set, batches)
			set.load(min(batches/10+1, batchesBeforeKill))
			measureRestart(t, c, []byte("restarted"))
			stop := trackPeaks(t, c.Members...)
			set.verify(set.asLoaded)
			fmt.Printf("  peaks after the restart: %v\n", stop())
		})
	}
}

func measurePodLoad(t harness.T, set *podSet, batches int) {
	members := set.cluster.Members
	before := deviceWrites(t, members[0].Dir)
	stop := trackPeaks(t, members...)
	began := time.Now()
	set.load(batches)
	loading, loaded := time.Since(began), float64(set.bytes)
	fmt.Printf("  loading: %d pods, %.2f GB, in %.1f s: %.0f MB/s\n", set.count(), loaded/1e9, loading.Seconds(), loaded/1e6/loading.Seconds())
	fmt.Printf("  slowest request: %.0f ms\n", in(time.Millisecond, set.slowest))
	printDiskUse("disk use as the load ends", largestDiskUse(t, members...), set.bytes, "loaded")

	for _, m := range members {
		awaitRest(t, m)
	}
	printDiskUse(fmt.Sprintf("disk use at rest, %.0f s later", (time.Since(began)-loading).Seconds()), largestDiskUse(t, members...), set.bytes, "loaded")
	written := float64(deviceWrites(t, members[0].Dir)-before) / float64(len(members))
	fmt.Printf("  device writes until then: %.0f MB, %.2f for each byte loaded\n", written/1e6, written/loaded)
	fmt.Printf("  peaks until then: %v\n", stop())
}
