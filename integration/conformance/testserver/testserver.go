// Package testserver stands in for k8s.io/apiserver/pkg/storage/etcd3/testserver, from which
// Kubernetes' storage tests get an etcd inside their own process. It gives them real processes of
// HMETCD_BINARY instead: HMETCD_MEMBERS of them, each with the flags in HMETCD_FLAGS.
package testserver

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	storagetesting "k8s.io/apiserver/pkg/storage/testing"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// NewTestConfig returns settings for a test to change. Of these, RunEtcd honours the only one that
// the tests do change, the interval of progress notifications.
func NewTestConfig(testing.TB) *embed.Config { return &embed.Config{} }

// RunEtcd starts a cluster that lasts as long as the test, and returns a client that records its
// reads. The client talks to a follower, if there is one.
func RunEtcd(t testing.TB, config *embed.Config) *kubernetes.Client {
	t.Helper()
	size, err := strconv.Atoi(os.Getenv("HMETCD_MEMBERS"))
	harness.Check(t, "reading HMETCD_MEMBERS", err)
	flags := strings.Fields(os.Getenv("HMETCD_FLAGS"))
	if config != nil && config.WatchProgressNotifyInterval != 0 {
		flags = append(flags, "--watch-progress-notify-interval="+config.WatchProgressNotifyInterval.String())
	}
	cluster := harness.Start(t, harness.Subject(t), size, flags...)
	t.Cleanup(func() {
		reshapes := cluster.Reshapes()
		fmt.Printf("a cluster ended after %d splits and %d merges\n", reshapes.Splits, reshapes.Merges)
	})
	member := cluster.Leader()
	if size > 1 {
		member = cluster.Except(member)[0]
	}

	client, err := kubernetes.New(clientv3.Config{Endpoints: []string{"http://" + member.ClientAddress}, Logger: zap.NewNop()})
	harness.Check(t, "making a client", err)
	t.Cleanup(func() { _ = client.Close() })
	lists := storagetesting.NewKubernetesRecorder(client.Kubernetes)
	client.Kubernetes, client.KV = lists, storagetesting.NewKVRecorder(client.KV, lists)
	return client
}
