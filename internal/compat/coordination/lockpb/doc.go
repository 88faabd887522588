// Package lockpb is the wire format of etcd's Lock service. "make proto"
// generates the rest of it from lock.proto.
package lockpb
