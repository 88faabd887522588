package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/bench/pods"
	"github.com/hmetcd/hmetcd/integration/harness"
)

// churnReserve is the free space at which a run gives up, since it cannot know beforehand how much it will write.
const churnReserve = 2e9

type churnSettings struct {
	gigabytes                                          float64
	clients                                            int
	duration, settle, drain, compactEvery, reportEvery time.Duration
	baseline, besideEtcd                               bool
}

func parseChurnFlags() (s churnSettings) {
	pflag.Float64Var(&s.gigabytes, "gigabytes", 1, "size of the set of pods")
	pflag.IntVar(&s.clients, "clients", 64, "clients, each with one update in flight")
	pflag.DurationVar(&s.duration, "duration", 4*time.Minute, "how long the updates go on")
	pflag.DurationVar(&s.settle, "settle", 90*time.Second, "the first part of --duration, which the steady rate leaves out")
	pflag.DurationVar(&s.compactEvery, "compact-every", 5*time.Second, "time between compactions")
	pflag.DurationVar(&s.reportEvery, "report-every", 10*time.Second, "time between lines of the report")
	pflag.DurationVar(&s.drain, "drain", 2*time.Minute, "idle time after the last compaction, for space to come back")
	pflag.BoolVar(&s.baseline, "baseline", true, "run again without compactions, and compare the rates")
	pflag.BoolVar(&s.besideEtcd, "beside-etcd", false, "measure etcd first")
	pflag.Parse()
	requireFlags(s.gigabytes > 0 && s.clients > 0 && min(s.compactEvery, s.reportEvery) > 0 && min(s.settle, s.drain) >= 0 && s.duration > s.settle,
		"which must be positive, with --duration longer than --settle")
	return s
}

func measureChurn(t harness.T, s churnSettings) {
	checkRoomForPods(t, s.gigabytes, s.besideEtcd)
	fmt.Printf("%d CPUs, %d clients, %g GB of pods\n", runtime.NumCPU(), s.clients, s.gigabytes)
	for _, server := range chooseServers(t, s.besideEtcd) {
		var with, without float64
		fmt.Printf("\n%s, with a compaction every %v\n", server.name, s.compactEvery)
		server.withCluster(t, 1, func(t harness.T, c *harness.Cluster) { with = newChurn(t, c, s).runCompacting() })
		if s.baseline {
			fmt.Printf("\n%s, without compactions\n", server.name)
			server.withCluster(t, 1, func(t harness.T, c *harness.Cluster) { without = newChurn(t, c, s).runPlain() })
			fmt.Printf("\nWith compactions, %s's steady rate is %.3f of that without: they cost writers %.1f%%.\n", server.name, with/without, 100*(1-with/without))
		}
	}
}

// churn is one run of updates to the pods of a cluster of one.
type churn struct {
	churnSettings
	t      harness.T
	member *harness.Member
	set    *podSet
	pods   []churnedPod
	// updates and updatedBytes count what has succeeded.
	updates, updatedBytes atomic.Int64
}

// churnedPod is locked during its update, so every compare must succeed.
type churnedPod struct {
	sync.Mutex
	podVersion
}

func newChurn(t harness.T, cluster *harness.Cluster, s churnSettings) *churn {
	c := &churn{churnSettings: s, t: t, member: cluster.Members[0], set: &podSet{t: t, cluster: cluster}}
	c.set.load(podBatches(s.gigabytes))
	c.pods = make([]churnedPod, c.set.count())
	for n := range c.pods {
		c.pods[n].podVersion = c.set.asLoaded(n)
	}
	awaitRest(t, c.member)
	printDiskUse("disk use after loading", largestDiskUse(t, c.member), c.set.bytes, "live")
	return c
}

func (c *churn) runPlain() (rate float64) {
	rate = c.write(func() error { return nil })
	c.verify()
	return rate
}

func (c *churn) runCompacting() (rate float64) {
	// Each compaction is at the revision of the turn before, as the API server's is.
	var compacted, next int64
	compactions := repeat(c.t, "compacting", c.compactEvery, func() error {
		if next > compacted {
			if _, err := c.member.Compact(c.t.Context(), &pb.CompactionRequest{Revision: next}); err != nil {
				return err
			}
			compacted = next
		}
		status, err := c.member.Status(c.t.Context(), &pb.StatusRequest{})
		next = status.GetHeader().GetRevision()
		return err
	})
	rate = c.write(compactions.failure)
	compactions.stop()
	// The put makes a revision that no compaction has reached.
	harness.Check(c.t, "putting", put(harness.Context(c.t), c.member, []byte("drained")))
	compactAll(c.t, c.member)
	pause(c.t, c.drain)
	printDiskUse(fmt.Sprintf("disk use %v after a last compaction", c.drain), largestDiskUse(c.t, c.member), c.set.bytes, "live")
	c.verify()
	return rate
}

// write updates pods for the duration, or until failure returns an error. It returns the updates a
// second after the settling time.
func (c *churn) write(failure func() error) (rate float64) {
	before := deviceWrites(c.t, c.member.Dir)
	stopPeaks := trackPeaks(c.t, c.member)
	reports := c.report()
	var steady atomic.Int64
	began := time.Now()
	together(c.t, c.clients, func(ctx context.Context, _ int) (bool, error) {
		err := c.update(ctx, rand.IntN(len(c.pods)))
		elapsed := time.Since(began)
		if elapsed >= c.settle && elapsed < c.duration {
			steady.Add(1)
		}
		return elapsed < c.duration, cmp.Or(err, failure(), reports.failure())
	})
	reports.stop()
	rate = float64(steady.Load()) / (c.duration - c.settle).Seconds()
	fmt.Printf("  steady rate, after %v: %.0f updates a second\n", c.settle, rate)
	printDiskUse("disk use as the updates end", largestDiskUse(c.t, c.member), c.set.bytes, "live")
	fmt.Printf("  device writes: %.2f for each byte updated\n", float64(deviceWrites(c.t, c.member.Dir)-before)/float64(c.updatedBytes.Load()))
	fmt.Printf("  peaks: %v\n", stopPeaks())
	return rate
}

func (c *churn) update(ctx context.Context, n int) error {
	pod := &c.pods[n]
	pod.Lock()
	defer pod.Unlock()
	key, value := podKey(n), pods.Append(nil, n, pod.version+1)
	response, err := c.member.Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: pod.revision}}},
		Success: []*pb.RequestOp{harness.PutOp(&pb.PutRequest{Key: key, Value: value})},
		Failure: []*pb.RequestOp{harness.RangeOp(&pb.RangeRequest{Key: key})},
	})
	if err != nil {
		return err
	}
	if !response.Succeeded {
		return fmt.Errorf("%s no longer has revision %d", key, pod.revision)
	}
	pod.podVersion = podVersion{pod.version + 1, response.Header.Revision}
	c.updates.Add(1)
	c.updatedBytes.Add(int64(len(key) + len(value)))
	return nil
}

// report prints a line at each interval, and fails if the disk is nearly full.
func (c *churn) report() *repeater {
	fmt.Println("  seconds  updates/s    MB/s   disk MB  of the live bytes")
	began := time.Now()
	last, lastUpdates, lastBytes := began, int64(0), int64(0)
	return repeat(c.t, "reporting", c.reportEvery, func() error {
		used, err := harness.MeasureDiskUse(c.member.Dir)
		if err != nil {
			return err
		}
		now, updates, bytes := time.Now(), c.updates.Load(), c.updatedBytes.Load()
		seconds := now.Sub(last).Seconds()
		fmt.Printf("  %7.0f  %9.0f  %6.1f  %8.0f  %17.2f\n", now.Sub(began).Seconds(), float64(updates-lastUpdates)/seconds,
			float64(bytes-lastBytes)/1e6/seconds, float64(used)/1e6, float64(used)/float64(c.set.bytes))
		last, lastUpdates, lastBytes = now, updates, bytes
		return checkFreeSpace(churnReserve)
	})
}

func (c *churn) verify() { c.set.verify(func(n int) podVersion { return c.pods[n].podVersion }) }
