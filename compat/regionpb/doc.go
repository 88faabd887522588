// Package regionpb is the one gRPC service on the client port that etcd does
// not have. "make proto" generates the rest of it from regions.proto.
package regionpb
