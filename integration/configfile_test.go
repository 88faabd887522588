package integration

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// useFile moves a member's flags into a configuration file, which ends with more.
func useFile(t *testing.T, m *harness.Member, more string) {
	t.Helper()
	var text strings.Builder
	for flag, value := range m.Flags {
		text.WriteString(flag[2:] + ": '" + value + "'\n")
	}
	path := filepath.Join(t.TempDir(), "etcd.yml")
	harness.Check(t, "writing the file", os.WriteFile(path, []byte(text.String()+more), 0o600))
	m.Flags = map[string]string{"--config-file": path}
}

// Each file also limits a Txn to two operations, in its own way.
var deployedFiles = map[string]string{
	"peer-client-cert-auth in the peers' section": `
max-txn-ops: 2
wal-dir:
discovery:
discovery-fallback: 'proxy'
enable-v2: true
proxy: 'off'
client-transport-security:
  cert-file: CERT
  key-file: KEY
  client-cert-auth: true
  trusted-ca-file: AUTHORITY
  auto-tls: true
peer-transport-security:
  cert-file: CERT
  key-file: KEY
  peer-client-cert-auth: true
  trusted-ca-file: AUTHORITY
  auto-tls: true
debug: false
log-package-levels:
log-outputs: [default]
force-new-cluster: false
`,
	"every key in both sections": `
max-txn-ops: 2
peer-transport-security: &both
  cert-file: CERT
  key-file: KEY
  peer-cert-file: CERT
  peer-key-file: KEY
  trusted-ca-file: AUTHORITY
  peer-trusted-ca-file: AUTHORITY
  ca-file: /no/such/file
client-transport-security: *both
`,
	"sections that lost their indentation": `
max-txn-ops: 2
client-transport-security:
cert-file: /no/such/server.crt
key-file: /no/such/server.key
client-cert-auth: true
peer-transport-security: {}
cert-file: /no/such/peer.crt
key-file: /no/such/peer.key
client-cert-auth: true
`,
	"files that no listener uses":  "max-txn-ops: 2\nclient-transport-security: {cert-file: /no/such/file, trusted-ca-file: /no/such/file}\n",
	"misspelt and foreign keys":    "max-txn-ops: 2\nmax-txn-op: 9\nhearbeat-interval: 200\nlog-dir: /var/log\nlabels: {team: [a, b]}\n7: seven\n",
	"repeated keys":                "max-txn-ops: 9\nsnapshot-count: many\nmax-txn-ops: 2\nsnapshot-count: 500\n",
	"letter case":                  "max-txn-ops: 2\nMax-Txn-Ops: 9\nLOG-LEVEL: WARNING\n",
	"a key before its merge":       "x-common: &common {max-txn-ops: 2}\nmax-txn-ops: 9\n<<: *common\n",
	"a key after its merge":        "x-common: &common {max-txn-ops: 9}\n<<: *common\nmax-txn-ops: 2\n",
	"a misplaced key with a rival": "max-txn-ops: 2\nsocket-options:\n  max-txn-ops: 9\n  force-new-cluster: true\n",
	"several documents":            "max-txn-ops: 2\n---\nname: other\nmax-txn-ops: 9\n---\n[",
	"keys of older versions": `
max-txn-ops: 2
discovery: http://127.0.0.1:1/token
proxy: 'on'
debug: verbose
log-output: default
log-outputs: [stderr]
log-package-levels: {etcdserver: WARNING}
experimental-initial-corrupt-check: 'maybe'
experimental-compaction-batch-limit: 100
compaction-batch-limit: 200
`,
	"values that etcd does not bound": `
max-txn-ops: 2.0
max-request-bytes: 10737418240
snapshot-count: 18446744073709551615
self-signed-cert-validity: 9999
metrics: full
log-rotation-config-json: none
cipher-suites: []
cors: ~
`,
}

func TestAFileThatStartsEtcdStartsUs(t *testing.T) {
	t.Parallel()
	authority := harness.NewAuthority(t)
	own := authority.Issue("member", "127.0.0.1")
	paths := strings.NewReplacer("CERT", own.CertFile, "KEY", own.KeyFile, "AUTHORITY", authority.CertFile)
	for name, text := range deployedFiles {
		for server, program := range map[string]harness.Program{"etcd": harness.Etcd(t), "hmetcd": harness.Subject(t)} {
			t.Run(name+"/"+server, func(t *testing.T) {
				m := harness.Configure(t, program, 1).Members[0]
				useFile(t, m, "heartbeat-interval: 20\nelection-timeout: 200\n"+paths.Replace(text))
				m.Restart()
				get := harness.RangeOp(&pb.RangeRequest{Key: zero})
				for allowed, ops := range map[bool][]*pb.RequestOp{true: {get, get}, false: {get, get, get}} {
					_, err := m.Txn(harness.Context(t), &pb.TxnRequest{Success: ops})
					wantEqual(t, "whether the Txn is allowed", err == nil, allowed)
				}
			})
		}
	}
}

func TestAMisplacedKeyProtectsThePeerURL(t *testing.T) {
	t.Parallel()
	authority := harness.NewAuthority(t)
	own := authority.Issue("peer", "127.0.0.1")
	m := harness.Configure(t, harness.Subject(t), 1).Members[0]
	m.UseHTTPS("--listen-peer-urls", "--initial-advertise-peer-urls", "--initial-cluster")
	useFile(t, m, "peer-transport-security: {peer-client-cert-auth: true, cert-file: '"+own.CertFile+"', key-file: '"+own.KeyFile+"'}\n")
	m.Restart()
	wantEqual(t, "the notices", m.Logged("accepted a key that etcd would skip"), 1)
	stranger := authority.Config(own)
	stranger.Certificates, stranger.MaxVersion = nil, tls.VersionTLS12 // In this version the handshake itself fails.
	if conn, err := tls.Dial("tcp", m.PeerAddress, stranger); err == nil {
		t.Error("the peer URL took a connection without a certificate", conn.Close())
	} else if !strings.Contains(err.Error(), "remote error") {
		t.Error(err)
	}
}

func TestANameWithACommaIsBlamed(t *testing.T) {
	t.Parallel()
	m := harness.Configure(t, harness.Subject(t), 1, "--name=a,b").Members[0]
	delete(m.Flags, "--initial-cluster")
	useFile(t, m, "")
	output, err := harness.Subject(t).Command("--config-file", m.Flags["--config-file"]).CombinedOutput()
	if err == nil || !strings.Contains(string(output), "no comma") || strings.Contains(string(output), "initial-cluster") {
		t.Errorf("got %v, %s", err, output)
	}
}
