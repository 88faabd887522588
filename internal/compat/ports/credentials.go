package ports

import (
	"crypto/tls"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// Credentials shows a gRPC server's handlers the connections from GRPC, each as a Link in its peer's AuthInfo.
// It also has them read within the limits.
func Credentials(limits ArrivalLimits) grpc.ServerOption {
	return grpc.Creds(handshakeDone{insecure.NewCredentials(), &arrivals{ArrivalLimits: limits, holders: map[*pacedConn]struct{}{}}})
}

// Link is a client's connection. Without TLS, its TLSInfo is empty.
type Connection struct {
	credentials.TLSInfo
	socket   net.Conn
	arrivals *arrivals
}

// Occupy counts a large write that has arrived against those that are still to, until it is released.
// Otherwise they would be read faster than they are served.
func (l Connection) ChargeWrite(bytes int64) (release func()) {
	l.arrivals.serve(bytes)
	return func() { l.arrivals.serve(-bytes) }
}

// HangUp resets the connection, which also frees what the kernel has yet to send.
func (l Connection) HangUp() {
	// Both fail only if it is closed already.
	if tcp, ok := l.socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = l.socket.Close()
}

// shaken is credentials for connections whose handshake is over.
type handshakeDone struct {
	credentials.TransportCredentials
	arrivals *arrivals
}

func (s handshakeDone) Clone() credentials.TransportCredentials { return s }

func (s handshakeDone) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	info := Connection{socket: conn, arrivals: s.arrivals}
	info.SecurityLevel = credentials.NoSecurity
	if secured, ok := conn.(*tls.Conn); ok {
		info.socket, info.State, info.SecurityLevel = secured.NetConn(), secured.ConnectionState(), credentials.PrivacyAndIntegrity
	}
	// The gateway's pipe carries many clients' requests, each of which has arrived already.
	if conn.LocalAddr().Network() == PipeNetwork {
		return conn, info, nil
	}
	return s.arrivals.pace(conn, info.HangUp), info, nil
}

// PipeNetwork is that of our own gateway's connection, which no other client can have.
const PipeNetwork = "bufconn"
