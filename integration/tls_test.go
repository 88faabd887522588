package integration

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// secureCluster makes the test parallel and gives it a cluster with mutual TLS that has not started.
func secureCluster(t *testing.T, size int, flags ...string) (*harness.Cluster, *harness.Authority) {
	t.Helper()
	t.Parallel()
	ca := harness.NewAuthority(t)
	c := harness.Configure(t, harness.Subject(t), size, flags...)
	c.Secure(ca)
	return c, ca
}

// shake returns the state of a new connection, if the server goes on to speak HTTP/2 on it.
func shake(ctx context.Context, address string, config *tls.Config) (tls.ConnectionState, error) {
	config.NextProtos = []string{"h2"}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err != nil {
		return tls.ConnectionState{}, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// In TLS 1.3 a client learns of its refusal only when it reads.
	_, err = conn.Read(make([]byte, 1))
	return conn.(*tls.Conn).ConnectionState(), err
}

func wantAdmitted(t *testing.T, who, address string, config *tls.Config) tls.ConnectionState {
	t.Helper()
	state, err := shake(harness.Context(t), address, config)
	harness.Check(t, "connecting as "+who, err)
	return state
}

// wantRejected also waits for the member to log the cause. It tries again until then, since only so many are logged a second.
func wantRejected(t *testing.T, m *harness.Member, address string, config *tls.Config, cause string) {
	t.Helper()
	ctx := harness.Context(t)
	harness.Eventually(t, m.Name+" to log a rejection", func() error {
		if _, err := shake(ctx, address, config); err == nil {
			t.Fatalf("admitted, where the cause of a refusal would be: %s", cause)
		}
		return hasLogLine(m, "rejected connection", cause)
	})
}

func hasLogLine(m *harness.Member, parts ...string) error {
	for _, line := range m.LogLines() {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			return nil
		}
	}
	return fmt.Errorf("no line has %q", parts)
}

func overwrite(t *testing.T, path string, sources ...string) {
	t.Helper()
	var joined []byte
	for _, source := range sources {
		data, err := os.ReadFile(source)
		harness.Check(t, "reading "+source, err)
		joined = append(joined, data...)
	}
	harness.Check(t, "writing "+path, os.WriteFile(path, joined, 0o600))
}

func TestMutualTLSWithAStoreAndCommands(t *testing.T) {
	c, ca := secureCluster(t, 3, "--region-replicas=3")
	c.StartAll()
	flags := ca.Flags(ca.Issue("operator"))
	out, err := harness.Etcdctl(t).Command(append(flags, "--endpoints=https://"+c.Members[0].ClientAddress, "--command-timeout=1m", "put", "k", "v")...).CombinedOutput()
	harness.Check(t, "running etcdctl: "+string(out), err)

	store := c.ConfigureStore("s")
	store.SecurePeers(ca, ca.Issue("peer", "127.0.0.1"))
	var environ []string
	for _, flag := range flags {
		name, path, _ := strings.Cut(flag, "=")
		store.Flags[name] = path
		environ = append(environ, "ETCDCTL_"+strings.ToUpper(name[2:])+"="+path)
	}
	match(t, c.Run("store", "add", "s", "--peer-urls", "https://"+store.PeerAddress), `--join https://\S+ --name s --listen-peer-urls https://`)
	store.Start()
	c.AwaitState(store, "up")

	list := func(environ ...string) (string, error) {
		cmd := harness.Subject(t).Command("store", "list", "--command-timeout=1m")
		cmd.Env = append(append(cmd.Env, "ETCDCTL_ENDPOINTS="+c.Endpoints(), "ETCDCTL_COMMAND_TIMEOUT=1ns"), environ...)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	if out, err := list(environ...); err != nil || !strings.Contains(out, "https://"+store.PeerAddress) {
		t.Errorf("with etcdctl's variables: got %s, %v", out, err)
	}
	if out, err := list(environ[1:]...); err == nil || !strings.Contains(out, "unknown authority") {
		t.Errorf("without the authority: got %s, %v", out, err)
	}

	old := c.Leader()
	old.Kill()
	if kv := get(t, c.Leader(), "k"); string(kv.GetValue()) != "v" {
		t.Errorf("got %v", kv)
	}
}

func TestWhoMayConnect(t *testing.T) {
	c, ca := secureCluster(t, 1, "--client-cert-allowed-hostname=app.example,other.example", "--peer-cert-allowed-cn=peer")
	m := c.Members[0]
	app, fired, firedPeer := ca.Issue("app", "app.example"), ca.Issue("fired", "app.example"), ca.Issue("peer", "127.0.0.1")
	m.Flags["--client-crl-file"], m.Flags["--peer-crl-file"] = ca.Revoke(), ca.Revoke(firedPeer)
	m.DialWith(ca.Config(app))
	c.StartAll()

	stranger := harness.NewAuthority(t).Issue("peer", "app.example", "127.0.0.1")
	for _, address := range []string{m.ClientAddress, m.PeerAddress} {
		wantRejected(t, m, address, ca.Config(), "didn't provide a certificate")
		wantRejected(t, m, address, ca.Config(stranger), "unknown authority")
	}
	wantRejected(t, m, m.ClientAddress, ca.Config(ca.Issue("app", "else.example")), "valid for none of")
	if _, err := harness.Dial(t, m.ClientAddress).Range(harness.Context(t), &pb.RangeRequest{Key: zero}); err == nil {
		t.Error("served without TLS")
	}

	wantAdmitted(t, "one not yet revoked", m.ClientAddress, ca.Config(fired))
	overwrite(t, m.Flags["--client-crl-file"], ca.Revoke(fired))
	wantRejected(t, m, m.ClientAddress, ca.Config(fired), "serial "+fired.Leaf.SerialNumber.Text(16)+" revoked")
	wantAdmitted(t, "one not revoked", m.ClientAddress, ca.Config(app))
	overwrite(t, m.Flags["--client-crl-file"])
	wantRejected(t, m, m.ClientAddress, ca.Config(app), "revocation list")

	elsewhere := ca.Issue("peer", "192.0.2.1")
	wantAdmitted(t, "a peer", m.PeerAddress, ca.Config(ca.Issue("peer", "127.0.0.1")))
	wantRejected(t, m, m.PeerAddress, ca.Config(ca.Issue("app", "127.0.0.1")), "not among those allowed")
	wantRejected(t, m, m.PeerAddress, ca.Config(firedPeer), "serial "+firedPeer.Leaf.SerialNumber.Text(16)+" revoked")
	wantRejected(t, m, m.PeerAddress, ca.Config(elsewhere), "127.0.0.1 does not match")

	m.Kill()
	overwrite(t, m.Flags["--client-crl-file"], ca.Revoke())
	m.Flags["--peer-skip-client-san-verification"] = "true"
	m.Restart()
	wantAdmitted(t, "a peer behind NAT", m.PeerAddress, ca.Config(elsewhere))
}

func TestAMemberSendsNothingToAPeerThatItCannotVerify(t *testing.T) {
	c, ca := secureCluster(t, 2, "--peer-cert-allowed-cn=peer")
	m, revoked := c.Members[0], ca.Issue("peer", "127.0.0.1")
	m.Flags["--peer-crl-file"] = ca.Revoke(revoked)
	dialing := ca.Issue("dialing", "127.0.0.1")
	m.Flags["--peer-client-cert-file"], m.Flags["--peer-client-key-file"] = dialing.CertFile, dialing.KeyFile

	var shown harness.Certificate
	listener, err := tls.Listen("tcp", c.Members[1].PeerAddress, &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &shown.Certificate, nil },
		ClientAuth:     tls.RequireAnyClientCert,
	})
	harness.Check(t, "standing in for the other member", err)
	defer context.AfterFunc(harness.Context(t), func() { _ = listener.Close() })()
	defer func() { _ = listener.Close() }()
	m.Start()
	answer := func(as harness.Certificate) ([]*x509.Certificate, error) {
		shown = as
		conn, err := listener.Accept()
		harness.Check(t, "waiting for a call", err)
		defer func() { _ = conn.Close() }()
		err = conn.(*tls.Conn).Handshake()
		return conn.(*tls.Conn).ConnectionState().PeerCertificates, err
	}
	for why, cert := range map[string]harness.Certificate{
		"a stranger's": harness.NewAuthority(t).Issue("peer", "127.0.0.1"), "another host's": ca.Issue("peer", "192.0.2.1"),
		"a client's": ca.Issue("app", "127.0.0.1"), "a revoked one": revoked,
	} {
		if _, err := answer(cert); err == nil {
			t.Errorf("it accepted %s", why)
		}
	}
	harness.Eventually(t, "a call that goes through", func() error {
		got, err := answer(ca.Issue("peer", "127.0.0.1"))
		if err == nil && !got[0].Equal(dialing.Leaf) {
			t.Fatalf("it showed %v", got[0].Subject)
		}
		return err
	})
}

func TestTheAuthorityRotatesWithoutARestart(t *testing.T) {
	c, old := secureCluster(t, 2)
	next, trusted := harness.NewAuthority(t), filepath.Join(t.TempDir(), "trusted.pem")
	overwrite(t, trusted, old.CertFile)
	for _, m := range c.Members {
		m.Flags["--trusted-ca-file"], m.Flags["--peer-trusted-ca-file"] = trusted, trusted
	}
	c.StartAll()
	stays, restarts := c.Members[0], c.Members[1]
	watch := openWatch(t, stays, &pb.WatchCreateRequest{Key: []byte("k")})

	overwrite(t, trusted, old.CertFile, next.CertFile)
	for _, m := range c.Members {
		for _, side := range []string{"--", "--peer-"} {
			cert := next.Issue(m.Name, "127.0.0.1")
			overwrite(t, m.Flags[side+"cert-file"], cert.CertFile)
			if side == "--" {
				wantAdmitted(t, "a client between the certificate and its key", m.ClientAddress, old.Config(old.Issue("app")))
			}
			overwrite(t, m.Flags[side+"key-file"], cert.KeyFile)
		}
	}
	overwrite(t, trusted, next.CertFile)

	wantRejected(t, stays, stays.ClientAddress, next.Config(old.Issue("app")), "unknown authority")
	wantAdmitted(t, "a new client", stays.ClientAddress, next.Config(next.Issue("app")))
	// The one that stays must call, and answer, a member that has never trusted the old authority.
	restarts.Kill()
	restarts.DialWith(next.Config(next.Issue("root")))
	restarts.Restart()
	eventsThrough(t, watch, put(t, restarts, "k", "v"))
}

func TestVersionsAndSuites(t *testing.T) {
	const allowed, other = tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
	c, ca := secureCluster(t, 1, "--tls-max-version=TLS1.2", "--cipher-suites="+tls.CipherSuiteName(allowed))
	c.StartAll()
	m := c.Members[0]
	offering := func(version uint16, suites ...uint16) *tls.Config {
		config := ca.Config(ca.Issue("peer", "127.0.0.1"))
		config.MaxVersion, config.CipherSuites = version, suites
		return config
	}
	for _, address := range []string{m.ClientAddress, m.PeerAddress} {
		if got := wantAdmitted(t, "anyone", address, offering(0)); got.Version != tls.VersionTLS12 || got.CipherSuite != allowed {
			t.Errorf("got version %x and suite %x", got.Version, got.CipherSuite)
		}
		wantRejected(t, m, address, offering(0, other), "no cipher suite")
	}

	m.Kill()
	m.Flags["--tls-min-version"], m.Flags["--tls-max-version"], m.Flags["--cipher-suites"] = "TLS1.3", "", ""
	m.Restart()
	for _, address := range []string{m.ClientAddress, m.PeerAddress} {
		wantRejected(t, m, address, offering(tls.VersionTLS12), "unsupported versions")
	}
}

func TestAutoTLS(t *testing.T) {
	t.Parallel()
	c := harness.Configure(t, harness.Subject(t), 2, "--auto-tls=true", "--peer-auto-tls=true")
	for _, m := range c.Members {
		m.UseHTTPS("--listen-client-urls", "--advertise-client-urls", "--listen-peer-urls", "--initial-advertise-peer-urls", "--initial-cluster")
		m.DialWith(&tls.Config{InsecureSkipVerify: true})
	}
	c.StartAll()
	m := c.Members[0]
	own, err := os.ReadFile(filepath.Join(m.Dir, "fixtures", "client", "cert.pem"))
	harness.Check(t, "reading the certificate", err)
	trusting := &tls.Config{RootCAs: x509.NewCertPool()}
	trusting.RootCAs.AppendCertsFromPEM(own)
	m.Kill()
	m.DialWith(trusting)
	m.Restart()
	put(t, m, "k", "v")
}
