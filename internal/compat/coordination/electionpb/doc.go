// Package electionpb is the wire format of etcd's Election service. "make
// proto" generates the rest of it from election.proto.
package electionpb
