package ports

import (
	"crypto/tls"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// Credentials shows a gRPC server's handlers the TLS state of the connections
// from GRPC, as a credentials.TLSInfo. Connections without TLS pass as they are.
func Credentials() grpc.ServerOption { return grpc.Creds(shaken{insecure.NewCredentials()}) }

// shaken is credentials for connections whose handshake is over.
type shaken struct {
	credentials.TransportCredentials
}

func (s shaken) Clone() credentials.TransportCredentials { return s }

func (s shaken) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, ok := conn.(*tls.Conn)
	if !ok {
		return s.TransportCredentials.ServerHandshake(conn)
	}
	return conn, credentials.TLSInfo{
		State:          secured.ConnectionState(),
		CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity},
	}, nil
}
