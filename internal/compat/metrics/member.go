package metrics

import (
	"context"
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/compat"
	"github.com/hmetcd/hmetcd/internal/etcdserver"
)

// countTimeout limits the one measurement that may need other nodes.
const countTimeout = time.Second

// memberCollector reads a member at each scrape.
type memberCollector struct{ member *etcdserver.Member }

// Describe sends nothing, which tells the registry that the series may vary.
func (memberCollector) Describe(chan<- *prometheus.Desc) {}

func (c memberCollector) Collect(ch chan<- prometheus.Metric) {
	out := page(ch)
	stats, err := c.member.Stats(context.Background())
	if err != nil {
		ch <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	c.identity(out)
	c.consensus(out, stats)
	c.space(out)
	c.keys(out, stats)
	disks(out, stats)
	peers(out, stats)
	regions(out, stats)
}

func (c memberCollector) identity(out page) {
	release := compat.EtcdVersion[:strings.LastIndexByte(compat.EtcdVersion, '.')]
	out.with("server_version", compat.EtcdVersion).gauge("etcd_server_version", "The release of etcd that this server answers as.", 1)
	out.with("cluster_version", release).gauge("etcd_cluster_version", "The release of etcd that this server answers as, without its patch number.", 1)
	out.with("server_go_version", runtime.Version()).gauge("etcd_server_go_version", "The Go that built this server.", 1)
	out.with("server_id", c.member.Cluster.Self().String()).gauge("etcd_server_id", "This member's ID.", 1)
}

func (c memberCollector) consensus(out page, s *etcdserver.Stats) {
	cluster, all := c.member.Cluster, out.with()
	leader, _ := cluster.Leader()
	all.gauge("etcd_server_has_leader", "1 if this member knows a leader.", oneIf(leader != 0))
	all.gauge("etcd_server_is_leader", "1 if this member is the leader.", oneIf(leader == cluster.Self()))
	all.gauge("etcd_server_is_learner", "1 if this member has no vote.", oneIf(cluster.IsLearner()))
	all.counter("etcd_server_leader_changes_seen_total", "Times that this member learnt of a new leader.", s.LeaderChanges)
	all.gauge("etcd_server_proposals_committed_total", "The Raft log's commit index. One entry may hold many writes.", float64(s.Committed))
	all.gauge("etcd_server_proposals_applied_total", "The last entry of the Raft log that this member has applied.", float64(s.View.Applied.Index))
	all.gauge("etcd_server_proposals_pending", "Writes that wait on this member.", float64(s.WritesWaiting))
	all.counter("etcd_server_proposals_failed_total", "Writes that this member had no room for, or gave up waiting for.", s.WritesFailed)
	all.gauge("hmetcd_cluster_format", "The format of logs and messages that the cluster uses. It rises once every node has been upgraded.", float64(s.View.Format))
	all.gauge("etcd_debugging_auth_revision", "The revision of the users and roles.", float64(s.View.Auth.Revision()))
	for _, m := range s.View.Members {
		out.with("Local", cluster.Self().String(), "Remote", m.ID.String()).gauge("etcd_network_known_peers", "The cluster's members.", 1)
	}
}

func (c memberCollector) space(out page) {
	all := out.with()
	if status, err := c.member.Cluster.Status(context.Background()); err == nil {
		all.gauge("etcd_mvcc_db_total_size_in_bytes", "The dbSize of the member's status.", float64(status.DbSize))
		all.gauge("etcd_mvcc_db_total_size_in_use_in_bytes", "The dbSizeInUse of the member's status.", float64(status.DbSizeInUse))
	}
	if limit := c.member.Disk.Limit(); limit > 0 {
		all.gauge("etcd_server_quota_backend_bytes", "The size at which writes would be refused: the quota, or else what the disk has room for.", float64(limit))
	}
}

func (c memberCollector) keys(out page, s *etcdserver.Stats) {
	all := out.with()
	ctx, cancel := context.WithTimeout(context.Background(), countTimeout)
	defer cancel()
	if everything, err := c.member.KV.Range(ctx, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, CountOnly: true, Serializable: true}); err == nil {
		all.gauge("etcd_debugging_mvcc_keys_total", "Keys that exist.", float64(everything.Count))
	}
	all.gauge("etcd_debugging_mvcc_current_revision", "The latest revision.", float64(s.View.Revision))
	all.gauge("etcd_debugging_mvcc_compact_revision", "The revision of the last compaction.", float64(s.View.Compacted))
	all.counter("etcd_mvcc_put_total", "Puts that this member has applied.", s.Puts)
	all.counter("etcd_mvcc_delete_total", "Deletions of keys that this member has applied.", s.Deletions)
	all.gauge("etcd_debugging_mvcc_total_put_size_in_bytes", "Bytes of the keys and values of those puts.", float64(s.PutBytes))
	all.counter("etcd_debugging_lease_revoked_total", "Leases that were revoked or expired.", s.LeasesRevoked)
	all.counter("etcd_debugging_server_lease_expired_total", "Leases that expired.", s.LeasesExpired)
	all.gauge("etcd_debugging_mvcc_watch_stream_total", "Open watch streams.", float64(s.Watches.Streams))
	all.gauge("etcd_debugging_mvcc_watcher_total", "Watchers on those streams.", float64(s.Watches.Watchers))
	all.gauge("etcd_debugging_mvcc_slow_watcher_total", "Watchers that are catching up from history.", float64(s.Watches.Unsynced))
}

func disks(out page, s *etcdserver.Stats) {
	all := out.with()
	all.gauge("hmetcd_disk_short", "1 if this member is short of disk space or open files.", oneIf(s.Space.IsShort()))
	all.gauge("etcd_disk_wal_write_bytes_total", "Bytes written to the WAL.", float64(s.Meters.WALBytes.Load()))
	out <- s.Meters.WALSyncs
	out <- s.Meters.EngineWrites
	out <- s.Meters.EngineFlushes
}

func peers(out page, s *etcdserver.Stats) {
	for node, t := range s.Peers {
		to := out.with("To", node.String())
		to.counter("etcd_network_peer_sent_bytes_total", "Bytes of messages to a node.", t.SentBytes.Load())
		out.with("From", node.String()).counter("etcd_network_peer_received_bytes_total", "Bytes of messages from a node.", t.ReceivedBytes.Load())
		// etcd's alert takes each series for a member that is down, which a store is not.
		if _, isMember := s.View.Member(node); isMember {
			to.counter("etcd_network_peer_sent_failures_total", "Times that a connection with a member broke, or messages to it were dropped.", t.Losses.Load())
			out <- t.RoundTrips
		}
	}
}

func regions(out page, s *etcdserver.Stats) {
	all, ledger, local := out.with(), s.View.Ledger, s.Regions
	all.gauge("hmetcd_regions", "Regions in the cluster.", float64(ledger.Regions()))
	all.gauge("hmetcd_stores", "Stores in the cluster.", float64(ledger.StoreCount()))
	all.gauge("hmetcd_region_replicas", "Regions that have a replica on this member.", float64(local.Replicas))
	all.gauge("hmetcd_region_replica_bytes", "The logical size of those replicas.", float64(local.Bytes))
	all.gauge("hmetcd_region_leaders", "Regions that this member leads.", float64(local.Leaders))
	all.gauge("hmetcd_region_merges_open", "Merges that have begun and not ended.", float64(ledger.OpenMerges()))
	all.counter("hmetcd_region_splits_total", "Splits that ended while this member was the leader.", local.Splits)
	all.counter("hmetcd_region_merges_total", "Merges that committed while this member was the leader.", local.Merges)
	all.counter("hmetcd_region_merge_rollbacks_total", "Merges that rolled back while this member was the leader.", local.Rollbacks)
	all.counter("hmetcd_region_moves_total", "Changes of a region's nodes that ended while this member was the leader.", local.Moves)
	all.gauge("hmetcd_tail_bytes", "Memory of the committed changes that this member keeps until their regions have them.", float64(ledger.Tail.Memory()))
}
