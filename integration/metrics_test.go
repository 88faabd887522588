package integration

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// samples maps each series, with its labels, to its value.
type samples map[string]float64

func scrape(t *testing.T, web harness.Web) samples {
	t.Helper()
	all := samples{}
	for line := range strings.Lines(web.Get("/metrics").Body) {
		if cut := strings.LastIndexByte(line, ' '); !strings.HasPrefix(line, "#") {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
			harness.Check(t, "reading "+line, err)
			all[line[:cut]] = value
		}
	}
	return all
}

func (s samples) sum(pattern string) (total float64) {
	matches := regexp.MustCompile("^" + pattern).MatchString
	for series, value := range s {
		if matches(series) {
			total += value
		}
	}
	return total
}

func awaitSamples(t *testing.T, web harness.Web, want samples) {
	t.Helper()
	harness.Eventually(t, "metrics", func() error {
		got := scrape(t, web)
		for _, series := range slices.Sorted(maps.Keys(want)) {
			if value, ok := got[series]; !ok || value != want[series] {
				return fmt.Errorf("%s is %v (present: %v), want %v", series, value, ok, want[series])
			}
		}
		return nil
	})
}

func TestMetricsTellTheTruth(t *testing.T) {
	c := start(t, 3, "--metrics=extensive")
	leader := c.Leader()
	m, victim := c.Except(leader)[0], c.Except(leader)[1]
	web := m.Web()
	before := scrape(t, web)

	put(t, m, "a", "1")
	put(t, m, "m", "22")
	put(t, leader, "a", "333")
	attach(t, m, grant(t, m, 1), "short")
	_, err := m.Put(harness.Context(t), &pb.PutRequest{})
	wantCode(t, "putting no key", err, codes.InvalidArgument)
	ctx, hangUp := context.WithCancel(harness.Context(t))
	stream, err := m.Watch(ctx)
	harness.Check(t, "opening a stream", err)
	createWatch(t, stream, &pb.WatchCreateRequest{Key: []byte("x")})
	createWatch(t, stream, &pb.WatchCreateRequest{Key: []byte("y")})
	compact(t, m, 3)
	c.Run("region", "split", "m")
	status, err := m.Probe()
	harness.Check(t, "asking for the status", err)

	const puts = `grpc_method="Put",grpc_service="etcdserverpb.KV",grpc_type="unary"}`
	awaitSamples(t, web, samples{
		"etcd_mvcc_put_total": 4, "etcd_mvcc_delete_total": 1, "etcd_debugging_mvcc_keys_total": 2,
		"etcd_debugging_mvcc_current_revision": 6, "etcd_debugging_mvcc_compact_revision": 3, "etcd_debugging_server_lease_expired_total": 1,
		"etcd_debugging_mvcc_watch_stream_total": 1, "etcd_debugging_mvcc_watcher_total": 2, "etcd_debugging_mvcc_slow_watcher_total": 0,
		"etcd_server_has_leader": 1, "etcd_server_is_learner": 0, "etcd_server_proposals_pending": 0, "etcd_server_proposals_failed_total": 0,
		fmt.Sprintf(`etcd_server_id{server_id="%x"}`, status.Header.MemberId): 1,
		`etcd_server_version{server_version="` + status.Version + `"}`:        1,
		`grpc_server_handled_total{grpc_code="InvalidArgument",` + puts:       1,
		`grpc_server_handled_total{grpc_code="Internal",` + puts:              0,
		"hmetcd_regions": 2, "hmetcd_region_replicas": 2, "hmetcd_region_merges_open": 0, "hmetcd_tail_bytes": 0,
	})
	hangUp()
	awaitSamples(t, web, samples{
		"etcd_debugging_mvcc_watch_stream_total": 0, "etcd_debugging_mvcc_watcher_total": 0,
		`grpc_server_handled_total{grpc_code="Canceled",grpc_method="Watch",grpc_service="etcdserverpb.Watch",grpc_type="bidi_stream"}`: 1,
	})
	regions := c.Regions()
	c.Run("region", "merge", fmt.Sprint(regions[0].ID), fmt.Sprint(regions[1].ID))
	harness.Eventually(t, "a split and a merge to be counted", func() error {
		var splits, merges float64
		for _, each := range c.Members {
			s := scrape(t, each.Web())
			splits, merges = splits+s["hmetcd_region_splits_total"], merges+s["hmetcd_region_merges_total"]
		}
		if splits != 1 || merges != 1 {
			return fmt.Errorf("%v splits and %v merges", splits, merges)
		}
		return nil
	})

	// These are what etcd's alerts and dashboards are made of.
	awaitRise := func(since samples, patterns ...string) {
		t.Helper()
		for _, pattern := range patterns {
			harness.Eventually(t, pattern+" to rise", func() error {
				if now := scrape(t, web).sum(pattern); now <= since.sum(pattern) {
					return fmt.Errorf("it is %v", now)
				}
				return nil
			})
		}
	}
	awaitRise(before, "etcd_disk_wal_fsync_duration_seconds_bucket", "etcd_disk_backend_commit_duration_seconds_bucket",
		"etcd_network_peer_round_trip_time_seconds_bucket", "etcd_network_peer_sent_bytes_total", "etcd_network_peer_received_bytes_total",
		"etcd_network_client_grpc_sent_bytes_total", "etcd_network_client_grpc_received_bytes_total", "grpc_server_started_total",
		"grpc_server_handling_seconds_bucket", "etcd_server_proposals_committed_total", "etcd_server_proposals_applied_total")
	awaitRise(nil, "etcd_server_leader_changes_seen_total", "process_resident_memory_bytes", "etcd_server_quota_backend_bytes")
	healthy := scrape(t, web)
	if size := healthy["etcd_mvcc_db_total_size_in_bytes"]; size > 0.95*healthy["etcd_server_quota_backend_bytes"] || healthy["etcd_mvcc_db_total_size_in_use_in_bytes"] < size/2 {
		t.Errorf("an alert on the size would fire: %v", healthy)
	}
	wantEqual(t, "calls that an alert counts as failed",
		healthy.sum(`grpc_server_handled_total\{grpc_code="(Unknown|FailedPrecondition|ResourceExhausted|Internal|Unavailable|DataLoss|DeadlineExceeded)"`), 0)

	lost, err := victim.Probe()
	harness.Check(t, "asking for the status", err)
	victim.Kill()
	awaitRise(healthy, fmt.Sprintf(`etcd_network_peer_sent_failures_total\{To="%x"`, lost.Header.MemberId))
}
