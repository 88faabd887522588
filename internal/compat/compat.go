// Package compat and those under it hold what faces users, most of it because
// etcd has it: gRPC services, request checks, error values, flags and the log's
// format. They decide nothing about the data; that is package etcdserver's job.
package compat

const (
	// EtcdVersion is the release of etcd that we answer as. Clients parse it
	// as three integers and choose features by it, so it takes no suffix.
	EtcdVersion = "3.7.4"
	// StorageVersion is what that release reports for its files.
	StorageVersion = "3.7.0"
)

// CertifiedKey is the metadata by which the gateway says that its client showed a verified certificate.
const CertifiedKey = "hmetcd-gateway-certified"
