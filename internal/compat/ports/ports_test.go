package ports

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	grpcpeer "google.golang.org/grpc/peer"

	"github.com/hmetcd/hmetcd/internal/compat/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tryOpen takes settings as name=text. Their paths are relative, since a socket's must be short.
func tryOpen(t *testing.T, settings ...string) (*Ports, error) {
	t.Helper()
	given := map[string]string{
		"data-dir": "data", "advertise-client-urls": "http://localhost:1",
		"listen-client-urls": "http://127.0.0.1:0", "listen-peer-urls": "http://127.0.0.1:0",
	}
	for _, s := range settings {
		name, text, _ := strings.Cut(s, "=")
		given[name] = text
	}
	c, err := config.Parse(given)
	must(t, err)
	p, err := Open(t.Context(), c, slog.New(slog.DiscardHandler), 16384)
	if err == nil {
		t.Cleanup(p.Close)
	}
	return p, err
}

func open(t *testing.T, settings ...string) *Ports {
	t.Helper()
	p, err := tryOpen(t, settings...)
	must(t, err)
	return p
}

// answer has each listener say its name, the connection's type, and the five bytes that it was sent.
func answer(t *testing.T, p *Ports) {
	var serving sync.WaitGroup
	t.Cleanup(func() {
		p.Close()
		serving.Wait()
	})
	for name, ls := range map[string][]net.Listener{"grpc": p.GRPC, "http": p.HTTP, "metrics": p.Metrics, "peers": p.Peers} {
		for _, l := range ls {
			serving.Go(func() {
				for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
					start := make([]byte, 5)
					_, _ = io.ReadFull(conn, start)
					_, _ = fmt.Fprintf(conn, "%s %T %s", name, conn, start)
					_ = conn.Close()
				}
			})
		}
	}
}

func dial(t *testing.T, l net.Listener) net.Conn {
	t.Helper()
	conn, err := net.Dial(l.Addr().Network(), l.Addr().String())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func secured(conn net.Conn, protocols ...string) net.Conn {
	return tls.Client(conn, &tls.Config{InsecureSkipVerify: true, NextProtos: protocols})
}

// exchange sends a byte at a time, as a slow network might deliver them.
func exchange(t *testing.T, conn net.Conn, send, want string) {
	t.Helper()
	must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	for i := range len(send) {
		_, err := conn.Write([]byte{send[i]})
		must(t, err)
		time.Sleep(time.Millisecond)
	}
	if got, err := io.ReadAll(conn); string(got) != want+" "+send {
		t.Errorf("got %q, %v; want %q", got, err, want+" "+send)
	}
}

func TestASharedPortHandsOverTheSocketItself(t *testing.T) {
	t.Chdir(t.TempDir())
	p := open(t)
	answer(t, p)
	dial(t, p.GRPC[0]) // One that is silent holds nobody up.
	for send, want := range map[string]string{"PRI *": "grpc", "POST ": "http", "PROPF": "http", "GET /": "http"} {
		exchange(t, dial(t, p.GRPC[0]), send, want+" *net.TCPConn")
	}
}

func TestOneAddressWithAndWithoutTLS(t *testing.T) {
	t.Chdir(t.TempDir())
	p := open(t, "listen-client-urls=unix://s,unixs://s", "auto-tls=true")
	answer(t, p)
	l := p.GRPC[0]
	exchange(t, dial(t, l), "PRI *", "grpc *net.UnixConn")
	exchange(t, dial(t, l), "GET /", "http *net.UnixConn")
	exchange(t, secured(dial(t, l), "grpc-exp", http2), "PRI *", "grpc *tls.Conn")
	exchange(t, secured(dial(t, l), http2, http1), "GET /", "http *tls.Conn")
	exchange(t, secured(dial(t, l)), "GET /", "http *tls.Conn")
	exchange(t, secured(dial(t, l), http10), "GET /", "http *tls.Conn")
}

func TestPortsOfOneKindTakeEverything(t *testing.T) {
	t.Chdir(t.TempDir())
	p := open(t, "listen-client-urls=https://127.0.0.1:0", "listen-client-http-urls=https://127.0.0.1:0", "listen-metrics-urls=http://127.0.0.1:0", "auto-tls=true")
	answer(t, p)
	exchange(t, secured(dial(t, p.GRPC[0]), http2, http1), "PRI *", "grpc *tls.Conn")
	exchange(t, secured(dial(t, p.HTTP[0]), http2), "PRI *", "http *tls.Conn")
	exchange(t, dial(t, p.Metrics[0]), "PRI *", "metrics *net.TCPConn")

	plain := dial(t, p.GRPC[0])
	_, err := io.WriteString(plain, "PRI * HTTP/2.0\r\n")
	must(t, err)
	if got, _ := io.ReadAll(plain); strings.Contains(string(got), "grpc") {
		t.Errorf("https was served without TLS: %q", got)
	}
}

func TestPeersReachEachOtherByEveryScheme(t *testing.T) {
	t.Chdir(t.TempDir())
	p := open(t, "listen-peer-urls=http://127.0.0.1:0,https://127.0.0.1:0,unix://localhost:1,unixs:p", "peer-auto-tls=true")
	answer(t, p)
	for i, c := range [][2]string{{"http://", "*net.TCPConn"}, {"https://", "*tls.Conn"}, {"unix://", "*net.UnixConn"}, {"unixs:", "*tls.Conn"}} {
		conn, err := p.PeerDial(t.Context(), c[0]+p.Peers[i].Addr().String())
		must(t, err)
		exchange(t, conn, "PRI *", "peers "+c[1])
		must(t, conn.Close())
	}
}

func TestHandlersSeeTheVerifiedCertificate(t *testing.T) {
	t.Chdir(t.TempDir())
	open(t, "peer-auto-tls=true")
	certFile := filepath.Join("data", "fixtures", "peer", "cert.pem")
	pair, err := tls.LoadX509KeyPair(certFile, filepath.Join(filepath.Dir(certFile), "key.pem"))
	must(t, err)
	p := open(t, "listen-client-urls=https://127.0.0.1:0", "auto-tls=true", "trusted-ca-file="+certFile)

	server := grpc.NewServer(Credentials(ArrivalLimits{}), grpc.UnaryInterceptor(func(ctx context.Context, r any, _ *grpc.UnaryServerInfo, h grpc.UnaryHandler) (any, error) {
		from, _ := grpcpeer.FromContext(ctx)
		if info, ok := from.AuthInfo.(Connection); !ok || len(info.State.VerifiedChains) == 0 || !info.State.VerifiedChains[0][0].Equal(pair.Leaf) {
			return nil, fmt.Errorf("the handler saw %+v", from.AuthInfo)
		}
		return h(ctx, r)
	}))
	defer server.Stop()
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(p.GRPC[0]) }()
	conn, err := grpc.NewClient("passthrough:///"+p.GRPC[0].Addr().String(),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{pair}})))
	must(t, err)
	defer func() { must(t, conn.Close()) }()
	_, err = healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
	must(t, err)
}

func TestAnAddressIsReleasedWithItsLastListener(t *testing.T) {
	t.Chdir(t.TempDir())
	p := open(t, "listen-client-urls=unix://s")
	answer(t, p)
	silent := dial(t, p.GRPC[0])
	must(t, p.GRPC[0].Close())
	exchange(t, dial(t, p.HTTP[0]), "GET /", "http *net.UnixConn")
	must(t, p.HTTP[0].Close())
	if _, err := os.Stat("s"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the socket is left: %v", err)
	}
	if _, err := silent.Read(make([]byte, 1)); err == nil {
		t.Error("a connection outlived its port")
	}
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	t.Chdir(t.TempDir())
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: "s"})
	must(t, err)
	stale.SetUnlinkOnClose(false)
	must(t, stale.Close())
	open(t, "listen-client-urls=unix://s")
	must(t, os.WriteFile("file", nil, 0o600))

	for settings, want := range map[string]string{
		"listen-client-urls=unix://s auto-tls=true":                    "stop what is using it or change --listen-client-urls",
		"listen-metrics-urls=unix://file":                              "--listen-metrics-urls",
		"listen-client-urls=unix://t listen-client-http-urls=unix://t": "both --listen-client-urls and --listen-client-http-urls",
		"listen-client-urls=unixs://u cert-file=missing key-file=file": "client TLS: cannot open missing",
	} {
		if _, err := tryOpen(t, strings.Fields(settings)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", settings, err)
		}
	}
	if left, _ := filepath.Glob("*"); fmt.Sprint(left) != "[file s]" {
		t.Errorf("got %v", left)
	}
}

func TestReusePort(t *testing.T) {
	t.Chdir(t.TempDir())
	same := "listen-client-urls=http://" + open(t, "socket-reuse-port=true").GRPC[0].Addr().String()
	if _, err := tryOpen(t, same); err == nil {
		t.Error("the port was shared unasked")
	}
	open(t, same, "socket-reuse-port=true")
}

func TestClientsAreKeptFromTheLastDescriptors(t *testing.T) {
	t.Chdir(t.TempDir())
	p := open(t, "listen-metrics-urls=http://127.0.0.1:0")
	answer(t, p)
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 200, Max: limit.Max}))
	defer func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()
	var taken []int
	for len(taken) == 0 || taken[len(taken)-1] < 150 {
		fd, err := syscall.Open(os.DevNull, syscall.O_RDONLY, 0)
		must(t, err)
		taken = append(taken, fd)
	}

	if _, err := dial(t, p.GRPC[0]).Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("a client got %v", err)
	}
	exchange(t, dial(t, p.Metrics[0]), "GET /", "metrics *net.TCPConn")
	exchange(t, dial(t, p.Peers[0]), "PRI *", "peers *net.TCPConn")
	for _, fd := range taken {
		must(t, syscall.Close(fd))
	}
	exchange(t, dial(t, p.GRPC[0]), "PRI *", "grpc *net.TCPConn")
}

func TestClientsHaveLessThanHalfOfTheDescriptors(t *testing.T) {
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 400, Max: limit.Max}))
	defer func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()
	c := &connectionLimiter{maxConnections: 1000}
	admitAll := func(who audience) (admitted []net.Conn) {
		for {
			conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
			must(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			if !c.admit(conn, who) {
				return admitted
			}
			admitted = append(admitted, conn)
		}
	}
	clients, monitors := admitAll(forClients), admitAll(forMonitors)
	if len(clients) != 120 || len(monitors) != monitorFiles {
		t.Fatalf("admitted %d clients and %d monitors", len(clients), len(monitors))
	}
	for _, conn := range clients[:monitorFiles+5] {
		must(t, conn.Close())
	}
	c.counted = time.Time{}
	if n := len(admitAll(forClients)); n != 5 {
		t.Errorf("admitted %d clients in the place of those that left", n)
	}
}

func TestRejectionsDoNotFloodTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		r := rejectionLog{log: slog.New(slog.NewTextHandler(&out, nil)), message: "rejected"}
		for range 2 {
			for range 100 {
				r.note(&net.TCPAddr{}, io.EOF)
				r.note(&net.TCPAddr{}, errors.New("bad certificate"))
			}
			time.Sleep(time.Second)
		}
		if strings.Count(out.String(), "\n") != 2*rejectionsPerSecond || !strings.Contains(out.String(), "not-logged-before=95") {
			t.Errorf("got %s", &out)
		}
	})
}
