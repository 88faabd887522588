//go:build linux

package conformance

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// TestOldEtcdctl runs Debian's etcdctl 3.4 against three members with mutual TLS.
func TestOldEtcdctl(t *testing.T) {
	authority := harness.NewAuthority(t)
	// A member can be added at once only without the check that all have been connected for a while.
	cluster := harness.Configure(t, harness.Subject(t), 3, "--strict-reconfig-check=false")
	cluster.Secure(authority)
	cluster.StartAll()
	e := oldEtcdctl{t, harness.Program(unpack(t, "etcdctl.debs") + "/usr/bin/etcdctl"), append(authority.Flags(authority.Issue("guest")),
		"--endpoints="+cluster.Endpoints(), "--dial-timeout="+harness.Timeout.String(), "--command-timeout="+harness.Timeout.String())}
	e.want("version", `^etcdctl version: 3\.4\.`)

	e.keys()
	e.leases()
	e.maintenance(cluster)
	e.members()
	e.auth()
}

type oldEtcdctl struct {
	t       *testing.T
	program harness.Program
	flags   []string
}

func (e oldEtcdctl) keys() {
	e.want("put a 1", `^OK\n$`)
	e.want("put a 2 --prev-kv", `^OK\na\n1\n$`)
	e.want("put b 3", `^OK\n$`)
	e.want("get a c", `^a\n2\nb\n3\n$`)
	e.want("get a --rev=2 --print-value-only", `^1\n$`)
	e.want("get a --from-key --keys-only --order=DESCEND --limit=1", `^b\n\n$`)
	txn := e.command("txn")
	txn.Stdin = strings.NewReader("value(\"a\") = \"2\"\n\nput c 4\n\nget a\n\n")
	e.match(output(e.t, txn), `^SUCCESS\n\nOK\n$`)

	watch := harness.Spawn(e.t, e.command("watch a --rev=3"))
	e.want("del a", `^1\n$`)
	watch.AwaitOutput("PUT\na\n2\nDELETE\na\n\n")
	watch.Kill()

	e.want("compaction 4 --physical", `^compacted revision 4\n$`)
	e.wantFailure("get a --rev=2", "required revision has been compacted")
}

func (e oldEtcdctl) leases() {
	lease := e.want("lease grant 600", `^lease (\w+) granted with TTL\(600s\)`)[1]
	e.want("put leased 1 --lease="+lease, `^OK\n$`)
	e.want("lease keep-alive --once "+lease, `keepalived with TTL\(600\)`)
	e.want("lease timetolive --keys "+lease, `attached keys\(\[leased\]\)`)
	e.want("lease revoke "+lease, `revoked`)
	e.want("get leased", `^$`)
	e.want("lock door echo inside", `^inside\n$`)
	candidate := harness.Spawn(e.t, e.command("elect office me"))
	candidate.AwaitOutput("\nme\n")
	candidate.Kill()
}

func (e oldEtcdctl) maintenance(cluster *harness.Cluster) {
	e.want("endpoint health", `^(\S+ is healthy: .*\n){3}$`)
	e.want("endpoint status", `^(\S+, \w+, 3\.7\.\d+, .*\n){3}$`)
	hash := e.want("endpoint hashkv --rev=5", `^\S+, (\d+)\n`)[1]
	e.want("endpoint hashkv --rev=5", `^(\S+, `+hash+`\n){3}$`)
	e.want("alarm list", `^$`)
	e.want("defrag", `^(Finished defragmenting .*\n){3}$`)

	leader := cluster.Leader()
	heir := cluster.Except(leader)[0]
	status, err := heir.Probe()
	harness.Check(e.t, "asking for a member's ID", err)
	e.at(leader).want(fmt.Sprintf("move-leader %x", status.Header.MemberId), `^Leadership transferred`)
	if now := cluster.Leader(); now != heir {
		e.t.Fatalf("%s leads, want %s", now.Name, heir.Name)
	}

	file := filepath.Join(e.t.TempDir(), "snapshot.db")
	e.at(heir).want("snapshot save "+file, `Snapshot saved at`)
	e.want("snapshot status "+file, `^\w+, [1-9]\d*, [1-9]\d*, `)
}

func (e oldEtcdctl) members() {
	e.want("member list", `^(\w+, started, m\d, https://\S+, https://\S+, false\n){3}$`)
	id := e.want("member add new --learner --peer-urls=https://"+harness.ReserveAddress(e.t), `^Member +(\w+) added`)[1]
	e.wantFailure("member promote "+id, "in sync with leader")
	e.want("member remove "+id, `removed from cluster`)
}

func (e oldEtcdctl) auth() {
	e.want("user add root:secret", `^User root created`)
	e.want("user add reader:secret", `^User reader created`)
	e.want("role add readers", `^Role readers created`)
	e.want("role grant-permission readers read b", `^Role readers updated`)
	e.want("user grant-role reader readers", `^Role readers is granted`)
	e.want("auth enable", `Authentication Enabled`)
	e.wantFailure("get b", "permission denied")
	e.want("--user=reader:secret get b", `^b\n3\n$`)
	e.wantFailure("--user=reader:secret put b 4", "permission denied")
	e.wantFailure("--user=reader:wrong get b", "authentication failed")
	e.want("--user=root:secret auth disable", `Authentication Disabled`)
}

// at returns an etcdctl that knows one member only.
func (e oldEtcdctl) at(m *harness.Member) oldEtcdctl {
	e.flags = slices.DeleteFunc(slices.Clone(e.flags), func(flag string) bool { return strings.HasPrefix(flag, "--endpoints=") })
	e.flags = append(e.flags, "--endpoints="+m.ClientAddress)
	return e
}

func (e oldEtcdctl) command(line string) *exec.Cmd {
	return e.program.Command(slices.Concat(e.flags, strings.Fields(line))...)
}

// want returns the groups of a pattern that must match what a command prints.
func (e oldEtcdctl) want(line, pattern string) []string {
	e.t.Helper()
	return e.match(e.finish(line, true), pattern)
}

func (e oldEtcdctl) wantFailure(line, message string) {
	e.t.Helper()
	e.match(e.finish(line, false), `(?m)^Error: .*`+message)
}

// finish returns both output streams, since some commands report their success on standard error.
func (e oldEtcdctl) finish(line string, succeeds bool) string {
	e.t.Helper()
	process := harness.Spawn(e.t, e.command(line))
	status := process.Wait()
	printed := process.Stdout.String() + process.Stderr.String()
	if (status == 0) != succeeds {
		e.t.Fatalf("etcdctl %s: exit status %d:\n%s", line, status, printed)
	}
	return printed
}

func (e oldEtcdctl) match(printed, pattern string) []string {
	e.t.Helper()
	groups := regexp.MustCompile(pattern).FindStringSubmatch(printed)
	if groups == nil {
		e.t.Fatalf("etcdctl printed %q, want a match of %s", printed, pattern)
	}
	return groups
}
