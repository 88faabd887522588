package ports

import (
	"crypto/tls"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// Credentials returns the option that a gRPC server needs in order to serve the listeners in
// Ports.GRPC. Its handlers then find a Connection in their peer's AuthInfo, and large requests are
// read only as fast as the limits allow.
func Credentials(limits ArrivalLimits) grpc.ServerOption {
	return grpc.Creds(handshakeDone{insecure.NewCredentials(), &arrivals{ArrivalLimits: limits, holders: map[*pacedConn]struct{}{}}})
}

// Connection is a client's connection, as a gRPC handler sees it. Without TLS, its TLSInfo is
// empty.
type Connection struct {
	credentials.TLSInfo
	socket   net.Conn
	arrivals *arrivals
}

// ChargeWrite counts a large write against ArrivalLimits.Wait until release is called. A handler
// holds the charge while it serves the write, so that further large requests are not read faster
// than they are served.
func (c Connection) ChargeWrite(bytes int64) (release func()) {
	c.arrivals.serve(bytes)
	return func() { c.arrivals.serve(-bytes) }
}

// HangUp resets the connection, which also frees what the kernel has yet to send.
func (c Connection) HangUp() {
	// Both fail only if it is closed already.
	if tcp, ok := c.socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.socket.Close()
}

// handshakeDone is gRPC's transport credentials for connections whose TLS handshake, if any, this
// package has done already.
type handshakeDone struct {
	credentials.TransportCredentials
	arrivals *arrivals
}

func (s handshakeDone) Clone() credentials.TransportCredentials { return s }

func (s handshakeDone) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	info := Connection{socket: conn, arrivals: s.arrivals}
	info.SecurityLevel = credentials.NoSecurity
	if secured, ok := conn.(*tls.Conn); ok {
		info.socket = secured.NetConn()
		info.State = secured.ConnectionState()
		info.SecurityLevel = credentials.PrivacyAndIntegrity
	}
	// The gateway's connection is not paced. It carries many clients' requests, each of which has
	// arrived in full already.
	if conn.LocalAddr().Network() == PipeNetwork {
		return conn, info, nil
	}
	return s.arrivals.pace(conn, info.HangUp), info, nil
}

// PipeNetwork is the network name of the in-memory connection from the member's own JSON gateway.
// No other client can have it.
const PipeNetwork = "bufconn"
