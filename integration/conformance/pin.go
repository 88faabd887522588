//go:build pin

package conformance

// These imports make go.mod pin the suites, and go.sum cover what their tests need.
import (
	_ "go.etcd.io/etcd/tests/v3/common"
	_ "k8s.io/apiserver/pkg/storage/cacher"
	_ "k8s.io/apiserver/pkg/storage/etcd3"
)
