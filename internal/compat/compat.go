// Package compat and the packages under it hold what exists because etcd has it: its gRPC services
// and HTTP paths, request checks, error texts, flags, TLS settings, snapshot files, metrics and the
// format of its log.
//
// They decide nothing about the data, which is package etcdserver's job. They may not import what
// is built on them: the server's wiring, the status page, the service for regions, or the commands.
package compat

const (
	// EtcdVersion is the release of etcd that we answer as. Clients parse it
	// as three integers and choose features by it, so it takes no suffix.
	EtcdVersion = "3.7.4"
	// StorageVersion is what that release reports for its files.
	StorageVersion = "3.7.0"
)

// CertifiedKey is the gRPC metadata by which the JSON gateway tells the gRPC server that its HTTP
// client showed a verified certificate. The server believes it only on the gateway's own
// connection.
const CertifiedKey = "hmetcd-gateway-certified"
